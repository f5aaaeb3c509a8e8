"""Choosing a report's sets, and gathering what applies to each."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.classify.options import FittingOptions, StudyOptions, TrialOptions
from lexiscope.queries.classify.study_loading import Datasets, open_datasets
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import all_sets, embedded_sets, union
from lexiscope.queries.data.records import accepted_replies, failures
from lexiscope.queries.data.result_rows import with_constants
from lexiscope.queries.findings.classification import Classification, classify, reported_methods
from lexiscope.queries.shape import ShapeStudy, TooFewMasks, study_shape
from lexiscope.queries.tsne import MIN_IMAGES, TooLittleToMap, TsneOptions, map_images
from lexiscope.queries.variability import VariabilityOptions, study_variability
from lexiscope.store.common.errors import UsageError, listing, unknown
from lexiscope.store.common.names import fold, split_name
from lexiscope.store.common.options import Model, Names, Option
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.descriptor_sets import DescriptorSet, Member, StoredSet
from lexiscope.store.snapshot import Snapshot

MAX_UNNAMED_SETS = 4
_TOP_PER_CLASS = 3
_MAX_TOP = 12
_MATCHES_PER_END = 4


@dataclass(frozen=True)
class Match:
    image_id: str
    label: str | None
    similarity: float


@dataclass(frozen=True)
class Extremes:
    best: list[Match]
    worst: list[Match]  # the very worst first


@dataclass(frozen=True, kw_only=True)
class FindingsOptions(TrialOptions, FittingOptions):
    """Those of the report's options that shape its figures."""

    set: Annotated[
        Names,
        Option("A descriptor set, or a pattern. By default, the sets that fit the labels.", "SET"),
    ] = ()
    sample: Annotated[
        int,
        Option("If there are more images than this, the map shows a sample.", minimum=MIN_IMAGES),
    ] = TsneOptions.sample
    model: Model = None


@dataclass
class SetFindings:
    """Of one set, or of several pooled. What does not apply is None or empty."""

    name: str
    sets: list[StoredSet]
    classification: Classification | None = None
    matches: list[tuple[Member, Extremes]] = field(default_factory=list)
    tsne: pa.Table | None = None
    variability: pa.Table | None = None


@dataclass(frozen=True)
class Findings:
    images: DatasetImages
    counts: pa.Table  # of the dataset's images, and of the test images that another one supplies
    options: FindingsOptions
    by_set: list[SetFindings]
    shape: ShapeStudy | None
    failures: pa.Table
    generations: pa.Table  # a row for each accepted reply


def gather(snapshot: Snapshot, options: FindingsOptions, reporter: Reporter) -> Findings:
    """Where the options name no set, take those that fit the dataset's labels."""
    options.check_draws(options.shot_counts)
    images, tested = datasets = open_datasets(
        snapshot, StudyOptions.taken_from(options, phrases=None)
    )
    images.embedded()  # refuses half-done work before any time is spent
    by_set = [
        _of_sets(datasets, pattern, options, reporter)
        for pattern in dict.fromkeys(options.set or _fitting_patterns(images, reporter))
    ]
    _check_options_were_used(options, by_set)
    shape = None
    try:
        shape = study_shape(images) if images.has_masks and not images.model.image_only else None
    except TooFewMasks as reason:
        reporter.note(f"Left out shape: {reason}")
    cohorts: dict[DatasetImages, str | None] = {images: None}
    if options.is_transfer:
        test_split = split_name(options.test_split)
        cohorts[tested] = test_split if test_split in tested.splits else None
    counts = pa.concat_tables(_counts(one, split) for one, split in cohorts.items())
    model = images.model.model
    replies = accepted_replies(snapshot, model)
    failed = pa.concat_tables(
        failures(snapshot, model, one.name, split) for one, split in cohorts.items()
    )
    return Findings(images, counts, options, by_set, shape, failed, replies)


def _counts(images: DatasetImages, split: str | None) -> pa.Table:
    counts = images.counts()
    counts = counts if split is None else counts.filter(pc.field("split") == split)
    return with_constants(counts, {"dataset": images.name})


def _check_options_were_used(options: FindingsOptions, by_set: list[SetFindings]) -> None:
    classified = [found.classification for found in by_set if found.classification]
    if options.phrases and not any(one.comparison for one in classified):
        raise UsageError(
            "the report cannot use --phrases, as it compares no methods; that needs a set, "
            "--shots above 0, and every class in both splits"
        )
    if classified:
        return
    required = options.required_rate
    given = {
        "--shots": options.shots,
        "--train-split": options.train_split != StudyOptions.train_split,
        "--test-split": options.test_split != StudyOptions.test_split,
        "--test-dataset": options.is_transfer,
        "--replace": options.replace,
        "--positive": options.positive,
        f"--{required}": required,
    }
    if unused := [option for option, value in given.items() if value]:
        raise UsageError(
            f"the report cannot use {listing(unused)}, as no set classifies {options.dataset!r}; "
            "name a set whose classes are its labels with --set"
        )


def _fitting_patterns(images: DatasetImages, reporter: Reporter) -> list[str]:
    """Sets whose classes are labels of the dataset. Those named NAME/… go together."""
    if images.model.image_only:
        reporter.note("Left out the descriptors: an image-only model cannot read them")
        return []
    labels = images.labels()
    families = defaultdict(list)
    stored = all_sets(images.snapshot)
    for one in stored:
        family, slash, _ = one.name.rpartition("/")
        families[f"{family}/*" if slash else one.name].append(one)
    patterns = []
    for pattern, sets in families.items():
        fitting = [s for s in sets if s.classes and (not labels or s.classes.keys() <= labels)]
        one_task = len({frozenset(one.classes) for one in sets}) == 1
        matches_no_more = sum(fnmatchcase(one.name, pattern) for one in stored) == len(sets)
        together = fitting and one_task and matches_no_more
        patterns += [pattern] if together else [one.name for one in fitting]
    if not patterns:
        reporter.note(
            f"Left out the descriptors: no set has its classes among the labels of "
            f"{images.name!r} ({listing(sorted(labels))}); name one with --set"
        )
    if left_out := patterns[MAX_UNNAMED_SETS:]:
        reporter.note(f"Left out the sets {listing(left_out)}; choose which to show with --set")
    return sorted(patterns[:MAX_UNNAMED_SETS], key=lambda pattern: pattern.endswith("*"))


def _of_sets(
    datasets: Datasets, pattern: str, options: FindingsOptions, reporter: Reporter
) -> SetFindings:
    images = datasets.train
    sets = embedded_sets(images.snapshot, images.model.model, pattern, with_classes=True)
    found = SetFindings(pattern if len(sets) > 1 else sets[0].name, sets)
    pooled = union(found.name, sets)
    classes = set(pooled.classes)
    if options.positive is not None and classes and fold(options.positive) not in classes:
        raise unknown("class", options.positive, pooled.classes.values())

    # A class with no images only leaves the section out. A label that is no class is an error.
    task = classes or images.labels(split_name(options.train_split))
    one_task = all(one.classes.keys() == classes for one in sets)
    if one_task and len(task) > 1 and not images.labels() < task:
        if len(sets) > 1 and classes:
            of_sets = VariabilityOptions.taken_from(options, set=pattern)
            found.variability = study_variability(images, of_sets, reporter)
        study = StudyOptions.taken_from(
            options, set=pattern, pool=len(sets) > 1, method=reported_methods()
        )
        found.classification = classify(datasets, study, task, options, reporter)
    else:
        reporter.note(
            f"Left out classification by {found.name}: it needs one set of two or more classes, "
            "and images of each"
        )

    top = _top_descriptors(pooled, found.classification.weights if found.classification else None)
    matches = _extremes(images, top)
    found.matches = [pair for pair in zip(top, matches, strict=True) if pair[1].best]
    try:
        found.tsne = map_images(
            images, pooled, TsneOptions.taken_from(options, set=pattern), reporter
        )
    except TooLittleToMap as reason:
        reporter.note(f"Left out the map: {reason}")
    return found


def _top_descriptors(pooled: DescriptorSet, weights: pa.Table | None) -> list[Member]:
    """Each class's heaviest descriptors; with no weights its commonest, then its first."""
    if weights is None or not len(weights):
        ranked = [member for member, _ in Counter(pooled.members).most_common()]
    else:
        keys = pooled.keys_by_text
        ranked = [
            Member(row["class"], row["descriptor"], keys[row["descriptor"]])
            for row in weights.to_pylist()
            if row["weight"]
        ]
    by_class = defaultdict(list)
    for member in ranked:
        by_class[member.class_name].append(member)
    each = _TOP_PER_CLASS if len(by_class) > 1 else _MAX_TOP
    return [member for members in by_class.values() for member in members[:each]][:_MAX_TOP]


def _extremes(images: DatasetImages, members: list[Member]) -> list[Extremes]:
    """For each descriptor, among all the dataset's images. Identical files show once."""
    embedded = images.embedded()
    firsts = np.sort(np.unique(embedded.image_keys, return_index=True)[1])
    rows = embedded.rows.select(["image_id", "label"]).take(firsts)
    text_keys = np.array([member.text_key for member in members], np.int32)
    count, found = min(_MATCHES_PER_END, len(rows) // 2), []
    for similarities in images.similarities(embedded.image_keys[firsts], text_keys).T:
        order = np.argsort(-similarities, kind="stable")
        scored = rows.append_column("similarity", [similarities])
        ends = (scored.take(end[:count]).to_pylist() for end in (order, order[::-1]))
        found.append(Extremes(*([Match(**row) for row in end] for end in ends)))
    return found
