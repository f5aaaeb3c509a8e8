"""Gathering every section that applies to a dataset."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.classify.frozen import Frozen
from lexiscope.queries.classify.methods import find_method
from lexiscope.queries.classify.options import StudyOptions
from lexiscope.queries.classify.study_loading import Datasets, open_datasets
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.records import accepted_replies, failures
from lexiscope.queries.data.result_rows import Row, with_constants
from lexiscope.queries.findings.checks import (
    Audit,
    Concepts,
    Jobs,
    audited,
    closest_phrases,
    detected_concepts,
)
from lexiscope.queries.findings.classification import Classification, classify, widest_bank
from lexiscope.queries.findings.cohort import CohortTable, Flow, cohort_table, flows, shown_columns
from lexiscope.queries.findings.journal import Command, Journal
from lexiscope.queries.findings.options import FindingsOptions
from lexiscope.queries.findings.sets import SetFindings, fitting_patterns, of_sets
from lexiscope.queries.findings.validation import Validation, of_best_method, of_saved_classifier
from lexiscope.queries.shape import ShapeOptions, ShapeStudy, TooFewMasks, study_shape
from lexiscope.store.catalogue import has_concepts
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.names import split_name
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot


@dataclass(frozen=True)
class Findings:
    """What does not apply is None or empty."""

    datasets: Datasets
    options: FindingsOptions
    counts: pa.Table  # of the dataset's images, and of the test images that another one supplies
    flows: list[Flow]
    columns: list[str]  # of the metadata, which may be shown
    cohort: CohortTable
    audits: list[Audit]
    validation: Validation | None
    without_set: Classification | None
    by_set: list[SetFindings]
    associations: list[Row]
    concepts: Concepts | None
    shape: ShapeStudy | None
    failures: pa.Table
    generations: pa.Table  # a row for each accepted reply
    commands: list[Command]

    @property
    def images(self) -> DatasetImages:
        return self.datasets.train


def gather(snapshot: Snapshot, asked: FindingsOptions, jobs: Jobs, reporter: Reporter) -> Findings:
    """Where the options name no set, take those that fit the dataset's labels."""
    journal, options = Journal(reporter), asked
    if asked.classifier is not None:
        frozen = Frozen(snapshot, asked.classifier, asked.dataset, asked.model)
        options = asked.describing(frozen.images.model.model, frozen.saved.target)
    opening = StudyOptions.taken_from(options, method=None, phrases=None)
    images, tested = datasets = open_datasets(snapshot, opening)
    images.embedded()  # refuses half-done work before any time is spent
    columns = shown_columns(datasets, options, journal)
    validation = None if asked.classifier is None else of_saved_classifier(snapshot, asked, journal)

    by_set = [
        of_sets(datasets, pattern, options, journal, fits=asked.classifies_each_set)
        for pattern in dict.fromkeys(options.set or fitting_patterns(images, journal))
    ]
    classified = [found.classification for found in by_set if found.classification]
    without_set = concepts = None
    if not classified and not validation and len(images.labels()) > 1:
        with journal.optional("the classifiers"):
            without_set = _without_set(datasets, by_set, options, journal)
            classified.append(without_set)
    if not asked.is_transfer and has_concepts(snapshot, images.name):
        with journal.optional("the concepts"):
            concepts = detected_concepts(images, options, jobs, journal)
    if candidates := [candidate for one in classified for candidate in one.candidates]:
        validation = of_best_method(images, candidates, options, journal)
    _check_options_were_used(asked, classified, bool(validation), bool(concepts), journal)

    audits = []
    for one in dict.fromkeys(datasets):
        with journal.optional(f"the audit of {one.name!r}"):
            audits.append(audited(one, options, jobs, journal))
    by_dataset = flows(datasets, validation)
    cohort = cohort_table([arm for flow in by_dataset for arm in flow.arms], columns)

    cohorts: dict[DatasetImages, str | None] = {images: None}
    if options.is_transfer:
        test_split = split_name(opening.test_split)
        cohorts[tested] = test_split if test_split in tested.splits else None
    model = images.model.model
    return Findings(
        datasets=datasets,
        options=asked,
        counts=pa.concat_tables(_counts(one, split) for one, split in cohorts.items()),
        flows=by_dataset,
        columns=columns,
        cohort=cohort,
        audits=audits,
        validation=validation,
        without_set=without_set,
        by_set=by_set,
        associations=_associations(images, by_set, columns, options, journal),
        concepts=concepts,
        shape=_shape(images, options, journal),
        failures=pa.concat_tables(
            failures(snapshot, model, one.name, split) for one, split in cohorts.items()
        ),
        generations=accepted_replies(snapshot, model),
        commands=journal.commands,
    )


def _without_set(
    datasets: Datasets, by_set: list[SetFindings], asked: FindingsOptions, journal: Journal
) -> Classification:
    """A set that fits still names the positive class, and lends its phrases if there is no bank."""
    labels, methods = datasets.train.labels(), asked.methods(with_set=False)
    fitting = [found for found in by_set if found.sets[0].classes.keys() == labels][:1]
    picks = any(find_method(name).phrases for name in methods)
    options = StudyOptions.taken_from(
        asked,
        set=[found.pattern for found in fitting],
        method=methods,
        phrases=asked.phrases if picks else None,
        positive=asked.positive or (fitting[0].positive if fitting else None),
    )
    return classify(datasets, options, labels, asked, journal, "Shots and methods")


def _associations(
    images: DatasetImages,
    by_set: list[SetFindings],
    columns: list[str],
    options: FindingsOptions,
    journal: Journal,
) -> list[Row]:
    """With the first set, or else the bank."""
    metadata = images.metadata(images.embedded().rows)
    varying = [c for c in columns if c in metadata and len(metadata.column(c).categories.names) > 1]
    if varying and (pattern := by_set[0].pattern if by_set else widest_bank(images)):
        with journal.optional("phrases against metadata"):
            return closest_phrases(images, pattern, varying, options, journal)
    return []


def _shape(images: DatasetImages, options: FindingsOptions, journal: Journal) -> ShapeStudy | None:
    if not images.has_masks or images.model.image_only:
        return None
    try:
        study = study_shape(images, journal)
    except TooFewMasks as reason:
        journal.note(f"Left out shape: {reason}")
        return None
    journal.record("Shape", "shape", ShapeOptions.taken_from(options, set=None))
    return study


def _counts(images: DatasetImages, split: str | None) -> pa.Table:
    counts = images.counts()
    counts = counts if split is None else counts.filter(pc.field("split") == split)
    return with_constants(counts, {"dataset": images.name})


def _check_options_were_used(
    options: FindingsOptions,
    classified: list[Classification],
    is_tested: bool,
    has_concepts: bool,
    journal: Journal,
) -> None:
    if options.phrases and not any(one.picks for one in classified):
        raise UsageError(
            "the report cannot use --phrases, as no method picks any; that needs a set, "
            "--shots above 0, and every class in both splits"
        )
    given: dict[str, object] = {}
    if not is_tested:
        given |= {"--by": options.by, "--prevalence": options.prevalence}
    if not is_tested and not classified:
        required = options.required_rate
        given |= {
            "--method": options.method,
            "--shots": options.shots,
            "--test-dataset": options.is_transfer,
            "--replace": options.replace,
            "--positive": options.positive,
            f"--{required}": required,
        }
        if not has_concepts:
            given["--train-split"] = options.train_split != StudyOptions.train_split
            given["--test-split"] = options.test_split not in (None, StudyOptions.test_split)
    if unused := [option for option, value in given.items() if value]:
        if obstacle := next(iter(journal.obstacles.values()), None):
            raise obstacle
        raise UsageError(
            f"the report cannot use {listing(unused)}, as no set classifies {options.dataset!r} "
            "and no method can be tested on it; that needs two or more labels in both splits"
        )
