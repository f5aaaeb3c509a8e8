"""An ablation's own options, checked before any work."""

from collections.abc import Iterable
from dataclasses import dataclass

from lexiscope.queries.classify.draws import Shots, check_runs
from lexiscope.store.common.errors import UsageError, listing

DESIGNS = ("leave-one-out", "single", "subsets", "forward", "control")
MAX_SUBSETS = 10_000_000_000
_DESIGNS_OF = {
    "subsets": ("subsets", "control"),
    "sizes": ("subsets", "forward"),
    "control_set": ("control",),
    "effects": ("subsets",),
}


@dataclass(frozen=True)
class AblationOptions:
    design: str
    shots: Shots = 0
    runs: int = 1
    subsets: int | None = None
    sizes: list[int] | None = None
    control_set: str | None = None
    effects: bool = False

    def __post_init__(self) -> None:
        check_runs(self.runs)
        if self.design not in DESIGNS:
            raise UsageError(f"unknown design {self.design!r}; choose from: {listing(DESIGNS)}")
        for name, designs in _DESIGNS_OF.items():
            if getattr(self, name) not in (None, False) and self.design not in designs:
                option = name.replace("_", "-")
                raise UsageError(f"--{option} is for the design {' or '.join(designs)}")
        if self.runs > 1 and self.shots in (0, "all"):
            raise UsageError(f"--runs has no effect with --shots {self.shots}, which draws nothing")
        if not 1 <= self.subset_count <= MAX_SUBSETS:
            raise UsageError(f"--subsets must be from 1 to {MAX_SUBSETS:,}, not {self.subsets}")

    @property
    def subset_count(self) -> int:
        return 1000 if self.subsets is None else self.subsets


def parse_sizes(sizes: int | str | Iterable[int | str]) -> list[int]:
    """Accepts 20, "5,10" or a list of such."""
    items = sizes if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
    words = [word.strip() for item in items for word in str(item).split(",")] or [""]
    for word in words:
        if not (word.isdecimal() and len(word) < 20 and int(word)):
            raise UsageError(f"--sizes takes whole numbers from 1, not {word!r}")
    return sorted(set(map(int, words)))
