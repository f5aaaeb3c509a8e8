"""The test for drift, on vectors whose truth is known."""

import numpy as np
import pytest

from lexiscope.queries.stats.drift import Reference, Sample, find_drift, shifts
from lexiscope.queries.stats.linear import unit_rows


def drawn(count, seed, spread=1.0, towards=0):
    noise = np.random.default_rng(seed).normal(size=(count, 16))
    return Sample(unit_rows(spread * noise + 12 * np.eye(16)[towards]), np.arange(count))


def joined(*parts):
    vectors = np.vstack([part.vectors for part in parts])
    return Sample(vectors, np.arange(len(vectors)))


KNOWN = [Reference(*drawn(600, 0))]


@pytest.mark.parametrize("size", [1, 3, 30, 300])
def test_usual_nights_raise_few_alarms_and_strange_ones_do(size):
    assert sum(find_drift(drawn(size, seed), KNOWN).is_found for seed in range(1, 41)) <= 1
    assert find_drift(drawn(size, 1, towards=1), KNOWN).is_found


def test_a_few_strange_images_are_found_among_many():
    drift = find_drift(joined(drawn(100, 1), drawn(6, 2, towards=1)), KNOWN)
    assert drift.is_found
    assert drift.unfamiliar[100:].all()
    assert drift.unfamiliar_cases <= 8


def test_a_large_night_needs_more_than_a_trivial_difference():
    assert not find_drift(drawn(5000, 1, spread=1.05), KNOWN).is_found
    assert find_drift(drawn(100, 1, spread=1.4), KNOWN).is_found


def test_a_night_of_one_rare_class_is_no_drift():
    rare = drawn(40, 1, spread=2, towards=1)
    whole, night = Reference(*joined(drawn(600, 0), rare)), drawn(50, 2, spread=2, towards=1)
    assert find_drift(night, [whole]).is_found
    assert not find_drift(night, [whole, *KNOWN, Reference(*rare)]).is_found


def test_the_slices_of_a_patient_count_once():
    usual = drawn(200, 1).vectors
    odd = usual[np.argsort(KNOWN[0].familiarity(usual))[10]]
    slices = Sample(np.tile(odd, (100, 1)), np.zeros(100, int))
    assert not find_drift(slices, KNOWN).is_found
    assert find_drift(joined(slices), KNOWN).is_found
    thrice = Reference(*(np.repeat(part, 3, axis=0) for part in drawn(600, 0)))
    assert not find_drift(drawn(300, 1), [thrice]).is_found


def test_too_few_cases_give_no_answer():
    assert find_drift(drawn(1, 1, towards=1), [Reference(*drawn(20, 0))]) is None


def test_a_shift_is_in_standard_deviations():
    moved = shifts(np.array([[4.0, 9]]), np.array([[-1.0, 1], [3, 1]]), np.eye(2))
    assert moved.tolist() == [1.5, 0]
