"""Everything that a report shows, from one snapshot, by the same code as the other analyses."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import pyarrow as pa

from lexiscope.queries.cohorts import DatasetImages
from lexiscope.queries.descriptor_sets import (
    DescriptorSet,
    Member,
    StoredSet,
    embedded_sets,
    matching_sets,
    union,
)
from lexiscope.queries.draws import Shots, check_runs
from lexiscope.queries.evaluate import evaluate_study
from lexiscope.queries.matches import Extremes, extremes
from lexiscope.queries.roc import RocCurve, roc_curve
from lexiscope.queries.select import select_study
from lexiscope.queries.shape import ShapeStudy, TooFewMasks, study_shape
from lexiscope.queries.study import StudyOptions, load_studies
from lexiscope.queries.tsne import TooLittleToMap, tsne
from lexiscope.queries.variability import variability
from lexiscope.store import views
from lexiscope.store.errors import listing, unknown
from lexiscope.store.names import fold, split_name
from lexiscope.store.reporting import Reporter
from lexiscope.store.tables import SETS

USUAL_SHOTS: list[Shots] = [0, 1, 2, 3, 5, 10, 15, 20, "all"]
MOST_UNNAMED_SETS = 4
_LEADING_PER_CLASS = 3
_MOST_LEADING = 12
_MATCHES_PER_END = 4
_FREQUENT_PER_CLASS = 10


@dataclass(frozen=True)
class Depth:
    shots: list[Shots] | None  # None: those of the usual ones that the training split allows
    runs: int
    sample: int  # the most images in a t-SNE map


@dataclass
class SetFindings:
    """Of one set, or of several pooled. What does not apply is None or empty."""

    name: str
    sets: list[StoredSet]
    evaluation: pa.Table | None = None
    roc: list[RocCurve] = field(default_factory=list)
    weights: pa.Table | None = None
    matches: list[tuple[Member, Extremes]] = field(default_factory=list)
    tsne: pa.Table | None = None
    variability: pa.Table | None = None


@dataclass(frozen=True)
class Findings:
    images: DatasetImages
    options: StudyOptions
    by_set: list[SetFindings]
    shape: ShapeStudy | None
    failures: pa.Table
    generations: pa.Table  # a row for each accepted reply


def gather(
    images: DatasetImages,
    options: StudyOptions,
    patterns: Sequence[str],
    depth: Depth,
    reporter: Reporter,
) -> Findings:
    """With no `patterns`, take the sets that fit the dataset's labels."""
    check_runs(depth.runs)
    images.embedded()  # refuses half-done work before any time is spent
    by_set = [
        _of_sets(images, replace(options, set_pattern=pattern), depth, reporter)
        for pattern in dict.fromkeys(patterns or _fitting_patterns(images, reporter))
    ]
    shape = None
    try:
        shape = study_shape(images) if images.has_masks else None
    except TooFewMasks as reason:
        reporter.note(f"Left out shape: {reason}")
    with views.querying(images.snapshot, images.model.model) as connection:
        failures = connection.sql(
            "SELECT path, reason FROM failures WHERE dataset = ? ORDER BY image_id",
            params=[images.name],
        ).to_arrow_table()
        generations = connection.sql(
            "SELECT set_name, llm, prompt, settings FROM generations WHERE outcome = 'accepted'"
        ).to_arrow_table()
    return Findings(images, options, by_set, shape, failures, generations)


def _fitting_patterns(images: DatasetImages, reporter: Reporter) -> list[str]:
    """Sets whose classes are labels of the dataset. Those named NAME/… go together."""
    labels = images.labels()
    families = defaultdict(list)
    stored = matching_sets(images.snapshot, "*") if images.snapshot.files_of(SETS) else []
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
            f"{images.name!r} ({listing(sorted(labels))}); --set names one"
        )
    if left_out := patterns[MOST_UNNAMED_SETS:]:
        reporter.note(f"Left out the sets {listing(left_out)}; --set chooses which to show")
    return sorted(patterns[:MOST_UNNAMED_SETS], key=lambda pattern: pattern.endswith("*"))


def _of_sets(
    images: DatasetImages,
    options: StudyOptions,
    depth: Depth,
    reporter: Reporter,
) -> SetFindings:
    pattern = options.set_pattern
    sets = embedded_sets(images.snapshot, images.model.model, pattern, with_classes=True)
    found = SetFindings(pattern if len(sets) > 1 else sets[0].name, sets)
    pooled = union(found.name, sets)
    classes = set(pooled.classes)
    if options.positive is not None and classes and fold(options.positive) not in classes:
        raise unknown("class", options.positive, pooled.classes.values())

    # A missing class only rules a section out; a label that is no class goes on to its error.
    if all(len(one.classes) == 2 for one in sets) and not images.labels() < classes:
        if len(sets) > 1:
            found.variability = variability(
                images,
                pattern,
                reporter,
                positive=options.positive,
                splits=(),
                seed=options.seed,
                top=_FREQUENT_PER_CLASS,
            )
        _classify(found, images, replace(options, pool=len(sets) > 1), depth, reporter)
    else:
        reporter.note(
            f"Left out classification by {found.name}: it needs a set of exactly two classes, "
            "and images of both"
        )

    leading = _leading(pooled, found.weights)
    matches = extremes(images, [member.text_key for member in leading], _MATCHES_PER_END)
    found.matches = [pair for pair in zip(leading, matches, strict=True) if pair[1].best]
    try:
        found.tsne = tsne(images, pooled, reporter, seed=options.seed, sample=depth.sample)
    except TooLittleToMap as reason:
        reporter.note(f"Left out the map: {reason}")
    return found


def _classify(
    found: SetFindings,
    images: DatasetImages,
    options: StudyOptions,
    depth: Depth,
    reporter: Reporter,
) -> None:
    def applies(split: str, usual: str) -> bool:
        """What the user asked for by name is attempted, so that a mistake gets its error."""
        return split != usual or not images.labels(split_name(split)) < set(found.sets[0].classes)

    shots, runs = depth.shots, depth.runs
    train = applies(options.train_split, StudyOptions.train_split) or shots not in (None, [0])
    if shots == [0] and split_name(options.test_split) == split_name(options.train_split):
        train = False  # zero-shot figures may be of any split, but nothing may be fitted on it
    test = applies(options.test_split, StudyOptions.test_split) or shots is not None
    for applied, what, split in (
        (train, "selection", "training"),
        (test, "the test figures", "test"),
    ):
        if not applied:
            reporter.note(f"Left out {what} of {found.name}: no {split} split has both classes")
    (study,) = load_studies(images.snapshot, options, train=train, test=test)
    if train:
        found.weights = select_study(study, "all")
    if test:
        chosen = shots or study.possible(USUAL_SHOTS)
        found.evaluation = evaluate_study(study, chosen, runs, reporter)
        most = max((count for count in chosen if count != "all"), default=0)
        found.roc = [roc_curve(study, count, runs) for count in chosen if count in (0, most, "all")]


def _leading(pooled: DescriptorSet, weights: pa.Table | None) -> list[Member]:
    """Each class's heaviest descriptors; with no weights its commonest, then its first."""
    if weights is None:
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
    each = _LEADING_PER_CLASS if len(by_class) > 1 else _MOST_LEADING
    return [member for members in by_class.values() for member in members[:each]][:_MOST_LEADING]
