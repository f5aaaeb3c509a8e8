"""A study: one method, task and model, with the images that it is fitted and tested on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from lexiscope.queries.classify.classifier import Classifier
from lexiscope.queries.classify.fitting import Fitter
from lexiscope.queries.classify.methods import Joint, Method, Training, find_method
from lexiscope.queries.classify.options import StudyOptions
from lexiscope.queries.classify.tasks import Task
from lexiscope.queries.data.cohorts import NO_IMAGES, Cohort
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.features import Features
from lexiscope.queries.data.image_vectors import HeldVectors
from lexiscope.queries.data.joined_features import JoinedModels, features_name, joined_models
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.folds import confined_classes, stratified_folds
from lexiscope.queries.stats.metrics import Indices
from lexiscope.queries.stats.sampling import Shots, Stream, draws, generator_for
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.reporting import counted
from lexiscope.store.layers import whole_layer_parts
from lexiscope.store.models import LayerParts

HIGHEST_SCORE = "highest score"  # the cut-off rule of a method that fits all classes at once
_ROWS_PER_PASS = 8000  # of the draws that share one reading of the store
_MAX_SHOTS = 1_000_000  # with replacement


@dataclass(frozen=True)
class Study:
    options: StudyOptions
    dataset: DatasetImages  # the one to fit on
    tested: DatasetImages
    method_name: str
    task: Task
    train: Cohort
    test: Cohort
    train_split: str
    training_name: str  # for messages, such as "split 'train'"
    test_split: str
    images_without_split: int
    vectors: HeldVectors  # of both cohorts, which other studies may share
    folds: int = 0  # with these, `train` and `test` both have all the labelled images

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

    def parts(self) -> Iterator["Study"]:
        """One for each fold, or else this study alone."""
        if not self.folds:
            yield self
        for fold in range(self.folds):
            is_tested = self._fold_of_case == fold
            train = self.train.take(~is_tested[self.train.cases])
            test = self.test.take(is_tested[self.test.cases])
            yield replace(self, train=train, test=test, folds=0)

    @cached_property
    def _fold_of_case(self) -> Indices:
        """A case with no label is in no fold."""
        order = generator_for(self.options.seed, Stream.FOLDS).random(len(self.test)).argsort()
        cases, labels = self.test.cases[order], self.test.labels[order]
        folds = stratified_folds(cases, labels, self.folds)
        for label, name in enumerate(self.task.classes):
            if len(np.unique(folds[labels == label])) < self.folds:
                count = counted(len(np.unique(cases[labels == label])), "independent case")
                raise LexiscopeError(
                    f"{self.folds} folds are too many, as each needs every class, and {name!r} has "
                    f"{count} (groups or images); give fewer --folds"
                )
        fold_of_case = np.full(self.train.cases.max() + 1, -1)
        fold_of_case[cases] = folds
        return fold_of_case

    @cached_property
    def train_features(self) -> Features:
        return self.features(self.train, self.task)

    @cached_property
    def test_features(self) -> Features:
        return self.features(self.test, self.task)

    def features(self, cohort: Cohort, task: Task) -> Features:
        snapshot, keys = self.dataset.snapshot, cohort.image_keys
        return Features(
            snapshot,
            self.model,
            keys,
            task.text_keys,
            self.layer_parts,
            self.joined_models,
            self.vectors,
        )

    @cached_property
    def layer_parts(self) -> LayerParts:
        """Those that the method uses. Only the training images decide it."""
        if not self.method.uses_layers or not len(self.train):
            return ()
        return whole_layer_parts(self.dataset.snapshot, self.model, self.train.image_keys)

    @cached_property
    def joined_models(self) -> JoinedModels:
        names = self.options.join if self.method.uses_layers else ()
        return joined_models(self.dataset.snapshot, self.model, names, self.train.image_keys)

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
        return _MAX_SHOTS if self.options.replace else min(self._class_sizes)

    @property
    def _class_sizes(self) -> list[int]:
        """Of the training images. With folds, the least that any fold has."""
        sizes: list[int] = np.min(
            [part.train.class_sizes for part in self.parts()], axis=0
        ).tolist()
        return sizes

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
            sizes = zip(self._class_sizes, self.task.classes, strict=True)
            raise LexiscopeError(
                f"{shots:,} shots are too many: {self.training_name} has only these images: "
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
        if self.folds:
            return next(filter(None, (p._rate_obstacle(shots, runs) for p in self.parts())), None)
        needed, name = required.min_images, self.task.classes[required.label]
        size = int((self.train.labels == required.label).sum())
        if shots != "all" and shots < max(2, needed):  # one image cannot be held out and fitted
            return f"--{required} needs {max(2, needed):,} shots or more"
        if size < needed:
            return (
                f"--{required} needs {needed:,} shots or more, and {self.training_name} "
                f"has only {counted(size, 'image')} of class {name!r}"
            )
        for rows in self.draws(shots, runs):
            labels = self.train.labels[rows]
            folds = stratified_folds(self.train.cases[rows], labels == 0)
            if confined := confined_classes(folds, labels):
                return (
                    f"--{required} needs two or more groups or distinct images of each class, and "
                    f"a draw at {shots} shots has too few of {self.task.classes[confined[0]]!r}; "
                    "give more --shots, or add training images from other groups"
                )
        return None

    def draws(self, shots: Shots, runs: int) -> Iterator[Indices]:
        options = self.options
        return draws(self.train.labels, shots, runs, options.seed, replace=options.replace)

    def fits(self, shots: Shots, runs: int, calibrated_runs: int = 0) -> Iterator[Classifier]:
        """A classifier for each draw. Only training images are looked at."""
        targets = self.task.targets
        if shots == 0:
            assert self.method.zero_shot
            functions = [self.method.zero_shot(self.task, target) for target in targets]
            yield Classifier(functions, np.zeros(len(functions)), np.ones(len(functions)))
            return
        fitter, numbered = self._fitter, enumerate(self.draws(shots, runs))
        for first in numbered:
            some = [first, *islice(numbered, _ROWS_PER_PASS // len(first[1]))]
            self.train_features.expect(np.concatenate([rows for _, rows in some]))
            for run, rows in some:
                yield fitter.fit(rows, calibrated=run < calibrated_runs)

    def first_fit(self, shots: Shots, *, calibrated: bool = False) -> Classifier:
        """On the first of the draws that `evaluate` makes with the same seed."""
        self.check_shots(shots, runs=1)
        return next(self.fits(shots, runs=1, calibrated_runs=int(calibrated)))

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
        apart = NO_IMAGES if self.folds and train is self.train else self.test  # else counted twice
        return self.task.provenance() | {
            "target": options.target,
            "phrases": self.phrases or None,
            "train_images": sum(train.class_sizes),
            "background_images": len(train) if self.method.uses_unlabelled else 0,
            "test_images": len(self.test),
            "leaked_images": train.leaked,
            "failed_images": train.failed + apart.failed,
            "unlabelled_images": train.unlabelled + apart.unlabelled,
            "ignored_images": train.ignored + apart.ignored,
            "unsplit_images": self.images_without_split,
            "dataset": options.dataset,
            "train_split": self.train_split,
            "test_dataset": self.tested.name,
            "test_split": self.test_split,
            "folds": self.folds or None,
            "cutoff_rule": self._cutoff_rule(shots),
            "replace": options.replace,
            "model": self.model,
            "features": features_name(self.layer_parts, self.joined_models),
            "seed": options.seed,
            "snapshot": self.dataset.snapshot.number,
        }
