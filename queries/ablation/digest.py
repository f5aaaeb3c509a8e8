"""What an ablation's rows come to. They are read as a stream, of which only sums are kept."""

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
class Digest:
    """Of one set. Means are over the draws too."""

    about: Row  # the design and the provenance
    by_size: list[Row]
    by_descriptor: list[Row]  # for `subsets` the effects; else the AUCs without it or of it alone
    chosen: list[Row]  # the best subsets by training AUC; for `forward`, the first draw's steps


@dataclass
class _Tally:
    """Sums of a count, the four AUCs and the square of the test AUC. An empty AUC is NaN."""

    sums: Floats = field(default_factory=lambda: np.zeros(6))
    lowest: float = 1.0
    highest: float = 0.0
    as_good: int = 0
    by_descriptor: _SumsByMember = field(default_factory=dict)
    best: list[Row] = field(default_factory=list)


def digests(rows: pa.RecordBatchReader) -> list[Digest]:
    """As `ablate` gives them: a batch has one set, draw and size."""
    by_set = groupby(rows, key=lambda batch: batch["set_name"][0].as_py())
    return [_digest(batches) for _, batches in by_set]


def effects(found: list[Digest]) -> pa.Table:
    return result_table([row | digest.about for digest in found for row in digest.by_descriptor])


def _digest(batches: Iterator[pa.RecordBatch]) -> Digest:
    tallies: dict[int, _Tally] = {}
    for batch in batches:
        (first,) = batch.slice(0, 1).to_pylist()
        _add(tallies.setdefault(first["size"], _Tally()), batch, first)
    about = {name: value for name, value in first.items() if name not in _OF_SUBSET + _AUCS}
    if about["classes_from"] == "draw":
        for tally in tallies.values():
            tally.by_descriptor = _whatever_the_class(tally.by_descriptor)
    rows_of = partial(_effects, runs=first["run"]) if about["design"] == "subsets" else _means
    return Digest(
        about | {"runs": first["run"]},
        [_size_row(size, tally, first["run"]) for size, tally in tallies.items()],
        [{"size": size} | row for size, tally in tallies.items() for row in rows_of(tally)],
        [row for tally in tallies.values() for row in tally.best],
    )


def _add(tally: _Tally, batch: pa.RecordBatch, first: Row) -> None:
    train, test, *of_set = (batch[name].to_numpy(zero_copy_only=False) for name in _AUCS)
    tally.sums += [len(batch), train.sum(), test.sum(), *map(np.sum, of_set), test @ test]
    tally.lowest, tally.highest = min(tally.lowest, test.min()), max(tally.highest, test.max())
    tally.as_good += int((test >= of_set[1] - 1e-12).sum())

    design, uses = first["design"], None
    if design == "subsets":
        uses = [pc.list_flatten(batch[name]) for name in ("member_classes", "members")]
        if first["train_auc"] is not None:
            best = batch.take(np.argsort(-train, kind="stable")[:_BEST_PER_SIZE]).to_pylist()
            tally.best = sorted(tally.best + best, key=lambda r: -r["train_auc"])[:_BEST_PER_SIZE]
    elif design in ("leave-one-out", "single"):
        uses = [batch["class"], batch["descriptor"]]
    elif design == "forward" and first["run"] == 1:
        tally.best = [first]
    if uses:
        aucs = [np.repeat(own, len(uses[0]) // len(batch)) for own in (train, test)]
        table = pa.table([*uses, *aucs], ["class", "descriptor", "train", "test"])
        sums = table.group_by(["class", "descriptor"], use_threads=False).aggregate(
            [([], "count_all"), ("train", "sum"), ("test", "sum")]
        )
        keys = zip(sums["class"].to_pylist(), sums["descriptor"].to_pylist(), strict=True)
        values = np.column_stack([sums[n] for n in ("count_all", "train_sum", "test_sum")])
        for key, own in zip(keys, values, strict=True):
            tally.by_descriptor[key] = tally.by_descriptor.get(key, 0) + own


def _whatever_the_class(sums: _SumsByMember) -> _SumsByMember:
    """Draws may give one descriptor different classes, and it is then listed with none."""
    by_text = defaultdict(list)
    for (class_name, text), own in sums.items():
        by_text[text].append((class_name, own))
    return {
        (parts[0][0] if len(parts) == 1 else None, text): np.sum([own for _, own in parts], axis=0)
        for text, parts in by_text.items()
    }


def _size_row(size: int, tally: _Tally, runs: int) -> Row:
    count, *sums, squares = tally.sums
    means = dict(zip(_AUCS, np.array(sums) / count, strict=True))
    deviations = max(0, squares - count * means["test_auc"] ** 2)
    return {name: _figure(mean) for name, mean in means.items()} | {
        "size": size,
        "subsets": int(count) // runs,
        "test_auc_sd": float(np.sqrt(deviations / (count - 1))) if count > 1 else None,
        "test_auc_min": float(tally.lowest),
        "test_auc_max": float(tally.highest),
        "as_good_as_set": tally.as_good / count,
    }


def _means(tally: _Tally) -> list[Row]:
    rows = [
        {"class": class_name, "descriptor": text}
        | {"train_auc": _figure(train / count), "test_auc": float(test / count)}
        for (class_name, text), (count, train, test) in tally.by_descriptor.items()
    ]
    return sorted(rows, key=lambda row: -(row["train_auc"] or 0))


def _effects(tally: _Tally, runs: int) -> list[Row]:
    """The mean AUC of the subsets that hold a descriptor, less that of those that do not."""
    rows = []
    for (class_name, text), holding in tally.by_descriptor.items():
        lacking = tally.sums[:3] - holding
        gaps = holding[1:] / holding[0] - lacking[1:] / (lacking[0] or np.nan)
        rows.append(
            {"class": class_name, "descriptor": text, "subsets": int(holding[0]) // runs}
            | {"train_effect": _figure(gaps[0]), "test_effect": _figure(gaps[1])}
        )
    return sorted(rows, key=lambda row: (-(row["train_effect"] or 0), row["descriptor"]))


def _figure(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
