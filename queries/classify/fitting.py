"""From one draw of training images to a classifier, with its cut-offs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lexiscope.queries.classify.classifier import Classifier, DecisionFunction
from lexiscope.queries.classify.methods import Draw, Fit, Joint, JointFit, Method, Training
from lexiscope.queries.data.cohorts import Cohort
from lexiscope.queries.stats.cutoffs import RequiredRate, choose_cutoff
from lexiscope.queries.stats.folds import stratified_folds
from lexiscope.queries.stats.metrics import Flags, Floats, Indices


class Fitter:
    """Making it does the work that all draws share."""

    def __init__(
        self, method: Method, training: Training, train: Cohort, required: RequiredRate | None
    ) -> None:
        self._training, self._train, self._required = training, train, required
        self.fit: Callable[[Indices], Classifier]
        if isinstance(method.prepare, Joint):
            self.fit = partial(self._jointly, method.prepare.prepare(training))
        else:
            self.fit = partial(self._against_the_rest, method.prepare(training))

    def _against_the_rest(self, fit: Fit, rows: Indices) -> Classifier:
        functions, cutoffs, scales = [], [], []
        for target in self._training.task.targets:
            draw = Draw(rows, self._train.labels[rows] == target, target)
            functions.append(fit(draw))
            scores = functions[-1].score(self._training.images, rows)
            if self._required:
                cutoffs.append(self._required_cutoff(fit, draw, scores))
            else:
                cutoffs.append(choose_cutoff(scores, draw.positive))
            scales.append(_spread(scores))
        return Classifier(functions, np.array(cutoffs), np.array(scales))

    def _jointly(self, fit: JointFit, rows: Indices) -> Classifier:
        labels = self._train.labels[rows]
        functions, cutoffs = fit(rows, labels)
        unscaled = Classifier(functions, cutoffs, np.ones(len(functions)))
        scores = unscaled.scores(self._training.images, rows)

        def fit_two_classes(draw: Draw) -> DecisionFunction:
            return fit(draw.rows, np.where(draw.positive, 0, 1))[0][0]

        if self._required:
            draw = Draw(rows, labels == 0, 0)
            cutoffs = np.array([self._required_cutoff(fit_two_classes, draw, scores[0])])
        # One scale for all classes keeps the order of their scores.
        scale = np.mean([_spread(own) for own in scores])
        return Classifier(functions, cutoffs, np.full(len(functions), scale))

    def _required_cutoff(self, fit: Fit, draw: Draw, scores: Floats) -> float:
        def fit_and_score(fitted: Flags) -> Floats:
            function = fit(Draw(draw.rows[fitted], draw.positive[fitted], draw.target))
            return function.score(self._training.images, draw.rows)

        assert self._required
        folds = stratified_folds(self._train.cases[draw.rows], draw.positive)
        return self._required.cutoff(fit_and_score, scores, draw.rows, draw.positive, folds)


def _spread(scores: Floats) -> float:
    return float(scores.std()) if np.ptp(scores) else 1.0
