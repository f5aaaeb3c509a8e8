"""How well a method's scores rank the test images for each concept."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.concepts.methods import label_matrix, rows_of
from lexiscope.queries.concepts.study import ConceptStudy
from lexiscope.queries.data.cohorts import case_numbers
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.bootstrap import MIN_CASES, Resamples
from lexiscope.queries.stats.metrics import Flags, Floats
from lexiscope.queries.stats.ranking import ranking_figures
from lexiscope.queries.stats.ranks import Estimate, Ranks, Sample, share_estimate
from lexiscope.store.common.reporting import Reporter

FIGURES = ("auc", "average_precision")


def concept_rows(
    study: ConceptStudy, method: str, scores: Floats, resamples: int, seed: int, reporter: Reporter
) -> Iterator[Row]:
    """`scores` are the test images × their commonest concepts, the commonest first.

    An image that is annotated with no concept is a negative of them all.
    """
    annotated = study.test["concepts"].is_valid()
    test: pa.Table = study.test.filter(annotated)
    truth, names = label_matrix(test["concepts"])
    concepts, holders = names.to_pylist()[: scores.shape[1]], truth.T.tocsr()
    scores = rows_of(scores, np.flatnonzero(annotated))
    cases = case_numbers(test)
    sample = Sample(cases, by_case=False)
    resampled = Resamples(np.zeros(len(cases), np.intp), cases, resamples, seed)
    trained = Counter(pc.list_flatten(study.train["concepts"]).to_pylist())
    shared = {"test_images": len(test), "test_units": len(sample), **study.provenance, "seed": seed}
    shared["unannotated_images"] += len(study.test) - len(test)
    with reporter.progress(f"Measuring {method} for each concept", len(concepts)) as advance:
        for at, concept in enumerate(concepts):
            positive = holders[[at]].toarray()[0] > 0
            estimates = concept_estimates(scores[:, at], positive, sample, resampled)
            yield {
                "concept": concept,
                **{
                    name + end: None if np.isnan(value) else float(value)
                    for name, estimate in zip(FIGURES, estimates, strict=True)
                    for end, (value,) in zip(("", "_low", "_high"), estimate, strict=True)
                },
                "prevalence": float(positive.mean()),
                "concept_images": int(positive.sum()),
                "concept_units": len(np.unique(cases[positive])),
                "concept_train_images": trained[concept],
                **shared,
            }
            advance(1)


def concept_estimates(
    scores: Floats, positive: Flags, sample: Sample, resamples: Resamples
) -> list[Estimate]:
    """Of each of FIGURES."""
    if positive.all():
        return [Estimate.alone(np.array([np.nan]))] * len(FIGURES)
    sides = sample.sides(positive)
    weightings = resamples.weightings
    if sides.fewer_cases < MIN_CASES:
        weightings = replace(weightings, counts=weightings.counts[:, :0])
    figures = ranking_figures(weightings, scores[None], positive, with_precision=True)
    if not weightings.resamples:
        return [Estimate.alone(figures[name][0]) for name in FIGURES]
    whole, resampled = np.split(figures["average_precision"][0], [1])
    # A resample may lack the concept.
    error, freedom = np.nanstd(resampled, keepdims=True), sides.effective_cases[0] - 1
    return [
        Ranks(scores[None], sample).auc_estimate(sides),
        share_estimate(whole, error, freedom, sides.fewer_cases),
    ]
