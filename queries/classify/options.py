"""The options that shape a study, checked before any work."""

from collections.abc import Sequence
from dataclasses import dataclass

from lexiscope.queries.classify.draws import Shots, check_seed
from lexiscope.queries.classify.methods import find_method
from lexiscope.queries.stats.cutoffs import RequiredRate
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.names import split_name

MAX_PHRASES = 200
EVERY_SPLIT = "*"


@dataclass(frozen=True)
class StudyOptions:
    dataset: str
    set_patterns: Sequence[str] = ()
    methods: Sequence[str] = ("selection",)
    phrases: int | None = None
    model: str | None = None
    positive: str | None = None
    pool: bool = False
    train_split: str = "train"
    test_split: str = "test"
    test_dataset: str | None = None
    separate_groups: bool = False
    ignore_labels: Sequence[str] | None = None
    seed: int = 0
    replace: bool = False
    sensitivity: float | None = None
    specificity: float | None = None

    def __post_init__(self) -> None:
        check_seed(self.seed)
        if self.sensitivity is not None and self.specificity is not None:
            raise UsageError("give --sensitivity or --specificity, not both")
        if (required := self.required_rate) and not 0 < required.value < 1:
            raise UsageError(
                f"--{required.name} must be above 0 and below 1, such as 0.9, not {required.value}"
            )
        methods = [find_method(name) for name in self.methods]
        if not methods:
            raise UsageError("--method needs at least one method")
        if self.phrases is not None:
            if not any(method.phrases for method in methods):
                raise UsageError(f"--phrases has no effect on {listing(self.methods)}")
            if not 1 <= self.phrases <= MAX_PHRASES:
                raise UsageError(f"--phrases must be from 1 to {MAX_PHRASES}, not {self.phrases}")
        if self.pool and not self.set_patterns:
            raise UsageError("--pool needs --set, to name the sets that it joins")
        if self.separate_groups and not self.is_transfer:
            raise UsageError("--separate-groups needs another dataset as --test-dataset")
        if self.positive is not None and not self.positive.strip():
            raise UsageError("--positive is empty; name a class, or leave the option out")

    def check_draws(self, shots: Sequence[Shots] | None) -> None:
        """None stands for the default shots."""
        if self.replace and shots and set(shots) <= {0, "all"}:
            raise UsageError("--replace has no effect with --shots 0 or all, which draw nothing")

    @property
    def is_transfer(self) -> bool:
        return self.test_dataset not in (None, self.dataset)

    @property
    def tests_on_training_split(self) -> bool:
        scored = split_name(self.test_split)
        return not self.is_transfer and scored in (split_name(self.train_split), EVERY_SPLIT)

    @property
    def required_rate(self) -> RequiredRate | None:
        if self.sensitivity is not None:
            return RequiredRate("sensitivity", self.sensitivity)
        return None if self.specificity is None else RequiredRate("specificity", self.specificity)
