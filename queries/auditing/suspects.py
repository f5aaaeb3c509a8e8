"""Images whose label the out-of-fold probe confidently contradicts."""

import numpy as np

from lexiscope.queries.auditing.classes import Labelled
from lexiscope.queries.auditing.evidence import case_weights
from lexiscope.queries.auditing.out_of_fold import STEPS, Probe
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.store.common.reporting import Reporter

_ROUNDS = 2  # the second has other folds, and does not learn from the suspects of the first
_LEAST_ODDS = 10  # of the predicted class against the label
_RANDOM_LABELS = (0.001, 0.5)  # the least and the most that their share may be
_LEAST_GAIN = 10  # in log-likelihood over guessing; a probe with less has learnt nothing


def suspect_labels(labelled: Labelled, probe: Probe, reporter: Reporter) -> list[Row]:
    """The worst first. A concept that is not listed may still be there, so none is suspect."""
    if labelled.are_concepts:
        return []
    labels, everyone = labelled.labels(), np.arange(len(labelled.rows))
    weights, total = case_weights(labelled.cases), np.zeros(labelled.members.shape)
    is_suspect = np.zeros(len(labels), np.bool_)
    with reporter.progress("Checking labels", _ROUNDS * STEPS) as advance:
        for _ in range(_ROUNDS):
            found = probe.scores(everyone, labels, labelled.cases, advance, untrusted=is_suspect)
            total += _standardised(found)
            scores = _standardised(total)
            is_suspect = _is_confident(scores, labels, weights)
    margins = scores[everyone, labels] - scores.max(axis=1)
    suspects = np.flatnonzero(is_suspect)
    suspects = suspects[np.argsort(margins[suspects], kind="stable")]
    rows = labelled.rows.select(["image_id", "label", "split", "group_as_written"]).take(suspects)
    return [
        row
        | {"finding": "suspect_label", "margin": margins[at]}
        | {"prediction": labelled.names[scores[at].argmax()]}
        for row, at in zip(rows.to_pylist(), suspects, strict=True)
    ]


def _standardised(scores: Floats) -> Floats:
    centred = scores - scores.mean(axis=1, keepdims=True)
    return np.asarray(centred / (centred.std() or 1))


def _is_confident(scores: Floats, labels: Indices, weights: Floats) -> Flags:
    """Both at the classes' true shares and at equal ones, so that size alone accuses no class."""
    shares = np.bincount(labels, weights) / weights.sum()
    logits = _calibrated(scores, labels, weights, shares)
    everyone, predicted = np.arange(len(labels)), scores.argmax(axis=1)
    log_odds = logits[everyone, predicted] - logits[everyone, labels]
    log_odds += np.log(shares[predicted] / shares[labels]).clip(max=0)
    return np.asarray(log_odds >= np.log(_LEAST_ODDS))


def _calibrated(scores: Floats, labels: Indices, weights: Floats, shares: Floats) -> Floats:
    """Logits for classes of equal size, from a temperature and an intercept for each class.

    The model lets a share of the labels be random. Otherwise the more labels were wrong, the less
    sure it would be of any, and the fewer it would list.
    """
    from scipy.optimize import minimize
    from scipy.special import softmax

    own = np.arange(len(labels)), labels

    def loss(parameters: Floats) -> tuple[float, Floats]:
        slope, random, intercepts = *parameters[:2], parameters[2:]
        chances = softmax(slope * scores + intercepts + np.log(shares), axis=1)
        right = chances[own]
        likelihoods = (1 - random) * right + random * shares[labels]
        chances[own] -= 1
        by_logit = chances * (weights * (1 - random) * right / likelihoods)[:, None]
        by_random = weights @ ((right - shares[labels]) / likelihoods)
        gradient = np.r_[np.vdot(by_logit, scores), by_random, by_logit.sum(axis=0) + intercepts]
        # The penalty keeps the intercepts finite where the scores separate the classes.
        return intercepts @ intercepts / 2 - weights @ np.log(likelihoods), gradient

    start = np.r_[1, 0.05, np.zeros(len(shares))]
    bounds = [(0, None), _RANDOM_LABELS, *[(None, None)] * len(shares)]
    fitted = minimize(loss, start, jac=True, bounds=bounds)
    if -weights @ np.log(shares[labels]) - fitted.fun < _LEAST_GAIN:
        return np.zeros_like(scores)
    return np.asarray(fitted.x[0] * scores + fitted.x[2:])
