"""Choosing a report's sets, and gathering what applies to each."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.options import StudyOptions
from lexiscope.queries.classify.study_loading import Datasets
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import all_sets, common_positive, embedded_sets, union
from lexiscope.queries.findings.classification import Classification, classify
from lexiscope.queries.findings.journal import Journal
from lexiscope.queries.findings.options import FindingsOptions
from lexiscope.queries.tsne import TooLittleToMap, TsneOptions, map_images
from lexiscope.queries.variability import VariabilityOptions, study_variability
from lexiscope.store.common.errors import listing, unknown
from lexiscope.store.common.names import fold, split_name
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.descriptor_sets import DescriptorSet, Member, StoredSet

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


@dataclass
class SetFindings:
    """Of one set, or of several pooled. What does not apply is None or empty."""

    pattern: str
    name: str
    sets: list[StoredSet]
    classification: Classification | None = None
    matches: list[tuple[Member, Extremes]] = field(default_factory=list)
    tsne: pa.Table | None = None
    variability: pa.Table | None = None

    @property
    def positive(self) -> str | None:
        """Of two classes. A method that uses no set must be told it."""
        classes = list(self.sets[0].classes.values())
        return common_positive(self.name, self.sets) or classes[0] if len(classes) == 2 else None


def fitting_patterns(images: DatasetImages, reporter: Reporter) -> list[str]:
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


def of_sets(
    datasets: Datasets, pattern: str, options: FindingsOptions, journal: Journal, *, fits: bool
) -> SetFindings:
    """Without `fits`, the sets are only described."""
    images = datasets.train
    sets = embedded_sets(images.snapshot, images.model.model, pattern, with_classes=True)
    found = SetFindings(pattern, pattern if len(sets) > 1 else sets[0].name, sets)
    pooled, section = union(found.name, sets), f"Descriptors: {found.name}"
    classes = set(pooled.classes)
    if options.positive is not None and classes and fold(options.positive) not in classes:
        raise unknown("class", options.positive, pooled.classes.values())

    # A class with no images only leaves the section out. A label that is no class is an error.
    task = classes or images.labels(split_name(options.train_split))
    one_task = all(one.classes.keys() == classes for one in sets)
    if one_task and len(task) > 1 and not images.labels() < task:
        if len(sets) > 1 and classes:
            varying = VariabilityOptions.taken_from(options, set=pattern)
            found.variability = study_variability(images, varying, journal)
            if options.target is None:  # which the command does not take
                journal.record(section, "variability", varying)
        if fits:
            methods = options.methods(with_set=True)
            study = StudyOptions.taken_from(
                options,
                set=pattern,
                pool=len(sets) > 1,
                method=methods,
                positive=options.positive or found.positive,
            )
            found.classification = classify(datasets, study, task, options, journal, section)
    elif fits:
        journal.note(
            f"Left out classification by {found.name}: it needs one set of two or more classes, "
            "and images of each"
        )

    top = _top_descriptors(pooled, found.classification.weights if found.classification else None)
    matches = _extremes(images, top)
    found.matches = [pair for pair in zip(top, matches, strict=True) if pair[1].best]
    mapping = TsneOptions.taken_from(options, set=pattern, pool=len(sets) > 1)
    try:
        found.tsne = map_images(images, pooled, mapping, journal)
        journal.record(section, "tsne", mapping)
    except TooLittleToMap as reason:
        journal.note(f"Left out the map: {reason}")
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
