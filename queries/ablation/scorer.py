"""Selection on one draw, ready to be restricted to any subset of the descriptors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lexiscope.queries.ablation.scoring import ScoredImages
from lexiscope.queries.draws import Shots
from lexiscope.queries.methods.selection import select, signed_shares
from lexiscope.queries.metrics import NO_CLASS, Floats, Indices
from lexiscope.queries.study import Study
from lexiscope.queries.tasks import Task


@dataclass(frozen=True)
class _Contest:
    """One class against the rest. A descriptor's strength owes nothing to the other descriptors."""

    strengths: Floats
    sides: Indices
    own_side: int


@dataclass(frozen=True)
class Scorer:
    task: Task
    contests: list[_Contest]
    train: ScoredImages | None
    test: ScoredImages

    def aucs(self, members: Indices, *splits: ScoredImages | None) -> list[Floats | None]:
        """For each split, each subset's AUC; with several classes, its mean over them."""
        totals = [np.zeros(len(members)) for _ in splits]
        for target, contest in enumerate(self.contests):
            strengths, sides = contest.strengths[members], contest.sides[members]
            weights = signed_shares(strengths, sides, contest.own_side)
            for total, images in zip(totals, splits, strict=True):
                if images:
                    total += images.aucs(members, weights, target) / len(self.contests)
        return [total if images else None for total, images in zip(totals, splits, strict=True)]

    @property
    def strengths(self) -> Floats:
        strengths: Floats = np.max([contest.strengths for contest in self.contests], axis=0)
        return strengths

    @property
    def sides(self) -> Indices:
        """Each descriptor's class: its set's or, of two classes, the one that the draw gave it."""
        is_learnt = self.task.is_binary and (self.task.sides == NO_CLASS).all()
        return self.contests[0].sides if is_learnt else self.task.sides


def scorers(study: Study, task: Task, shots: Shots, runs: int) -> Iterator[Scorer]:
    """One for each draw. At zero shots the training AUC is of the whole training split."""
    test = ScoredImages.of(study.features(study.test, task).similarities, study.test.labels)
    similarities, labels = study.features(study.train, task).similarities, study.train.labels
    if shots == 0:
        contests = [_Contest(np.ones(len(task.sides)), task.sides, t) for t in task.targets]
        train = ScoredImages.of(similarities, labels) if len(labels) else None
        del similarities
        yield Scorer(task, contests, train, test)
        return
    for rows in study.draws(shots, runs):
        contests = []
        for target in task.targets:
            rule = select(similarities[rows], labels[rows] == target, task.sides, target)
            assert rule.relevance is not None
            contests.append(_Contest(rule.relevance.clip(0), np.where(rule.for_class, 0, 1), 0))
        yield Scorer(task, contests, ScoredImages.of(similarities[rows], labels[rows]), test)
