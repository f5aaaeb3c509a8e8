"""Those of the report's options that shape its figures."""

from dataclasses import dataclass, replace
from typing import Annotated

from lexiscope.queries.classify.methods import find_method, method_names
from lexiscope.queries.classify.options import OF_FITTING, FittingOptions, Subgroups, TrialOptions
from lexiscope.queries.classify.prevalence import Prevalence
from lexiscope.queries.tsne import MIN_IMAGES, TsneOptions
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.options import Model, Names, Option, PathLike, words

FEW_RUNS, MANY_TEST_IMAGES = 20, 50_000
_FIRST_METHODS = ("selection", "discriminant", "probe", "sparse")
_WITHOUT_SET = ("probe", "discriminant")


@dataclass(frozen=True, kw_only=True)
class FindingsOptions(TrialOptions, FittingOptions):
    set: Annotated[
        Names,
        Option("A descriptor set, or a pattern. By default, the sets that fit the labels.", "SET"),
    ] = ()
    method: Annotated[
        Names | None,
        Option(
            "The methods to compare with the first of them, with commas. By default all of them, "
            "or probe and discriminant if no set fits.",
            "NAME",
            parse=words,
        ),
    ] = None
    runs: Annotated[
        int | None,
        Option(
            f"How many times to draw the training images. By default it is {TrialOptions.runs}, "
            f"or {FEW_RUNS} for over {MANY_TEST_IMAGES:,} test images.",
            minimum=1,
        ),
    ] = None  # type: ignore[assignment]
    classifier: Annotated[
        PathLike | None,
        Option("Fit nothing, and report on this file that select --save wrote.", "FILE"),
    ] = None
    by: Subgroups = ()
    columns: Annotated[
        Names,
        Option(
            "Show this metadata column in the cohort, and against the phrases. By default, only "
            "those with usual names such as age, sex and view.",
            "COLUMN",
            "--column",
        ),
    ] = ()
    prevalence: Prevalence = None
    test_split: Annotated[
        str | None,
        Option(
            "The split to test on. By default it is test, or every split with --classifier.", "NAME"
        ),
    ] = None  # type: ignore[assignment]
    sample: Annotated[
        int,
        Option("If there are more images than this, the map shows a sample.", minimum=MIN_IMAGES),
    ] = TsneOptions.sample
    model: Model = None
    show_paths: Annotated[bool, Option("Show paths, file names and image ids.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classifier is not None:
            self.refuse_given("--classifier", *OF_FITTING, "test_dataset")
        if self.method is not None and not list(map(find_method, self.method)):
            raise UsageError("--method needs at least one method")
        self.check_draws(self.shot_counts)

    @property
    def is_transfer(self) -> bool:
        return self.classifier is not None or super().is_transfer

    def methods(self, *, with_set: bool) -> list[str]:
        usual = [*_FIRST_METHODS, *method_names()] if with_set else _WITHOUT_SET
        return list(dict.fromkeys(self.method or usual))

    @property
    def classifies_each_set(self) -> bool:
        """Otherwise the methods give the same figures whatever the set, and run only once."""
        uses = {find_method(name).descriptors for name in self.methods(with_set=True)}
        return self.classifier is None and ("set" in uses or ("pool" in uses and bool(self.set)))

    def describing(self, model: str, target: str | None) -> "FindingsOptions":
        """For the sections beside a saved classifier, which has this model and target."""
        target = self.target or target
        return replace(self, classifier=None, separate_groups=False, model=model, target=target)
