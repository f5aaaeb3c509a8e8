"""Which figures a report has."""

from collections.abc import Callable, Iterator
from functools import partial

from matplotlib.figure import Figure

from lexiscope.queries.findings.classification import Classification
from lexiscope.queries.findings.gather import Findings
from lexiscope.queries.findings.sets import SetFindings
from lexiscope.report import clinical_figures, figures

_Figures = Iterator[tuple[str, Callable[[], Figure]]]


def figure_list(findings: Findings) -> dict[tuple[int, str], Callable[[], Figure]]:
    """By the number of their set, or 0 for none, and their name."""
    wanted = {(0, name): draw for name, draw in _figures_of_no_set(findings)}
    for number, found in enumerate(findings.by_set, start=1):
        wanted |= {(number, name): draw for name, draw in _set_figures(found)}
    return wanted


def _figures_of_no_set(findings: Findings) -> _Figures:
    if validation := findings.validation:
        if validation.calibration:
            yield "calibration", partial(clinical_figures.calibration, validation)
        if validation.decisions:
            yield "decisions", partial(clinical_figures.decisions, validation.decisions)
    if findings.without_set:
        yield from _classification_figures(findings.without_set)
    yield from _shape_figures(findings)


def _set_figures(found: SetFindings) -> _Figures:
    if found.classification:
        yield from _classification_figures(found.classification)
    if found.tsne is not None:
        yield "tsne", partial(figures.tsne, found.tsne, _classes(found))
    if found.variability is not None:
        yield "auc-by-set", partial(figures.auc_by_set, found.variability)
        yield "growth", partial(figures.growth, found.variability)


def _classification_figures(task: Classification) -> _Figures:
    if task.evaluation is not None:
        evaluation = task.evaluation
        if len(set(evaluation["shots"].to_pylist()) - {"all"}) > 1:
            yield "auc", partial(figures.by_shots, evaluation, "auc", "AUC")
            yield "accuracy", partial(figures.by_shots, evaluation, "accuracy", "Accuracy")
            if len(task.classes) == 2 and evaluation["method"][0].as_py() == "selection":
                yield "kept", partial(figures.kept_by_shots, evaluation)
        if task.roc:
            yield "roc", partial(figures.roc, task.roc)
    if task.weights is not None:
        weighted = {row["class"] for row in task.weights.to_pylist() if row["weight"]}
        for label, name in enumerate(task.classes):
            if name in weighted:
                yield f"weights-{label + 1}", partial(figures.weights, task.weights, label)
    if task.comparison:
        yield "methods", partial(figures.methods, task.comparison.evaluation)
        yield "differences", partial(figures.differences, task.comparison.differences)
    if task.ablations.keys() & {"subsets", "forward", "control"}:
        yield "subsets", partial(figures.by_size, task.ablations)
    if "forward" in task.ablations:  # there are training AUCs
        yield "single", partial(figures.alone, task.ablations["single"], task.classes)


def _shape_figures(findings: Findings) -> _Figures:
    if findings.shape:
        classes = _classes(findings.by_set[0]) if findings.by_set else []
        for at, row in enumerate(findings.shape.correlations.to_pylist()):
            yield f"shape {row['descriptor']}", partial(figures.shape, findings.shape, at, classes)


def _classes(found: SetFindings) -> list[str]:
    """The positive class first, so that it has one colour in every figure."""
    if found.classification:
        return found.classification.classes
    return list(found.sets[0].classes.values())
