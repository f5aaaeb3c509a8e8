"""The AUCs of a block of subsets, as a sparse matrix product and one sort."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lexiscope.queries.classify.methods import Draw
from lexiscope.queries.classify.methods.selection import select, signed_shares
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.tasks import Task
from lexiscope.queries.stats.metrics import Flags, Floats, Floats32, Indices
from lexiscope.queries.stats.sampling import Shots

# Scores, which lie within ±2, are ranked as integers in steps of 2⁻⁵⁰: just above fp64's rounding.
_FIXED_POINT = 2.0**50
_SCORES_PER_BATCH = 131_072  # they stay in a core's cache

_FixedPoint = NDArray[np.int64]


@dataclass(frozen=True)
class ScoredImages:
    scaled: Floats  # descriptors × images
    labels: Indices

    @classmethod
    def of(cls, similarities: Floats32, labels: Indices) -> "ScoredImages":
        return cls(np.multiply(similarities.T, _FIXED_POINT, order="C", dtype=np.float64), labels)

    def aucs(self, members: Indices, weights: Floats, target: int) -> Floats:
        """`members` and `weights` are subsets × size. Equal images get exactly equal scores."""
        positive = self.labels == target
        step = max(1, _SCORES_PER_BATCH // len(positive))
        aucs = np.empty(len(members))
        for first in range(0, len(members), step):
            part = slice(first, first + step)
            count, size = members[part].shape
            subsets = csr_array(
                (weights[part].ravel(), members[part].ravel(), np.arange(count + 1) * size),
                shape=(count, len(self.scaled)),
            )
            aucs[part] = row_aucs((subsets @ self.scaled).astype(np.int64), positive)
        return aucs


def row_aucs(scores: _FixedPoint, positive: Flags) -> Floats:
    """Each row's AUC, with ties counting half. It overwrites `scores`.

    The label is kept in the lowest bit, so a plain sort does the work of a much slower argsort.
    """
    scores <<= 1
    scores |= positive
    scores.sort(axis=1)
    ranks = np.arange(len(positive))
    rank_sums = ((scores & 1) @ ranks).astype(np.float64)
    # That ranked positives last among equals. Where it mattered, average with ranking them first.
    tied = np.flatnonzero(((scores[:, 1:] ^ scores[:, :-1]) == 1).any(axis=1))
    flipped = np.sort(scores[tied] ^ 1, axis=1)
    rank_sums[tied] = (rank_sums[tied] + (~flipped & 1) @ ranks) / 2
    positives, negatives = int(positive.sum()), int((~positive).sum())
    aucs: Floats = (rank_sums - positives * (positives - 1) / 2) / (positives * negatives)
    return aucs


@dataclass(frozen=True)
class _OneVsRest:
    """How one class is scored. A descriptor's strength is the same in every subset."""

    strengths: Floats
    descriptor_labels: Indices
    target: int


@dataclass(frozen=True)
class Scorer:
    task: Task
    one_vs_rest: list[_OneVsRest]
    train: ScoredImages | None
    test: ScoredImages

    def aucs(self, members: Indices, *splits: ScoredImages | None) -> list[Floats | None]:
        """For each split, each subset's AUC; with several classes, its mean over them."""
        totals = [np.zeros(len(members)) for _ in splits]
        for target, part in enumerate(self.one_vs_rest):
            strengths, labels = part.strengths[members], part.descriptor_labels[members]
            weights = signed_shares(strengths, labels, part.target)
            for total, images in zip(totals, splits, strict=True):
                if images:
                    total += images.aucs(members, weights, target) / len(self.one_vs_rest)
        return [total if images else None for total, images in zip(totals, splits, strict=True)]

    @property
    def strengths(self) -> Floats:
        strengths: Floats = np.max([part.strengths for part in self.one_vs_rest], axis=0)
        return strengths

    @property
    def descriptor_labels(self) -> Indices:
        """Each descriptor's class: its set's or, of two classes, the one that the draw gave it."""
        is_learnt = self.task.is_binary and not self.task.descriptors_have_classes
        return self.one_vs_rest[0].descriptor_labels if is_learnt else self.task.descriptor_labels


def scorers(study: Study, task: Task, shots: Shots, runs: int) -> Iterator[Scorer]:
    """One for each draw. At zero shots the training AUC is of the whole training split."""
    test = ScoredImages.of(study.features(study.test, task).similarities, study.test.labels)
    similarities, labels = study.features(study.train, task).similarities, study.train.labels
    classes = task.descriptor_labels
    if shots == 0:
        parts = [_OneVsRest(np.ones(task.size), classes, target) for target in task.targets]
        train = ScoredImages.of(similarities, labels) if len(labels) else None
        del similarities
        yield Scorer(task, parts, train, test)
        return
    for rows in study.draws(shots, runs):
        parts = []
        for target in task.targets:
            fitted = select(similarities, Draw(rows, labels[rows] == target, target), classes)
            assert fitted.relevance is not None
            parts.append(_OneVsRest(fitted.relevance.clip(0), np.where(fitted.for_class, 0, 1), 0))
        yield Scorer(task, parts, ScoredImages.of(similarities[rows], labels[rows]), test)
