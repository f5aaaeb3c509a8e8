"""How much zero-shot results depend on which descriptors an LLM happened to give."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import accumulate, islice
from statistics import fmean
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.classifier import weighted_sums
from lexiscope.queries.classify.methods.selection import zero_shot
from lexiscope.queries.classify.tasks import Task, classed_task
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import common_positive, embedded_sets
from lexiscope.queries.data.result_rows import Row, with_constants
from lexiscope.queries.stats.metrics import Floats, Indices, auc, icc
from lexiscope.queries.stats.sampling import shuffles
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.names import fold
from lexiscope.store.common.options import (
    AnySplits,
    Dataset,
    IgnoreLabels,
    Model,
    Option,
    Options,
    Positive,
    Seed,
)
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.common.threads import in_parallel
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import Keys

ORDERS = 50
_PAIRS_PER_BATCH = 8_000_000
_STATISTICS = pa.schema(
    {
        "statistic": pa.string(),
        "set_name": pa.string(),
        "class": pa.string(),
        "descriptor": pa.string(),
        "ensemble_size": pa.int64(),
        "value": pa.float64(),
    }
)


@dataclass(frozen=True)
class VariabilityOptions(Options):
    dataset: Dataset
    set: Annotated[str, Option("A pattern that matches several sets, such as 'gpt/*'.", "PATTERN")]
    _: KW_ONLY
    positive: Positive = None
    splits: AnySplits = ()
    ignore_labels: IgnoreLabels = ()
    top: Annotated[
        int, Option("How many of each class's commonest descriptors to list.", minimum=0)
    ] = 10
    seed: Seed = 0
    model: Model = None


def variability(snapshot: Snapshot, options: VariabilityOptions, reporter: Reporter) -> pa.Table:
    """Compare the zero-shot scores of several sets of the same classes, and of their ensemble.

    Returns
    -------
    statistic, value
        There is one row for each figure, such as auc_mean, ensemble_auc or icc_agreement.
    set_name, class, descriptor, ensemble_size
        What the figure is about, where that applies.

    Examples
    --------
    >>> figures = store.variability("chest", "gpt/*")
    >>> figures["statistic"].to_pylist()[:2]
    ['auc_mean', 'auc_sd']
    """
    images = DatasetImages(snapshot, options.model, options.dataset)
    images.ignore(options.ignore_labels)
    return study_variability(images, options, reporter)


def study_variability(
    images: DatasetImages, options: VariabilityOptions, reporter: Reporter
) -> pa.Table:
    pattern, splits, seed = options.set, options.splits, options.seed
    sets = _comparable_sets(images, pattern, options.positive)
    cohort = images.cohort(splits, sets[0].classes)
    # Sorted by class, each class's scores are quicker to pick out.
    by_class = np.argsort(cohort.labels, kind="stable")
    labels = cohort.labels[by_class]
    scores = _scores(images, cohort.image_keys[by_class], sets, reporter)
    rows = [
        *_agreement(scores, labels, sets),
        *_growth(scores, labels, seed, reporter),
        *_contents(sets, options.top),
    ]
    provenance = {
        "set_pattern": pattern,
        "sets": len(sets),
        **{side: sets[0].provenance()[side] for side in ("positive", "negative")},
        "images": len(cohort),
        "failed_images": cohort.failed,
        "unlabelled_images": cohort.unlabelled,
        "ignored_images": cohort.ignored,
        "splits": ",".join(splits) or "all",
        "seed": seed,
    }
    return with_constants(pa.Table.from_pylist(rows, _STATISTICS), provenance | images.provenance())


def _comparable_sets(images: DatasetImages, pattern: str, positive: str | None) -> list[Task]:
    stored = embedded_sets(images.snapshot, images.model.model, pattern, with_classes=True)
    first = stored[0]
    if len(stored) == 1:
        raise LexiscopeError(
            f"variability compares two or more sets, and {pattern!r} matches only {first.name!r}"
        )
    for other in stored:
        if other.classes.keys() != first.classes.keys():
            raise LexiscopeError(
                f"the sets {first.name!r} and {other.name!r} have different classes; "
                "narrow --set to sets of one task"
            )
    if len(first.classes) == 2:
        chosen = positive or common_positive(pattern, stored)
        return [classed_task(one, chosen) for one in stored]
    tasks = [classed_task(one, None) for one in stored]
    if positive is not None:
        raise UsageError(
            f"--positive needs two classes, not {listing(tasks[0].classes)}; leave it out"
        )
    return [_in_order(task, tasks[0].classes) for task in tasks]


def _in_order(task: Task, classes: list[str]) -> Task:
    """Each set may list the classes in an order of its own."""
    labels = np.array([[*map(fold, classes)].index(fold(name)) for name in task.classes])
    return replace(task, classes=classes, descriptor_labels=labels[task.descriptor_labels])


def _scores(
    images: DatasetImages, image_keys: Keys, sets: list[Task], reporter: Reporter
) -> Floats:
    """Sets × scored classes × images. Only a block of the similarities is in memory at a time."""
    scores = np.empty((len(sets), len(sets[0].targets), len(image_keys)))
    largest = max(one.size for one in sets)
    step = max(1, _PAIRS_PER_BATCH // (largest * len(image_keys)))
    with reporter.progress("Scoring sets", len(sets)) as advance:
        for first in range(0, len(sets), step):
            block = sets[first : first + step]
            keys = [one.text_keys for one in block]
            matrix = images.similarities(image_keys, np.concatenate(keys))
            parts = np.hsplit(matrix, np.cumsum([one.size for one in block[:-1]]).tolist())
            for at, (one, part) in enumerate(zip(block, parts, strict=True), start=first):
                scores[at] = [weighted_sums(part, zero_shot(one, t).weights) for t in one.targets]
            advance(len(block))
    return scores


def _mean_auc(scores: Floats, labels: Indices) -> float:
    return fmean(auc(row, labels == target) for target, row in enumerate(scores))


def _agreement(scores: Floats, labels: Indices, sets: list[Task]) -> Iterator[Row]:
    aucs = np.array([_mean_auc(own, labels) for own in scores])
    by_class = [icc(own.T) for own in scores.swapaxes(0, 1)]
    agreement, consistency = (
        None if None in own else fmean(own) for own in zip(*by_class, strict=True)
    )
    for statistic, value in {
        "auc_mean": aucs.mean(),
        "auc_sd": aucs.std(ddof=1),
        "auc_min": aucs.min(),
        "auc_max": aucs.max(),
        "ensemble_auc": _mean_auc(scores.sum(axis=0), labels),
        "icc_agreement": agreement,
        "icc_consistency": consistency,
        "distinct_sets": len({frozenset(_members(one)) for one in sets}),
    }.items():
        yield {"statistic": statistic, "value": value}
    for one, value in zip(sets, aucs, strict=True):
        yield {"statistic": "auc", "set_name": one.name, "value": value}


def _growth(scores: Floats, labels: Indices, seed: int, reporter: Reporter) -> Iterator[Row]:
    """The AUC of the first k sets together: in the order of their names, and in other orders."""
    orders = [np.arange(len(scores)), *balanced_orders(len(scores), seed)]
    # Each ensemble is a number, with a bit for each of its sets.
    ensembles = [[*accumulate(1 << added for added in order.tolist())] for order in orders]
    # An ensemble that is in several orders is measured in only one of them.
    measured_in = {one: number for number, own in enumerate(ensembles) for one in own}

    def of_order(number: int) -> dict[int, float]:
        total, found = np.zeros(scores.shape[1:]), {}
        for added, ensemble in zip(orders[number], ensembles[number], strict=True):
            total += scores[added]
            if measured_in[ensemble] == number:
                found[ensemble] = _mean_auc(total, labels)
        return found

    auc_of: dict[int, float] = {}
    with reporter.progress("Growing the ensemble", len(measured_in)) as advance:
        for found in in_parallel(partial(of_order, number) for number in range(len(orders))):
            auc_of |= found
            advance(len(found))
    aucs = np.array([[auc_of[one] for one in own] for own in ensembles])
    named, shuffled = aucs[0], aucs[1:]
    for statistic, values in {
        "growth_auc": named,
        "growth_auc_mean": shuffled.mean(axis=0),
        "growth_auc_sd": (shuffled - shuffled[0]).std(axis=0, ddof=1),
    }.items():
        for size, value in enumerate(values, start=1):
            yield {"statistic": statistic, "ensemble_size": size, "value": value}


def balanced_orders(sets: int, seed: int) -> list[Indices]:
    """Rotations of seeded shuffles, so up to `ORDERS` sets take each position equally often."""
    turns = min(sets, ORDERS)
    return [
        np.roll(shuffle, turn * sets // turns)
        for shuffle in islice(shuffles(sets, seed), math.ceil(ORDERS / turns))
        for turn in range(turns)
    ]


def _members(one: Task) -> Iterator[tuple[int, str]]:
    return zip(one.descriptor_labels.tolist(), map(fold, one.descriptors), strict=True)


def _contents(sets: list[Task], top: int) -> Iterator[Row]:
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for one in sets:
        for text in one.descriptors:
            spellings[fold(text)][text] += 1
    uses = Counter(member for one in sets for member in set(_members(one)))
    for label, class_name in enumerate(sets[0].classes):
        of_class = {"class": class_name}
        sizes = [int((one.descriptor_labels == label).sum()) for one in sets]
        yield of_class | {"statistic": "set_size_mean", "value": np.mean(sizes)}
        for one, size in zip(sets, sizes, strict=True):
            yield of_class | {"statistic": "set_size", "set_name": one.name, "value": size}
        ranked = sorted((-count, text) for (of, text), count in uses.items() if of == label)
        for negated, text in ranked[:top]:
            ((spelling, _),) = spellings[text].most_common(1)
            yield of_class | {
                "statistic": "frequency",
                "descriptor": spelling,
                "value": -negated,
            }
