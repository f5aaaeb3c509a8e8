"""The report's sections that are one verb each: the audit, phrases against metadata, concepts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.associate import AssociateOptions, associate
from lexiscope.queries.audit import AuditOptions, audit
from lexiscope.queries.auditing.attributes import ReadSizes
from lexiscope.queries.auditing.classes import MIN_CASES, labelled_images
from lexiscope.queries.concepts.evaluate import (
    EvaluateConceptsOptions,
    method_rows,
    scorable,
    tested_concepts,
)
from lexiscope.queries.concepts.predictor import ConceptJobs, Predictor
from lexiscope.queries.data.cohorts import case_numbers
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.result_rows import Row, result_table
from lexiscope.queries.findings.journal import Journal
from lexiscope.queries.findings.options import FindingsOptions
from lexiscope.store.common.reporting import SILENT
from lexiscope.store.folder import StoreFolder

_SHOWN_CONCEPTS = 20


class Jobs(NamedTuple):
    """What these verbs need and a query may not import."""

    read_sizes: ReadSizes
    concepts: ConceptJobs
    folder: StoreFolder


@dataclass(frozen=True)
class Audit:
    """With what was looked for, since no rows may also mean that nothing could be."""

    dataset: str
    findings: pa.Table
    unsearched: int  # images whose near copies are not known
    has_groups: bool
    checked_labels: bool
    checked_shortcuts: bool


class Concepts(NamedTuple):
    methods: pa.Table
    best: str
    by_concept: pa.Table  # of the best, for the commonest concepts
    concepts: int  # of the test images


def audited(images: DatasetImages, asked: FindingsOptions, jobs: Jobs, journal: Journal) -> Audit:
    options = AuditOptions.taken_from(asked, dataset=images.name)
    findings = audit(images.snapshot, options, journal, jobs.read_sizes)
    journal.record("Audit", "audit", options)
    if asked.target is not None:  # the audit is of the dataset's own labels
        images = DatasetImages(images.snapshot, images.model.model, images.name)
    rows = images.embedded(keep_ignored=True).rows
    labelled = labelled_images(images, rows, case_numbers(rows), SILENT)
    searched = rows.filter(pc.field("has_file") & pc.field("is_compared"))
    return Audit(
        images.name,
        findings,
        unsearched=len(rows) - len(searched),
        has_groups=rows["group_id"].null_count < len(rows),
        checked_labels=labelled is not None and not labelled.are_concepts,
        checked_shortcuts=labelled is not None,
    )


def closest_phrases(
    images: DatasetImages,
    pattern: str,
    columns: list[str],
    asked: FindingsOptions,
    journal: Journal,
) -> list[Row]:
    """For each value the phrase with the highest AUC, and for numbers the strongest correlation."""
    # With --target, the ignored labels are values of a column, which `associate` does not know.
    ignored = () if asked.target else asked.ignore_labels
    options = AssociateOptions.taken_from(
        asked, set=pattern, columns=columns, ignore_labels=ignored
    )
    table = associate(images.snapshot, options, journal)
    journal.record("Phrases against metadata", "associate", options)
    is_common = pc.field("value_units").is_null() | (pc.field("value_units") >= MIN_CASES)
    table = table.filter(is_common & pc.field("p_value").is_valid())
    phrases = pc.count_distinct(table["descriptor"]).as_py()
    # Each value's rows are in order of strength, so this keeps the first that has a true sign.
    table = table.filter(pc.field("auc").is_null() | (pc.field("auc") > 0.5))
    numbered = table.append_column("row", pa.array(range(len(table)), pa.int64()))
    firsts = numbered.group_by(["column", "value"]).aggregate([("row", "min")])["row_min"]
    return [row | {"phrases": phrases} for row in table.take(firsts.sort()).to_pylist()]


def detected_concepts(
    images: DatasetImages, asked: FindingsOptions, jobs: Jobs, journal: Journal
) -> Concepts:
    """As two runs of `concepts evaluate` would give them, but each method is fitted once."""
    options = EvaluateConceptsOptions.taken_from(asked, method=None)
    predictor = Predictor(
        images.snapshot, jobs.folder, options, jobs.concepts, journal, samples_test=True
    )
    scorable(predictor.study)  # refuses before the work
    concepts = tested_concepts(predictor.study)
    shown = concepts[:_SHOWN_CONCEPTS]
    predicted = {name: predictor.predict(name, keep=False, scored=shown) for name in options.method}

    def rows(name: str, scored: list[str]) -> list[Row]:
        return method_rows(predictor, name, predicted[name], scored, options, journal)

    methods = [row for name in predicted for row in rows(name, [])]
    best = max(methods, key=lambda row: row["f1"])["method"]
    for one in (options, replace(options, method=best, per_concept=True)):
        journal.record("Concepts", "concepts evaluate", one)
    return Concepts(result_table(methods), best, result_table(rows(best, shown)), len(concepts))
