"""A saved classifier's decisions, with the descriptors that drove each."""

import numpy as np
import pyarrow as pa

from lexiscope.queries.classifier import Classifier, Rule
from lexiscope.queries.features import Features
from lexiscope.queries.metrics import Floats, Indices
from lexiscope.store.classifier_file import SavedClassifier, SavedRule


def decisions(images: Features, saved: SavedClassifier, explain: int) -> dict[str, pa.Array]:
    places = {text: place for place, text in enumerate(saved.texts)}
    rules = [
        Rule(
            columns=np.array([places[part.descriptor] for part in rule.descriptors], np.intp),
            weights=np.array([part.weight for part in rule.descriptors]),
            direction=None if rule.vector is None else np.array(rule.vector),
        )
        for rule in saved.rules
    ]
    cutoffs, scales = np.array([(rule.cutoff, rule.scale) for rule in saved.rules]).T
    classifier = Classifier(rules, cutoffs, scales)
    scores = classifier.scores(images)
    predicted = classifier.decide(scores)
    everyone = np.arange(len(predicted))
    deciding = predicted if len(rules) > 1 else np.zeros_like(predicted)

    groups = [np.flatnonzero(deciding == place) for place in range(len(rules))]
    explained = [
        _explain(images, rows, rule, own, np.where(predicted[rows] == place, 1, -1), explain)
        for place, (rows, rule, own) in enumerate(zip(groups, rules, saved.rules, strict=True))
    ]
    in_order = np.argsort(np.concatenate(groups))
    explanation, others = (pa.concat_arrays(p).take(in_order) for p in zip(*explained, strict=True))
    classes, margins = pa.array(saved.classes), classifier.margins(scores)
    return {
        "prediction": classes.take(predicted),
        "scored_class": classes.take(deciding),
        "score": pa.array(scores[deciding, everyone]),
        "cutoff": pa.array(cutoffs[deciding]),
        "margins": pa.MapArray.from_arrays(
            _offsets(len(everyone), len(rules)),
            classes.take(np.tile(np.arange(len(rules)), len(everyone))),
            margins.T.ravel(),
        ),
        "explanation": explanation,
        "other_contribution": others,
    }


def _explain(
    images: Features, rows: Indices, rule: Rule, saved: SavedRule, towards: Indices, most: int
) -> tuple[pa.Array, pa.Array]:
    """The descriptors that push hardest towards each decision, and what the rest contribute."""
    contributions = images.similarities[np.ix_(rows, rule.columns)] * rule.weights
    pushes = contributions - _borderline_contributions(saved)
    order = np.argsort(-pushes * towards[:, None], axis=1, kind="stable")
    listed = order[:, :most]
    texts = pa.array([part.descriptor for part in saved.descriptors], pa.string())
    entries = pa.StructArray.from_arrays(
        [
            texts.take(listed.ravel()),
            rule.weights[listed].ravel(),
            np.take_along_axis(contributions, listed, axis=1).ravel(),
            np.take_along_axis(pushes, listed, axis=1).ravel(),
        ],
        ["descriptor", "weight", "contribution", "push"],
    )
    others = np.take_along_axis(contributions, order[:, most:], axis=1).sum(axis=1)
    return (
        pa.ListArray.from_arrays(_offsets(*listed.shape), entries),
        pa.array(others, mask=np.full(len(rows), saved.vector is not None)),
    )


def _borderline_contributions(rule: SavedRule) -> Floats:
    """Those of a typical image whose similarities are all moved alike, until it is at the cut-off.

    Similarities differ little between images, so raw contributions rank alike for every image.
    """
    weights = np.array([part.weight for part in rule.descriptors])
    typical = weights * [part.typical_similarity for part in rule.descriptors]
    shares = np.abs(weights) / (np.abs(weights).sum() or 1)
    borderline: Floats = typical + shares * (rule.cutoff - typical.sum())
    return borderline


def _offsets(lists: int, length: int) -> pa.Array:
    return pa.array(np.arange(lists + 1) * length, pa.int32())
