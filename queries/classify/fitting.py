"""From one draw of training images to a classifier, with its cut-offs and its probabilities."""

from dataclasses import replace

import numpy as np

from lexiscope.queries.classify.classifier import Classifier, function_scores
from lexiscope.queries.classify.methods import Draw, Fit, Joint, JointFit, Method, Training
from lexiscope.queries.data.cohorts import Cohort
from lexiscope.queries.stats.calibration import Calibration
from lexiscope.queries.stats.cutoffs import RequiredRate, choose_cutoff
from lexiscope.queries.stats.folds import confined_classes, stratified_folds
from lexiscope.queries.stats.metrics import Flags, Floats, Indices

_ENOUGH_HELD_OUT = 100  # of each class, to fit two numbers


class Fitter:
    """Making it does the work that all draws share."""

    def __init__(
        self, method: Method, training: Training, train: Cohort, required: RequiredRate | None
    ) -> None:
        self._training, self._train, self._required = training, train, required
        self._fit: Fit | None = None
        if isinstance(method.prepare, Joint):
            self._joint_fit = method.prepare.prepare(training)
        else:
            self._fit = method.prepare(training)

    def fit(self, rows: Indices, *, calibrated: bool) -> Classifier:
        fitted = self._with_usual_cutoffs(rows)
        if calibrated and (of_margins := self._calibration(rows)):
            fitted = replace(
                fitted, calibration=of_margins.for_scores(fitted.cutoffs, fitted.scales)
            )
        if self._required:
            cutoff = self._required_cutoff(self._required, fitted, rows)
            fitted = replace(fitted, cutoffs=np.array([cutoff]))
        return fitted

    def _with_usual_cutoffs(self, rows: Indices) -> Classifier:
        if self._fit:
            return self._against_the_rest(self._fit, rows)
        return self._jointly(self._joint_fit, rows)

    def _against_the_rest(self, fit: Fit, rows: Indices) -> Classifier:
        functions, cutoffs, scales = [], [], []
        for target in self._training.task.targets:
            draw = Draw(rows, self._train.labels[rows] == target, target)
            functions.append(fit(draw))
            (scores,) = function_scores(functions[-1:], self._training.images, rows)
            cutoffs.append(choose_cutoff(scores, draw.positive))
            scales.append(_spread(scores))
        return Classifier(functions, np.array(cutoffs), np.array(scales))

    def _jointly(self, fit: JointFit, rows: Indices) -> Classifier:
        functions, cutoffs = fit(rows, self._train.labels[rows])
        unscaled = Classifier(functions, cutoffs, np.ones(len(functions)))
        scores = unscaled.scores(self._training.images, rows)
        # One scale for all classes keeps the order of their scores.
        scale = np.mean([_spread(own) for own in scores])
        return Classifier(functions, cutoffs, np.full(len(functions), scale))

    def _required_cutoff(self, required: RequiredRate, fitted: Classifier, rows: Indices) -> float:
        images, positive = self._training.images, self._train.labels[rows] == 0

        def fit_and_score(some: Flags) -> Floats:
            scores: Floats = self._with_usual_cutoffs(rows[some]).scores(images, rows)[0]
            return scores

        folds = stratified_folds(self._train.cases[rows], positive)
        return required.cutoff(fit_and_score, fitted.scores(images, rows)[0], rows, positive, folds)

    def _calibration(self, rows: Indices) -> Calibration | None:
        """A classifier scores its own training images too well, so each fold is held out."""
        labels = self._train.labels[rows]
        folds, sizes = stratified_folds(self._train.cases[rows], labels), np.bincount(labels)
        if confined_classes(folds, labels):
            return None
        margins, held_out = [], np.empty(0, np.intp)
        for fold in np.unique(folds):
            fitted = self._with_usual_cutoffs(rows[folds != fold])
            margins.append(
                fitted.margins(fitted.scores(self._training.images, rows[folds == fold]))
            )
            held_out = np.append(held_out, labels[folds == fold])
            if np.bincount(held_out, minlength=len(sizes)).min() >= _ENOUGH_HELD_OUT:
                break
        return Calibration.fit(np.hstack(margins), held_out, sizes / sizes.sum())


def _spread(scores: Floats) -> float:
    return float(scores.std()) if np.ptp(scores) else 1.0
