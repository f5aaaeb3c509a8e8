"""The figures of one variable against many descriptors, which `associate` and `shape` share."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lexiscope.queries.data.variables import Variable
from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.queries.stats.ranks import Ranks, Sample


class Association:
    """One variable against any descriptors."""

    def __init__(self, variable: Variable, cases: Indices) -> None:
        self._variable, self._sample = variable, Sample(cases[variable.known])
        self.images = variable.known.tobytes()  # variables of the same images can share ranks
        numbers = variable.numbers
        self._numbers = None if numbers is None else Ranks(numbers[None], self._sample)
        self._sides = {value: self._sample.sides(variable.has(value)) for value in variable.values}

    @property
    def fewest_units(self) -> dict[str, int]:
        """Behind each value's figures, by a name for messages."""
        name = self._variable.name
        of_values = {f"{name} {value!r}": own.fewer_cases for value, own in self._sides.items()}
        return of_values or {name: len(self._sample)}

    def ranks(self, scores: Floats) -> Ranks:
        """`scores` are descriptors × all the images."""
        return Ranks(scores.compress(self._variable.known, axis=1), self._sample)

    def effects(self, ranks: Ranks) -> Floats:
        """Values × descriptors: the AUC, or in one row the correlation."""
        if self._numbers:
            return ranks.spearman(self._numbers)[None]
        return np.array([ranks.auc(sides) for sides in self._sides.values()])

    def figures(self, ranks: Ranks) -> Floats:
        """Values × 4 × descriptors: the effect, the ends of its interval, and the p value."""
        if other := self._numbers:
            return np.array([[*ranks.spearman_estimate(other), ranks.spearman_p_value(other)]])
        return np.array(
            [[*ranks.auc_estimate(own), ranks.auc_p_value(own)] for own in self._sides.values()]
        )

    def tables(
        self, texts: pa.Array, figures: Floats, of_controls: Floats, is_control: Flags
    ) -> Iterator[pa.Table]:
        """One for each value."""
        variable, sample = self._variable, self._sample
        metric, chance = ("spearman", 0) if self._numbers else ("auc", 0.5)
        values: list[str | None] = [*self._sides]
        for value, own, others in zip(values or [None], figures, of_controls, strict=True):
            strengths, rivals = (np.abs(one - chance).round(9) for one in (own[0], others))
            rivals = np.sort(np.nan_to_num(rivals))
            # A control string is no rival of itself.
            places = 1 + len(rivals) - np.searchsorted(rivals, strengths) - is_control
            columns = {
                "column": pa.repeat(variable.name, len(texts)),
                "value": pa.repeat(pa.scalar(value, pa.string()), len(texts)),
                "descriptor": texts,
                **{
                    name + end: nulled(row) if name == metric else pa.nulls(len(row), pa.float64())
                    for name in ("auc", "spearman")
                    for end, row in zip(("", "_low", "_high"), own, strict=False)
                },
                "p_value": nulled(own[3]),
                "control_rank": pa.array(places, mask=np.isnan(strengths) | (not len(rivals))),
                "controls": len(rivals) - is_control.astype(np.int64),
            }
            holders = None if value is None else sample.cases[self._sides[value].positive]
            counts = {
                "images": len(sample.cases),
                "units": len(sample),
                "value_images": None if holders is None else len(holders),
                "value_units": None if holders is None else len(np.unique(holders)),
                "missing_images": int((~variable.known).sum()),
            }
            for name, count in counts.items():
                columns[name] = pa.repeat(pa.scalar(count, pa.int64()), len(texts))
            yield pa.table(columns).take(np.argsort(-strengths, kind="stable"))


def nulled(values: Floats) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
