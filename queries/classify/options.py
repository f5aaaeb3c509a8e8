"""The options that the verbs which fit classifiers share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from lexiscope.queries.classify.methods import find_method, method_names
from lexiscope.queries.classify.prevalence import Prevalence
from lexiscope.queries.data.units import Unit
from lexiscope.queries.stats.bootstrap import MAX_RESAMPLES, MIN_RESAMPLES
from lexiscope.queries.stats.cutoffs import RequiredRate
from lexiscope.queries.stats.sampling import Shots
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.names import split_name
from lexiscope.store.common.options import (
    Dataset,
    IgnoreLabels,
    Model,
    Names,
    Option,
    Options,
    Pool,
    Positive,
    Seed,
    split_names,
    words,
)

MAX_PHRASES, MAX_FOLDS = 200, 100
EVERY_SPLIT = "*"
# Options that have no effect on a saved classifier.
OF_FITTING = (
    *("method", "shots", "runs", "replace", "phrases", "positive", "train_split"),
    *("sensitivity", "specificity"),
)

Counts = int | str | Iterable[int | str]


def parse_shots(shots: Counts) -> list[Shots]:
    """Accepts 20, "all", "0,1,all" or a list of such."""
    parsed: list[Shots] = []
    for word in words(shots):
        if word != "all" and not (word.isdecimal() and len(word) < 20):
            raise UsageError(f"--shots takes whole numbers from 0, or 'all', not {word!r}")
        parsed.append("all" if word == "all" else int(word))
    if not parsed:
        raise UsageError("--shots needs at least one number, or 'all'")
    return list(dict.fromkeys(parsed))


def _one_count(shots: Any) -> Shots:
    count, *others = parse_shots(shots)
    if others:
        raise UsageError(f"--shots takes one number here, or 'all', not {shots!r}")
    return count


def _resamples(count: int) -> int:
    if count and not MIN_RESAMPLES <= count <= MAX_RESAMPLES:
        raise UsageError(
            f"--bootstrap must be 0, or from {MIN_RESAMPLES} to {MAX_RESAMPLES:,}, not {count}"
        )
    return count


def _required_rate(name: str) -> Option:
    return Option(
        f"Set the cut-off so that new images reach this {name} on average. It needs two classes, "
        "and 0.9 needs 9 shots or more.",
        above=0,
        below=1,
    )


Sets = Annotated[Names, Option("A descriptor set, or a pattern such as 'gpt/*'.", "SET")]
DEFAULT_METHOD = "By default it is selection with --set, and probe without."
Methods = Annotated[
    Names | None,
    Option(
        f"One of {', '.join(method_names())}; or several, with commas. {DEFAULT_METHOD}",
        "NAME",
        parse=words,
    ),
]
OneCount = Annotated[
    Shots,
    Option("How many training images to draw from each class, or all.", "N", parse=_one_count),
]
Runs = Annotated[int, Option("How many times to draw the training images.", minimum=1)]
Bootstrap = Annotated[
    int,
    Option(
        f"Resamples for the 95% intervals: from {MIN_RESAMPLES} to {MAX_RESAMPLES:,}, or 0 for "
        "no intervals.",
        parse=_resamples,
    ),
]
Join = Annotated[
    Names,
    Option("Give probe and propagated the features of this model of the store too.", "MODEL"),
]
Subgroups = Annotated[
    Names,
    Option(
        "Add the figures of each subgroup of this metadata column. Numbers are cut at their "
        "quartiles, or as in age:40,60.",
        "COLUMN",
    ),
]
TrainSplit = Annotated[str, Option("The split to fit on.", "NAME")]
TestSplit = Annotated[str, Option("The split to test on. Nothing is fitted on it.", "NAME")]


@dataclass(frozen=True)
class SplitOptions(Options):
    """Which images a study trains and tests on."""

    dataset: Dataset
    _: KW_ONLY
    target: Annotated[
        str | None,
        Option(
            "Classify this metadata column in place of the label. Cut numbers as in age:50.",
            "COLUMN",
        ),
    ] = None
    positive: Positive = None
    train_split: TrainSplit = "train"
    test_split: TestSplit = "test"
    test_dataset: Annotated[
        str | None, Option("Take the test images from this other dataset.", "DATASET")
    ] = None
    separate_groups: Annotated[
        bool,
        Option("State that the two datasets share no patient, even where group ids are equal."),
    ] = False
    ignore_labels: IgnoreLabels = ()
    seed: Seed = 0
    replace: Annotated[
        bool, Option("Draw with replacement. It needs shots other than 0 and all.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.separate_groups and not self.is_transfer:
            raise UsageError("--separate-groups needs another dataset as --test-dataset")
        if self.positive is not None and not self.positive.strip():
            raise UsageError("--positive is empty; name a class, or leave the option out")

    def check_draws(self, shots: Sequence[Shots] | None) -> None:
        """None means the default shots."""
        if self.replace and shots and set(shots) <= {0, "all"}:
            raise UsageError("--replace has no effect with --shots 0 or all; leave it out")

    @property
    def is_transfer(self) -> bool:
        return self.test_dataset not in (None, self.dataset)

    @property
    def tests_on_training_split(self) -> bool:
        scored = split_name(self.test_split)
        return not self.is_transfer and scored in (split_name(self.train_split), EVERY_SPLIT)


@dataclass(frozen=True, kw_only=True)
class FittingOptions(SplitOptions):
    """Which images a study uses, and how a classifier is fitted."""

    phrases: Annotated[
        int | None,
        Option(
            "How many phrases a method picks. By default sparse picks 10 for each score. "
            "propagated picks 20 in all, or 5 times the number of classes if that is more.",
            minimum=1,
            maximum=MAX_PHRASES,
        ),
    ] = None
    sensitivity: Annotated[float | None, _required_rate("sensitivity")] = None
    specificity: Annotated[float | None, _required_rate("specificity")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sensitivity is not None and self.specificity is not None:
            raise UsageError("give --sensitivity or --specificity, not both")

    @property
    def required_rate(self) -> RequiredRate | None:
        if self.sensitivity is not None:
            return RequiredRate("sensitivity", self.sensitivity)
        return None if self.specificity is None else RequiredRate("specificity", self.specificity)


@dataclass(frozen=True)
class StudyOptions(FittingOptions):
    """Those of the fitting, with the sets, the methods and the model."""

    set: Sets = ()
    _: KW_ONLY
    method: Methods = None
    pool: Pool = False
    model: Model = None
    join: Join = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        methods = [find_method(name) for name in self.methods]
        if not methods:
            raise UsageError("--method needs at least one method")
        if self.phrases is not None and not any(method.phrases for method in methods):
            raise UsageError(f"--phrases has no effect on {listing(self.methods)}")
        if self.join and not any(method.uses_layers for method in methods):
            raise UsageError(f"--join has no effect on {listing(self.methods)}")
        if self.pool and not self.set:
            raise UsageError("--pool needs --set, to name the sets that it joins")

    @property
    def methods(self) -> Names:
        default = "selection" if self.set else "probe"
        return [default] if self.method is None else self.method


@dataclass(frozen=True, kw_only=True)
class TrialOptions(Options):
    """At which numbers of shots, and how often, a study is fitted and tested."""

    shots: Annotated[
        Counts | None,
        Option(
            "How many training images to draw from each class, such as 0,1,10,20,all. The "
            "default leaves out numbers that the training split is too small for.",
            "N,N",
            parse=parse_shots,
        ),
    ] = None
    runs: Runs = 100
    bootstrap: Bootstrap = 1000

    @property
    def shot_counts(self) -> list[Shots] | None:
        return None if self.shots is None else parse_shots(self.shots)


@dataclass(frozen=True)
class ValidationOptions(TrialOptions, FittingOptions):
    """Where the test images come from, for the verbs that measure classifiers."""

    _: KW_ONLY
    test_dataset: Annotated[
        Names, Option("Take the test images from this other dataset.", "DATASET")
    ] = ()  # type: ignore[assignment]
    test_split: Annotated[
        str | None,
        Option("The split to test on. Nothing is fitted on it. By default it is test.", "NAME"),
    ] = None  # type: ignore[assignment]
    folds: Annotated[
        int | None,
        Option(
            "Cross-validate in this many folds, in place of a training split and a test split.",
            "K",
            minimum=2,
            maximum=MAX_FOLDS,
        ),
    ] = None
    splits: Annotated[
        Names,
        Option(
            "With --folds or a saved classifier, use only the images of this split.",
            "NAME",
            "--split",
            parse=split_names,
        ),
    ] = ()
    unit: Unit = "image"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds:
            self.refuse_given("--folds", "train_split", "test_split", "test_dataset")
        elif self.splits and not self.is_frozen:
            raise UsageError("--split is for --folds or a saved classifier; give --test-split")

    @property
    def is_frozen(self) -> bool:
        return False

    @property
    def is_transfer(self) -> bool:
        return self.is_frozen or bool(set(self.test_dataset) - {self.dataset})

    @property
    def tested_datasets(self) -> list[str]:
        return list(dict.fromkeys(self.test_dataset or [self.dataset]))

    def for_each_test_dataset(self, **changes: Any) -> Iterator[StudyOptions]:
        for name in self.tested_datasets:
            separate = self.separate_groups and name != self.dataset
            yield StudyOptions.taken_from(
                self, test_dataset=name, separate_groups=separate, **changes
            )


@dataclass(frozen=True, kw_only=True)
class FigureOptions(Options):
    """The figures that are wanted beside those for all images and classes."""

    by: Subgroups = ()
    per_class: Annotated[bool, Option("Add each class's figures, and the confusion counts.")] = (
        False
    )
    prevalence: Prevalence = None
