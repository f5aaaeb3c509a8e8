import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope.queries.stats.metrics import icc

# Shrout and Fleiss, Psychological Bulletin 86(2), 1979, Table 2: six targets and four judges.
PUBLISHED = np.array(
    [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]], float
)


def test_the_published_example():
    assert [round(value, 2) for value in icc(PUBLISHED)] == [0.29, 0.71]


@given(st.integers(3, 30), st.integers(2, 8), st.integers(0, 999))
def test_it_is_the_textbook_analysis_of_variance(subjects, raters, seed):
    generator = np.random.default_rng(seed)
    ratings = sum(generator.normal(size=s) for s in [(subjects, raters), (subjects, 1), raters])
    of_subjects = raters * ((ratings.mean(axis=1) - ratings.mean()) ** 2).sum()
    of_raters = subjects * ((ratings.mean(axis=0) - ratings.mean()) ** 2).sum()
    residual = ((ratings - ratings.mean()) ** 2).sum() - of_subjects - of_raters
    bms, jms = of_subjects / (subjects - 1), of_raters / (raters - 1)
    ems = residual / (subjects - 1) / (raters - 1)
    assert icc(ratings) == pytest.approx(
        (
            (bms - ems) / (bms + (raters - 1) * ems + raters * (jms - ems) / subjects),
            (bms - ems) / (bms + (raters - 1) * ems),
        )
    )


def test_a_shifted_rater_is_consistent_but_disagrees():
    agreement, consistency = icc(PUBLISHED[:, :1] + [0, 5])
    assert consistency == pytest.approx(1)
    assert agreement < 0.2


def test_ratings_that_do_not_vary_have_none():
    assert icc(np.full((7, 3), 0.1)) == (None, None)
