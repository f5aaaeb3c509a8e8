"""A method's F1 on the test split, overall and by modality."""

import json
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.classify.options import Bootstrap
from lexiscope.queries.concepts.methods import label_matrix
from lexiscope.queries.concepts.options import ConceptOptions
from lexiscope.queries.concepts.per_concept import concept_rows
from lexiscope.queries.concepts.predictor import ConceptJobs, Predictor
from lexiscope.queries.concepts.score import image_figures
from lexiscope.queries.concepts.study import ConceptStudy
from lexiscope.queries.data.cohorts import case_numbers
from lexiscope.queries.data.result_rows import Row, result_table
from lexiscope.queries.stats.bootstrap import Resamples, interval
from lexiscope.queries.stats.metrics import Flags, Floats
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.options import Option
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class EvaluateConceptsOptions(ConceptOptions):
    per_concept: Annotated[
        bool, Option("Give each concept's AUC and average precision, in place of F1.")
    ] = False
    bootstrap: Bootstrap = 1000


def evaluate(
    snapshot: Snapshot,
    folder: StoreFolder,
    options: EvaluateConceptsOptions,
    reporter: Reporter,
    job: ConceptJobs,
) -> pa.Table:
    """Measure each method's F1 on the test split, overall and by modality.

    Only the method cnn writes to the store, which keeps its predictions. With --per-concept
    there is a row for each method and concept, with its auc and average_precision.

    Returns
    -------
    method, by_modality, settings
        There is one row for each method.
    features
        For knn and ridge, whether the layer features were used beside the vector.
    f1, f1_low, f1_high, precision, recall, mean_concepts
        Means over the test images, with the 95% interval of F1.
    modalities
        The number of images and the F1 for each modality.

    Examples
    --------
    >>> store.concepts.evaluate("figures")["method"].to_pylist()
    ['frequent', 'knn', 'ridge']
    """
    predictor = Predictor(snapshot, folder, options, job, reporter, samples_test=True)
    study, rows = predictor.study, []
    scorable(study)  # refuses before the work
    scored = tested_concepts(study) if options.per_concept else []
    for name in options.method:
        predicted = predictor.predict(name, keep=False, scored=scored)
        rows += method_rows(predictor, name, predicted, scored, options, reporter)
    return result_table(rows)


def tested_concepts(study: ConceptStudy) -> list[str]:
    """The commonest first."""
    names: list[str] = label_matrix(study.test["concepts"].drop_null())[1].to_pylist()
    return names


def method_rows(
    predictor: Predictor,
    name: str,
    predicted: pa.Table,
    scored: list[str],
    options: EvaluateConceptsOptions,
    reporter: Reporter,
) -> list[Row]:
    """One for each of the `scored` concepts or, if there are none, one with the F1."""
    study, resamples, seed = predictor.study, options.bootstrap, options.seed
    heading: Row = {"method": name, "by_modality": options.is_by_modality(name)}
    heading |= {"features": predictor.features_name(name)}
    if not scored:
        return [heading | _figures(study, predicted, resamples, seed)]
    scores = pc.list_flatten(predicted["scored"]).to_numpy().reshape(len(predicted), -1)
    return [heading | row for row in concept_rows(study, name, scores, resamples, seed, reporter)]


def scorable(study: ConceptStudy) -> Flags:
    """Which test images have a true concept."""
    flags: Flags = pc.list_value_length(study.test["concepts"]).fill_null(0).to_numpy() > 0
    if not flags.any():
        raise LexiscopeError(
            f"no image of split {study.provenance['test_split']!r} has a concept to score against; "
            "add its concepts, or use `concepts predict`"
        )
    return flags


def _figures(study: ConceptStudy, predicted: pa.Table, resamples: int, seed: int) -> Row:
    scored = scorable(study)
    test, predicted = study.test.filter(scored), predicted.filter(scored)
    pairs = zip(predicted["concepts"].to_pylist(), test["concepts"].to_pylist(), strict=True)
    figures = pa.Table.from_pylist([image_figures(*pair) for pair in pairs])
    f1, modalities = figures["f1"].to_numpy(), test["modality"].to_numpy()
    low, high = interval(_resampled_means(f1, test, resamples, seed))
    unannotated = study.test["concepts"].null_count
    row = {"f1": float(f1.mean()), "f1_low": low, "f1_high": high}
    row |= {name: pc.mean(figures[name]).as_py() for name in ("precision", "recall")}
    return {
        **row,
        "mean_concepts": pc.mean(pc.list_value_length(predicted["concepts"])).as_py(),
        "modalities": [
            {"modality": name, "images": int(size), "f1": float(f1[modalities == name].mean())}
            for name, size in zip(*np.unique(modalities, return_counts=True), strict=True)
        ],
        "settings": json.dumps(
            [json.loads(s) for s in pc.unique(predicted["settings"]).to_pylist()]
        ),
        "test_images": len(test),
        "images_without_concepts": len(study.test) - len(test) - unannotated,
        **study.provenance,
        "unannotated_images": study.provenance["unannotated_images"] + unannotated,
        "seed": seed,
    }


def _resampled_means(values: Floats, test: pa.Table, count: int, seed: int) -> Floats | None:
    cases = case_numbers(test)
    counts = Resamples(np.zeros(len(cases), np.intp), cases, count, seed).counts.T
    sums, sizes = np.bincount(cases, values), np.bincount(cases)
    return np.array([(row @ sums) / (row @ sizes) for row in counts]) if len(counts) else None
