"""Summaries of an ablation's rows. They are read as a stream, and only sums are kept."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.result_rows import Row, result_table
from lexiscope.queries.stats.metrics import Floats

_BEST_PER_SIZE = 3
_OF_SUBSET = ("subset", "size", "class", "descriptor", "members", "member_classes", "run")
_AUCS = ("train_auc", "test_auc", "set_train_auc", "set_test_auc")

_SumsByMember = dict[tuple[str | None, str], Floats]


@dataclass(frozen=True)
class AblationSummary:
    """Of one set. Means are over the draws too."""

    about: Row  # the design and the provenance
    by_size: list[Row]
    by_descriptor: list[Row]  # for `subsets` the effects; else the AUCs without it or of it alone
    chosen: list[Row]  # the best subsets by training AUC; for `forward`, the first draw's steps


@dataclass
class _Totals:
    """Sums of a count, the four AUCs and the square of the test AUC. An empty AUC is NaN."""

    sums: Floats = field(default_factory=lambda: np.zeros(6))
    lowest: float = 1.0
    highest: float = 0.0
    as_good: int = 0
    by_descriptor: _SumsByMember = field(default_factory=dict)
    best: list[Row] = field(default_factory=list)


def summarise(rows: pa.RecordBatchReader) -> list[AblationSummary]:
    """One for each set. As in `ablate`'s rows, a batch must have one set, draw and size."""
    by_set = groupby(rows, key=lambda batch: batch["set_name"][0].as_py())
    return [_summary(batches) for _, batches in by_set]


def effects_table(summaries: list[AblationSummary]) -> pa.Table:
    return result_table([row | one.about for one in summaries for row in one.by_descriptor])


def _summary(batches: Iterator[pa.RecordBatch]) -> AblationSummary:
    by_size: dict[int, _Totals] = {}
    for batch in batches:
        (first,) = batch.slice(0, 1).to_pylist()
        _add(by_size.setdefault(first["size"], _Totals()), batch, first)
    about = {name: value for name, value in first.items() if name not in _OF_SUBSET + _AUCS}
    if about["classes_from"] == "draw":
        for totals in by_size.values():
            totals.by_descriptor = _merge_classes(totals.by_descriptor)
    rows_of = partial(_effects, runs=first["run"]) if about["design"] == "subsets" else _means
    return AblationSummary(
        about | {"runs": first["run"]},
        [_size_row(size, totals, first["run"]) for size, totals in by_size.items()],
        [{"size": size} | row for size, totals in by_size.items() for row in rows_of(totals)],
        [row for totals in by_size.values() for row in totals.best],
    )


def _add(totals: _Totals, batch: pa.RecordBatch, first: Row) -> None:
    train, test, *of_set = (batch[name].to_numpy(zero_copy_only=False) for name in _AUCS)
    totals.sums += [len(batch), train.sum(), test.sum(), *map(np.sum, of_set), test @ test]
    totals.lowest, totals.highest = min(totals.lowest, test.min()), max(totals.highest, test.max())
    totals.as_good += int((test >= of_set[1] - 1e-12).sum())

    design, uses = first["design"], None
    if design == "subsets":
        uses = [pc.list_flatten(batch[name]) for name in ("member_classes", "members")]
        if first["train_auc"] is not None:
            best = batch.take(np.argsort(-train, kind="stable")[:_BEST_PER_SIZE]).to_pylist()
            totals.best = sorted(totals.best + best, key=lambda r: -r["train_auc"])[:_BEST_PER_SIZE]
    elif design in ("leave-one-out", "single"):
        uses = [batch["class"], batch["descriptor"]]
    elif design == "forward" and first["run"] == 1:
        totals.best = [first]
    if uses:
        aucs = [np.repeat(auc, len(uses[0]) // len(batch)) for auc in (train, test)]
        table = pa.table([*uses, *aucs], ["class", "descriptor", "train", "test"])
        sums = table.group_by(["class", "descriptor"], use_threads=False).aggregate(
            [([], "count_all"), ("train", "sum"), ("test", "sum")]
        )
        keys = zip(sums["class"].to_pylist(), sums["descriptor"].to_pylist(), strict=True)
        values = np.column_stack([sums[n] for n in ("count_all", "train_sum", "test_sum")])
        for key, added in zip(keys, values, strict=True):
            totals.by_descriptor[key] = totals.by_descriptor.get(key, 0) + added


def _merge_classes(sums: _SumsByMember) -> _SumsByMember:
    """Draws may give one descriptor different classes, and it is then listed with none."""
    by_text: defaultdict[str, dict[str | None, Floats]] = defaultdict(dict)
    for (class_name, text), values in sums.items():
        by_text[text][class_name] = values
    return {
        (next(iter(classes)) if len(classes) == 1 else None, text): np.sum([*classes.values()], 0)
        for text, classes in by_text.items()
    }


def _size_row(size: int, totals: _Totals, runs: int) -> Row:
    count, *sums, squares = totals.sums
    means = dict(zip(_AUCS, np.array(sums) / count, strict=True))
    deviations = max(0, squares - count * means["test_auc"] ** 2)
    return {name: _figure(mean) for name, mean in means.items()} | {
        "size": size,
        "subsets": int(count) // runs,
        "test_auc_sd": float(np.sqrt(deviations / (count - 1))) if count > 1 else None,
        "test_auc_min": float(totals.lowest),
        "test_auc_max": float(totals.highest),
        "as_good_as_set": totals.as_good / count,
    }


def _means(totals: _Totals) -> list[Row]:
    rows = [
        {"class": class_name, "descriptor": text}
        | {"train_auc": _figure(train / count), "test_auc": float(test / count)}
        for (class_name, text), (count, train, test) in totals.by_descriptor.items()
    ]
    return sorted(rows, key=lambda row: -(row["train_auc"] or 0))


def _effects(totals: _Totals, runs: int) -> list[Row]:
    """The mean AUC of the subsets that hold a descriptor, minus that of those that do not."""
    rows = []
    for (class_name, text), with_it in totals.by_descriptor.items():
        without_it = totals.sums[:3] - with_it
        gaps = with_it[1:] / with_it[0] - without_it[1:] / (without_it[0] or np.nan)
        rows.append(
            {"class": class_name, "descriptor": text, "subsets": int(with_it[0]) // runs}
            | {"train_effect": _figure(gaps[0]), "test_effect": _figure(gaps[1])}
        )
    return sorted(rows, key=lambda row: (-(row["train_effect"] or 0), row["descriptor"]))


def _figure(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
