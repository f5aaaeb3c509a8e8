"""Images whose label the out-of-fold probe confidently contradicts."""

import numpy as np
import pyarrow as pa

from lexiscope.queries.auditing.classes import Labelled
from lexiscope.queries.auditing.copies import OF_IMAGE
from lexiscope.queries.auditing.evidence import case_weights
from lexiscope.queries.auditing.out_of_fold import STEPS, Probe
from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.store.common.reporting import Reporter

_ROUNDS = 2  # the second has other folds, and does not learn from the suspects of the first
_LEAST_ODDS = 10  # of the predicted class against the label
_RANDOM_LABELS = (0.001, 0.5)  # the least and the most that their share may be
_LEAST_GAIN = 10  # in log-likelihood over guessing; a probe with less has learnt nothing
_SCORES_PER_BLOCK = 50_000  # they stay in the processor's cache


def suspect_labels(labelled: Labelled, probe: Probe, reporter: Reporter) -> pa.Table:
    """The worst first. A concept that is not listed may still be there, so none is suspect."""
    if labelled.are_concepts:
        return pa.table({})
    labels, everyone = labelled.labels(), np.arange(len(labelled.rows))
    weights, total = case_weights(labelled.cases), np.zeros(labelled.members.shape)
    is_suspect = np.zeros(len(labels), np.bool_)
    with reporter.progress("Checking labels", 1 + _ROUNDS * STEPS) as advance:
        points = probe.points(everyone)
        advance(1)
        for _ in range(_ROUNDS):
            scores = probe.scores(points, labels, labelled.cases, advance, untrusted=is_suspect)
            _standardise(scores)
            total += scores
            scores[:] = total
            _standardise(scores)
            is_suspect = _is_confident(scores, labels, weights)
    margins = scores[everyone, labels] - scores.max(axis=1)
    suspects = np.flatnonzero(is_suspect)
    suspects = suspects[np.argsort(margins[suspects], kind="stable")]
    predicted = pa.array(labelled.names).take(scores[suspects].argmax(axis=1))
    return (
        labelled.rows.select(OF_IMAGE)
        .take(suspects)
        .append_column("finding", pa.repeat("suspect_label", len(suspects)))
        .append_column("margin", [margins[suspects]])
        .append_column("prediction", predicted)
    )


def _standardise(scores: Floats) -> None:
    scores -= scores.mean(axis=1, keepdims=True)
    scores /= np.sqrt(np.vdot(scores, scores) / scores.size) or 1


def _is_confident(scores: Floats, labels: Indices, weights: Floats) -> Flags:
    """Both at the classes' true shares and at equal ones, so that size alone accuses no class."""
    shares = np.bincount(labels, weights) / weights.sum()
    slope, intercepts = _calibration(scores, labels, weights, shares)
    everyone, predicted = np.arange(len(labels)), scores.argmax(axis=1)
    log_odds = slope * (scores[everyone, predicted] - scores[everyone, labels])
    log_odds += intercepts[predicted] - intercepts[labels]
    log_odds += np.log(shares[predicted] / shares[labels]).clip(max=0)
    return np.asarray(log_odds >= np.log(_LEAST_ODDS))


def _calibration(
    scores: Floats, labels: Indices, weights: Floats, shares: Floats
) -> tuple[float, Floats]:
    """A slope, and an intercept for each class, that give logits for classes of equal size.

    The model lets a share of the labels be random. Otherwise the more labels were wrong, the less
    sure it would be of any, and the fewer it would list.
    """
    from scipy.optimize import minimize
    from scipy.special import softmax

    step = max(1, _SCORES_PER_BLOCK // len(shares))

    def of_block(parameters: Floats, first: int) -> Floats:
        """The loss, and then its gradient."""
        slope, random, intercepts = *parameters[:2], parameters[2:]
        label, weight = labels[first : first + step], weights[first : first + step]
        # As classes × images, since numpy is slow to sum short rows.
        block, own = scores[first : first + step].T.copy(), (label, np.arange(len(label)))
        chances = softmax(slope * block + (intercepts + np.log(shares))[:, None], axis=0)
        right = chances[own]
        likelihoods = (1 - random) * right + random * shares[label]
        chances[own] -= 1
        by_logit = chances * (weight * (1 - random) * right / likelihoods)
        by_random = weight @ ((right - shares[label]) / likelihoods)
        total = -weight @ np.log(likelihoods)
        return np.append([total, np.vdot(by_logit, block), by_random], by_logit.sum(axis=1))

    def loss(parameters: Floats) -> tuple[float, Floats]:
        sums = np.sum([of_block(parameters, at) for at in range(0, len(labels), step)], axis=0)
        # The penalty keeps the intercepts finite where the scores separate the classes.
        intercepts = parameters[2:]
        return sums[0] + intercepts @ intercepts / 2, sums[1:] + np.r_[0, 0, intercepts]

    start = np.r_[1, 0.05, np.zeros(len(shares))]
    bounds = [(0, None), _RANDOM_LABELS, *[(None, None)] * len(shares)]
    fitted = minimize(loss, start, jac=True, bounds=bounds)
    if -weights @ np.log(shares[labels]) - fitted.fun < _LEAST_GAIN:
        return 0, np.zeros(len(shares))
    return fitted.x[0], fitted.x[2:]
