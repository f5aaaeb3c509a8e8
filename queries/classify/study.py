"""A study: one method, task and model, with the images that it is fitted and tested on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lexiscope.queries.classify.classifier import Classifier
from lexiscope.queries.classify.fitting import Fitter
from lexiscope.queries.classify.methods import Joint, Method, Training, find_method
from lexiscope.queries.classify.options import StudyOptions
from lexiscope.queries.classify.tasks import Task
from lexiscope.queries.data.cohorts import NO_IMAGES, Cohort
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.features import Features
from lexiscope.queries.data.joined_features import features_name
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.folds import stratified_folds
from lexiscope.queries.stats.metrics import Indices
from lexiscope.queries.stats.sampling import Shots, draws
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.names import split_name
from lexiscope.store.common.reporting import counted
from lexiscope.store.layers import whole_layer_parts
from lexiscope.store.models import LayerParts

HIGHEST_SCORE = "highest score"  # the cut-off rule of a method that fits all classes at once
_MAX_SHOTS = 1_000_000  # with replacement


@dataclass(frozen=True)
class Study:
    options: StudyOptions
    dataset: DatasetImages  # the one to fit on
    method_name: str
    task: Task
    train: Cohort
    test: Cohort
    test_split: str
    images_without_split: int

    def __post_init__(self) -> None:
        if self.options.positive is not None and not self.task.is_binary:
            raise UsageError(
                f"--positive needs two classes, not {listing(self.task.classes)}; leave it out, "
                "as each class is scored against the rest"
            )

    @property
    def model(self) -> str:
        return self.dataset.model.model

    @cached_property
    def method(self) -> Method:
        return find_method(self.method_name)

    @cached_property
    def train_features(self) -> Features:
        return self.features(self.train, self.task)

    @cached_property
    def test_features(self) -> Features:
        return self.features(self.test, self.task)

    def features(self, cohort: Cohort, task: Task) -> Features:
        snapshot, keys = self.dataset.snapshot, cohort.image_keys
        return Features(snapshot, self.model, keys, task.text_keys, self.layer_parts)

    @cached_property
    def layer_parts(self) -> LayerParts:
        """Those that the method uses. Only the training images decide it."""
        if not self.method.uses_layers or not len(self.train):
            return ()
        return whole_layer_parts(self.dataset.snapshot, self.model, self.train.image_keys)

    @property
    def phrases(self) -> int:
        default = max(self.method.phrases, self.method.phrases_per_class * len(self.task.classes))
        return default and (self.options.phrases or default)

    @property
    def has_zero_shot(self) -> bool:
        return self.method.zero_shot is not None and self.task.descriptors_have_classes

    @property
    def max_shots(self) -> int:
        if not len(self.train):
            return 0
        return _MAX_SHOTS if self.options.replace else min(self.train.class_sizes)

    def feasible_shots(
        self, defaults: Sequence[Shots], runs: int, note: Callable[[str], None]
    ) -> list[Shots]:
        """Those of the default shots that the training split and a required rate allow."""
        feasible = [n for n in defaults if (1 if n == "all" else n) <= self.max_shots]
        if too_many := [str(n) for n in defaults if n not in feasible]:
            note(
                f"Left out shots {listing(too_many)}: the smallest class has "
                f"{self.max_shots} training images"
            )
        unmet = {n: why for n in feasible if (why := self._rate_obstacle(n, runs))}
        if unmet:
            *_, last = unmet.values()
            if len(unmet) == len(feasible):
                raise LexiscopeError(last)
            note(f"Left out shots {listing(map(str, unmet))}: {last}")
        return [n for n in feasible if n not in unmet]

    def applicable_shots(self, shots: Sequence[Shots]) -> list[Shots]:
        return [count for count in shots if count != 0 or self.has_zero_shot]

    def check_shots(self, shots: Shots, runs: int) -> None:
        if shots == 0 and self.method.zero_shot is None:
            raise UsageError(f"{self.method_name} has no zero-shot form; give --shots 1 or more")
        if shots != "all" and shots > self.max_shots:
            sizes = zip(self.train.class_sizes, self.task.classes, strict=True)
            raise LexiscopeError(
                f"{shots:,} shots are too many: split {self.options.train_split!r} of "
                f"{self.options.dataset!r} has only these images: "
                f"{listing(f'{size:,} {name}' for size, name in sizes)}; "
                f"choose from 0 to {self.max_shots:,}, or all"
            )
        if obstacle := self._rate_obstacle(shots, runs):
            raise LexiscopeError(obstacle)
        if shots == 0 and not self.has_zero_shot:
            raise UsageError(f"set {self.task.name!r} has no classes; give --shots 1 or more")

    def _rate_obstacle(self, shots: Shots, runs: int) -> str | None:
        """Why these draws cannot set a cut-off for the required rate, if they cannot."""
        required = self.options.required_rate
        if required is None:
            return None
        needed, name = required.min_images, self.task.classes[required.label]
        size = int((self.train.labels == required.label).sum())
        if shots != "all" and shots < max(2, needed):  # one image cannot be held out and fitted
            return f"--{required} needs {max(2, needed):,} shots or more"
        if size < needed:
            return (
                f"--{required} needs {needed:,} shots or more, and split "
                f"{self.options.train_split!r} has only {counted(size, 'image')} of class {name!r}"
            )
        for rows in self.draws(shots, runs):
            labels = self.train.labels[rows]
            folds = stratified_folds(self.train.cases[rows], labels == 0)
            for label, name in enumerate(self.task.classes):
                if not np.ptp(folds[labels == label]):
                    return (
                        f"--{required} needs two or more groups or distinct images of each class, "
                        f"and a draw at {shots} shots has too few of {name!r}; give more --shots, "
                        "or add training images from other groups"
                    )
        return None

    def draws(self, shots: Shots, runs: int) -> Iterator[Indices]:
        options = self.options
        return draws(self.train.labels, shots, runs, options.seed, replace=options.replace)

    def fits(self, shots: Shots, runs: int) -> Iterator[Classifier]:
        """A classifier for each draw. Only training images are looked at."""
        targets = self.task.targets
        if shots == 0:
            assert self.method.zero_shot
            functions = [self.method.zero_shot(self.task, target) for target in targets]
            yield Classifier(functions, np.zeros(len(functions)), np.ones(len(functions)))
            return
        yield from map(self._fitter.fit, self.draws(shots, runs))

    def first_fit(self, shots: Shots) -> Classifier:
        """On the first of the draws that `evaluate` makes with the same seed."""
        self.check_shots(shots, runs=1)
        return next(self.fits(shots, runs=1))

    @cached_property
    def _fitter(self) -> Fitter:
        training = Training(self.task, self.train_features, self.phrases)
        return Fitter(self.method, training, self.train, self.options.required_rate)

    def _cutoff_rule(self, shots: Shots) -> str:
        usual = HIGHEST_SCORE if isinstance(self.method.prepare, Joint) else "nearest corner"
        return "zero" if shots == 0 else str(self.options.required_rate or usual)

    def heading(self, shots: Shots) -> Row:
        return {"set_name": self.task.name, "method": self.method_name, "shots": str(shots)}

    def provenance(self, shots: Shots, *, trains: bool = False) -> Row:
        """What a result was computed from. `trains`: it used the training split at zero shots."""
        options = self.options
        train = self.train if shots != 0 or trains else NO_IMAGES
        return self.task.provenance() | {
            "phrases": self.phrases or None,
            "train_images": sum(train.class_sizes),
            "background_images": len(train) if self.method.uses_unlabelled else 0,
            "test_images": len(self.test),
            "leaked_images": train.leaked,
            "failed_images": train.failed + self.test.failed,
            "unlabelled_images": train.unlabelled + self.test.unlabelled,
            "ignored_images": train.ignored + self.test.ignored,
            "unsplit_images": self.images_without_split,
            "dataset": options.dataset,
            "train_split": split_name(options.train_split),
            "test_dataset": options.test_dataset or options.dataset,
            "test_split": self.test_split,
            "cutoff_rule": self._cutoff_rule(shots),
            "replace": options.replace,
            "model": self.model,
            "features": features_name(self.layer_parts),
            "seed": options.seed,
            "snapshot": self.dataset.snapshot.number,
        }
