"""A two-class study: one dataset, descriptor set and model, checked and read from the store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lexiscope.queries.cohorts import NO_IMAGES, Cohort, DatasetImages
from lexiscope.queries.cutoff import check_requirement, choose_cutoff
from lexiscope.queries.descriptor_sets import TwoClassSet, two_class_sets
from lexiscope.queries.draws import MOST_SHOTS, Shots, check_seed, draws
from lexiscope.queries.methods import selection
from lexiscope.queries.metrics import Floats
from lexiscope.store.errors import LexiscopeError, UsageError, listing, unknown
from lexiscope.store.names import split_name
from lexiscope.store.snapshot import Snapshot

METHODS = ("selection",)


@dataclass(frozen=True)
class StudyOptions:
    dataset: str
    set_pattern: str
    model: str | None = None
    positive: str | None = None
    pool: bool = False
    train_split: str = "train"
    test_split: str = "test"
    ignore_labels: Sequence[str] | None = None
    seed: int = 0
    replace: bool = False
    sensitivity: float | None = None
    specificity: float | None = None

    def __post_init__(self) -> None:
        check_seed(self.seed)
        check_requirement(self.sensitivity, self.specificity)

    @property
    def cutoff_rule(self) -> str:
        if self.sensitivity:
            return f"sensitivity {self.sensitivity:g}"
        return f"specificity {self.specificity:g}" if self.specificity else "nearest corner"


@dataclass(frozen=True)
class Study:
    options: StudyOptions
    model: str
    snapshot_number: int
    classes: TwoClassSet
    images_without_split: int
    train: Cohort
    test: Cohort
    train_similarities: Floats
    test_similarities: Floats

    @property
    def most_shots(self) -> int:
        if self.options.replace and len(self.train):
            return MOST_SHOTS
        return int(min(self.train.positive.sum(), (~self.train.positive).sum()))

    def possible(self, shots: Sequence[Shots]) -> list[Shots]:
        return [count for count in shots if (1 if count == "all" else count) <= self.most_shots]

    def check_shots(self, shots: Shots) -> None:
        if shots != "all" and shots > self.most_shots:
            positives = int(self.train.positive.sum())
            raise LexiscopeError(
                f"{shots:,} shots are too many: split {self.options.train_split!r} of "
                f"{self.options.dataset!r} has {positives:,} {self.classes.positive} and "
                f"{len(self.train) - positives:,} {self.classes.negative} images to draw from; "
                f"choose from 0 to {self.most_shots:,}, or all"
            )

    def fits(self, shots: Shots, runs: int) -> Iterator[tuple[selection.Selection, float]]:
        """A classifier and its cut-off for each draw. Only training images are looked at."""
        if shots == 0:
            yield selection.zero_shot(self.classes.for_positive), 0.0
            return
        options = self.options
        for drawn in draws(self.train.positive, shots, runs, options.seed, replace=options.replace):
            similarities, positive = self.train_similarities[drawn], self.train.positive[drawn]
            fitted = selection.fit(similarities, positive, self.classes.for_positive)
            scores = fitted.score(similarities)
            yield fitted, choose_cutoff(scores, positive, options.sensitivity, options.specificity)

    def provenance(self, shots: Shots) -> dict[str, Any]:
        """The columns that say what a result was computed from."""
        train = NO_IMAGES if shots == 0 else self.train
        return {
            "positive": self.classes.positive,
            "negative": self.classes.negative,
            "train_images": len(train),
            "test_images": len(self.test),
            "leaked_images": train.leaked,
            "failed_images": train.failed + self.test.failed,
            "unlabelled_images": train.unlabelled + self.test.unlabelled,
            "ignored_images": train.ignored + self.test.ignored,
            "unsplit_images": self.images_without_split,
            "dataset": self.options.dataset,
            "train_split": split_name(self.options.train_split),
            "test_split": split_name(self.options.test_split),
            "cutoff_rule": "zero" if shots == 0 else self.options.cutoff_rule,
            "replace": self.options.replace,
            "model": self.model,
            "seed": self.options.seed,
            "snapshot": self.snapshot_number,
        }


def check_methods(methods: str | Sequence[str]) -> None:
    for method in methods.split(",") if isinstance(methods, str) else methods:
        if method.strip() not in METHODS:
            raise UsageError(f"unknown method {method!r}; choose from: {listing(METHODS)}")


def load_studies(
    snapshot: Snapshot, options: StudyOptions, *, train: bool | None, test: bool
) -> Iterator[Study]:
    """One study for each set. `train=None` takes the training split only if there is one."""
    images = DatasetImages(snapshot, options.model, options.dataset, options.ignore_labels)
    model = images.model.model
    sets = two_class_sets(snapshot, model, options.set_pattern, options.positive, pool=options.pool)
    train_split, test_split = split_name(options.train_split), split_name(options.test_split)
    if train is None:
        train = train_split in images.splits
    if train and train_split == test_split:
        raise UsageError(
            f"--train-split and --test-split are both {test_split!r}; nothing may be fitted "
            f"on test images; the splits: {listing(images.splits)}"
        )
    if test_split != StudyOptions.test_split and test_split not in images.splits:
        # Even where it is not scored, a mistyped name would switch the leak check off.
        raise unknown("split", test_split, images.splits)
    for classes in sets:
        tested = images.cohort([test_split], classes) if test else NO_IMAGES
        trained = (
            images.cohort([train_split], classes, apart_from=test_split) if train else NO_IMAGES
        )
        keys = np.concatenate([trained.image_keys, tested.image_keys])
        matrix = images.similarities(keys, classes.text_keys)
        parts = matrix[: len(trained)], matrix[len(trained) :]
        yield Study(
            options, model, snapshot.number, classes, images.without_split, trained, tested, *parts
        )
