from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, balanced_accuracy_score, recall_score, roc_auc_score

from lexiscope.queries.stats.cutoffs import choose_cutoff
from lexiscope.queries.stats.figures import Measure, Outcomes
from support.figures import figures_of

# Few distinct scores, so that ties are common.
class_scores = st.lists(st.integers(-4, 4), min_size=1, max_size=12)


def arrays(positives, negatives):
    scores = np.array(positives + negatives, float)
    return scores, np.arange(len(scores)) < len(positives)


def measured(scores, positive, cutoff):
    said = Outcomes(scores[None], np.where(scores > cutoff, 0, 1))
    figures = figures_of(Measure(2), said, np.where(positive, 0, 1))
    return {name: value for (name, _), (value,) in figures.items()}


def rates(positives, negatives, cutoff):
    sensitivity = Fraction(sum(score > cutoff for score in positives), len(positives))
    return sensitivity, Fraction(sum(score <= cutoff for score in negatives), len(negatives))


@given(class_scores, class_scores, st.integers(-4, 4))
def test_metrics_agree_with_scikit_learn(positives, negatives, cutoff):
    scores, positive = arrays(positives, negatives)
    assert measured(scores, positive, cutoff) == pytest.approx(
        {
            "accuracy": accuracy_score(positive, scores > cutoff),
            "balanced_accuracy": balanced_accuracy_score(positive, scores > cutoff),
            "auc": roc_auc_score(positive, scores),
            "sensitivity": recall_score(positive, scores > cutoff),
            "specificity": recall_score(~positive, scores <= cutoff),
        }
    )


@given(class_scores, class_scores)
def test_the_cutoff_is_the_lowest_midpoint_nearest_the_corner(positives, negatives):
    distinct = sorted({*positives, *negatives})
    candidates = [(low + high) / 2 for low, high in pairwise(distinct)] or distinct

    def distance(cutoff):
        return sum((1 - rate) ** 2 for rate in rates(positives, negatives, cutoff))

    assert choose_cutoff(*arrays(positives, negatives)) == min(candidates, key=distance)


def test_large_classes_do_not_overflow():
    generator = np.random.default_rng(0)
    scores, positive = arrays(*(generator.normal(mean, 1, 200_000).tolist() for mean in (2, 0)))
    assert choose_cutoff(scores, positive) == pytest.approx(1, abs=0.1)


def test_neighbouring_floats_are_still_separated():
    low = np.nextafter(1.0, 2)
    scores, positive = arrays([np.nextafter(low, 2)], [low])
    assert measured(scores, positive, choose_cutoff(scores, positive))["accuracy"] == 1
