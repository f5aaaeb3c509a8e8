"""The options of one ablation, which the verb `ablate` and the report both set."""

from dataclasses import dataclass
from typing import Annotated, Literal

from lexiscope.queries.classify.options import Counts, OneCount, Runs
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.options import Option, Options, words

MAX_SUBSETS = 10_000_000_000
_DESIGNS_OF = {
    "subsets": ("subsets", "control"),
    "sizes": ("subsets", "forward"),
    "control_set": ("control",),
    "effects": ("subsets",),
}


def _sizes(sizes: Counts) -> list[int]:
    """Accepts 20, "5,10" or a list of such."""
    given = words(sizes) or [""]
    for word in given:
        if not (word.isdecimal() and len(word) < 20 and int(word)):
            raise UsageError(f"--sizes takes whole numbers from 1, not {word!r}")
    return sorted(set(map(int, given)))


@dataclass(frozen=True, kw_only=True)
class AblationOptions(Options):
    design: Annotated[
        Literal["leave-one-out", "single", "subsets", "forward", "control"],
        Option("Which subsets to score."),
    ]
    shots: OneCount = 0
    runs: Runs = 1
    subsets: Annotated[
        int | None,
        Option(
            "For the designs subsets and control: how many of each size; by default 1,000.",
            minimum=1,
            maximum=MAX_SUBSETS,
        ),
    ] = None
    sizes: Annotated[
        Counts | None,
        Option(
            "The sizes of the subsets; by default those of 5,10,20 that are smaller than the set. "
            "For the design forward it is the size at which to stop; by default 10.",
            "N,N",
            parse=_sizes,
        ),
    ] = None
    effects: Annotated[
        bool, Option("For the design subsets: return each descriptor's mean effect instead.")
    ] = False
    control_set: Annotated[
        str | None, Option("The set of meaningless strings. By default it is control.", "SET")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unused("the design ", _DESIGNS_OF, [self.design])
        if self.runs > 1 and self.shots in (0, "all"):
            raise UsageError(f"--runs has no effect with --shots {self.shots}; leave it out")

    @property
    def subset_count(self) -> int:
        return self.subsets or 1000

    @property
    def subset_sizes(self) -> list[int]:
        return [] if self.sizes is None else _sizes(self.sizes)
