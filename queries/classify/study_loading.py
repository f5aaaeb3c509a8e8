"""From a study's options to its sets and images, with every check that can be made early."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from lexiscope.queries.classify.methods import find_method
from lexiscope.queries.classify.options import EVERY_SPLIT, SplitOptions, StudyOptions
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.tasks import (
    Task,
    classed_task,
    classes_of_sets,
    classless_task,
    labels_as_classes,
)
from lexiscope.queries.data.cohorts import NO_IMAGES, Cohort, Identities, distinct
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import (
    common_positive,
    embedded_sets,
    matching_sets,
    union,
)
from lexiscope.queries.data.image_vectors import holding
from lexiscope.queries.data.joined_features import note_missing_layers
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing, unknown
from lexiscope.store.common.names import fold, split_name
from lexiscope.store.common.reporting import SILENT, Reporter
from lexiscope.store.descriptor_sets import DescriptorSet, StoredSet
from lexiscope.store.snapshot import Snapshot

_PATIENT_HASH = re.compile("[0-9a-f]{6}-[0-9a-f]{20}")


class Datasets(NamedTuple):
    """The dataset to fit on and the one to test on, which is usually the same."""

    train: DatasetImages
    test: DatasetImages

    def lack_default_training_split(self, options: SplitOptions) -> bool:
        """Zero-shot work can then still be done. A split that the user named must exist."""
        default = SplitOptions.train_split
        return options.train_split == default and default not in self.train.splits


def open_datasets(snapshot: Snapshot, options: StudyOptions) -> Datasets:
    images = tested = DatasetImages(snapshot, options.model, options.dataset)
    if options.test_dataset is not None and options.is_transfer:
        tested = DatasetImages(snapshot, options.model, options.test_dataset)
    if options.target is not None:
        for dataset in {images, tested}:
            dataset.label_by(options.target)
    images.ignore(options.ignore_labels, also=tested)
    return Datasets(images, tested)


def load_studies(
    datasets: Datasets,
    options: StudyOptions,
    *,
    train: bool,
    test: bool,
    folds: int = 0,
    folded_splits: Sequence[str] = (),
    reporter: Reporter = SILENT,
) -> Iterator[Study]:
    """One for each method and set. `train` and `test` say which of the splits are needed."""
    images, tested = datasets
    for dataset in dict.fromkeys([images, tested] if train else [tested]):
        dataset.check_copies_are_known(reporter)
    if folds:
        train_splits = test_splits = list(folded_splits)
        held_out = None
        if not folded_splits and len(images.splits) > 1:
            reporter.note(f"The folds mix the splits {listing(images.splits)}; see --split")
    else:
        train_splits, test_splits = [split_name(options.train_split)], _test_splits(tested, options)
        held_out = _held_out(datasets, test_splits, options, reporter) if train else None

    @cache
    def training(classes: tuple[str, ...], unlabelled: bool) -> Cohort:
        cohort = images.cohort(train_splits, classes, apart_from=held_out, unlabelled=unlabelled)
        return cohort.with_cases_of(images.rows()) if folds else cohort

    @cache
    def testing(classes: tuple[str, ...]) -> Cohort:
        return training(classes, False) if folds else tested.cohort(test_splits, classes)

    classes = cache(partial(_classes_for_phrases, images, train_splits, options, reporter))
    plan = [(m, task) for m in options.methods for task in _tasks(images, options, m, classes)]
    if train and any(find_method(name).uses_layers for name in options.methods):
        note_missing_layers(images.snapshot, images.model.model, reporter)
    held = None
    for name, task in plan:
        if not task.is_binary and (options.sensitivity or options.specificity):
            raise UsageError(
                f"--sensitivity and --specificity need two classes, not {listing(task.classes)}"
            )
        test_cohort = testing(tuple(task.classes)) if test else NO_IMAGES
        unlabelled = find_method(name).uses_unlabelled
        train_cohort = training(tuple(task.classes), unlabelled) if train else NO_IMAGES
        keys = np.append(train_cohort.image_keys, test_cohort.image_keys)
        held = holding(images.snapshot, images.model.model, keys, held)
        yield Study(
            options=options,
            dataset=images,
            tested=tested,
            method_name=name,
            task=task,
            train=train_cohort,
            test=test_cohort,
            train_split=splits_name(train_splits),
            training_name="the training part of a fold"
            if folds
            else f"split {options.train_split!r} of {images.name!r}",
            test_split=splits_name(test_splits),
            vectors=held,
            folds=folds,
            images_without_split=sum(
                one.without_split for one in {images, tested} if test_splits or one is not tested
            ),
        )


def splits_name(splits: Sequence[str]) -> str:
    return ",".join(splits) or EVERY_SPLIT


def _held_out(
    datasets: Datasets, test_splits: list[str], options: StudyOptions, reporter: Reporter
) -> Identities:
    """What no training image may be related to."""
    images, tested = datasets
    if options.tests_on_training_split:
        raise UsageError(
            f"--train-split and --test-split both include {split_name(options.train_split)!r}, and "
            "nothing may be fitted on test images; choose two different splits from: "
            f"{listing(images.splits)}"
        )
    if images.framing != tested.framing:
        reporter.note(
            f"The classifier is fitted on {images.framing}, and {tested.name!r} has mostly "
            f"{tested.framing}, so expect poor results"
        )
    if options.separate_groups:
        return tested.identities(test_splits)._replace(groups=[])
    if images is not tested:
        _check_one_patient_key(images, tested)
    return tested.identities(test_splits)


def _check_one_patient_key(images: DatasetImages, tested: DatasetImages) -> None:
    """A store of format 2 made a second key when it had lost its first."""
    ours, theirs = (_patient_keys(dataset) for dataset in (images, tested))
    if ours and theirs and ours != theirs:
        raise LexiscopeError(
            f"the DICOM patients of {images.name!r} and {tested.name!r} were hashed with different "
            "keys, so a patient in both would not be noticed; add the older source again as a new "
            "dataset, or give --separate-groups if they share no patient"
        )


def _patient_keys(images: DatasetImages) -> set[str]:
    groups = distinct(images.rows()["group_id"])
    return {group[:6] for group in groups if _PATIENT_HASH.fullmatch(group)}


def _test_splits(tested: DatasetImages, options: StudyOptions) -> list[str]:
    """An empty list means every image."""
    name = split_name(options.test_split)
    is_default = name == StudyOptions.test_split
    if name == EVERY_SPLIT or (is_default and options.is_transfer and not tested.splits):
        return []
    if name not in tested.splits and (options.is_transfer or not is_default):
        # Even where it is not scored, a mistyped name would switch the leak check off.
        raise unknown("split", name, tested.splits)
    return [name]


def _classes_for_phrases(
    images: DatasetImages, splits: list[str], options: StudyOptions, reporter: Reporter
) -> list[str]:
    """The classes of a task whose descriptors have none, or that uses no descriptors."""
    labels = images.class_names(splits)
    named = [one for name in options.set for one in matching_sets(images.snapshot, name)]
    if classes := classes_of_sets(named, labels, options.positive):
        return classes
    classes = labels_as_classes(labels, options.positive)
    if len(classes) == 2 and options.positive is None:
        if options.sensitivity or options.specificity:
            raise UsageError(f"a required rate needs --positive; choose from: {listing(classes)}")
        reporter.note(f"No set names the positive class, so it is {classes[0]}; see --positive")
    return classes


def _tasks(
    images: DatasetImages, options: StudyOptions, method_name: str, classes: Callable[[], list[str]]
) -> Iterator[Task]:
    use = find_method(method_name).descriptors
    patterns = list(dict.fromkeys(options.set))
    if not patterns and use != "none":
        raise UsageError(f"{method_name} needs descriptors; name them with --set")
    if not patterns:
        yield classless_task(None, {}, classes())
    for sets, name in _sets_by_task(images, options, patterns, use):
        pooled = union(name, sets) if len(sets) > 1 or use == "pool" else sets[0]
        if use == "set" and pooled.classes:
            positive = options.positive
            if positive is None and len(pooled.classes) == 2:
                positive = common_positive(name, sets)
            yield classed_task(DescriptorSet(name, pooled.members), positive)
        elif use == "none":
            yield classless_task(name, {}, classes())
        else:
            firsts = {fold(member.descriptor): member for member in reversed(pooled.members)}
            spelt_once = (firsts[fold(member.descriptor)] for member in pooled.members)
            yield classless_task(name, {text: key for _, text, key in spelt_once}, classes())


def _sets_by_task(
    images: DatasetImages, options: StudyOptions, patterns: Sequence[str], use: str
) -> list[tuple[list[StoredSet], str]]:
    """The sets that make up each task, and its name."""
    snapshot, model = images.snapshot, images.model.model
    matches = [
        embedded_sets(snapshot, model, p, with_classes=use != "pool", reads_text=use != "none")
        for p in patterns
    ]
    if options.pool and patterns:
        sets = [one for matched in matches for one in matched]
        classless = [one.name for one in sets if not one.classes]
        if use == "set" and 0 < len(classless) < len(sets):
            raise LexiscopeError(
                f"{listing(classless)} cannot be pooled with sets that have classes; name only "
                "sets of one kind, or use a method that picks phrases, such as sparse"
            )
        return [(sets, " + ".join(patterns))]
    if use == "pool":
        return list(zip(matches, patterns, strict=True))
    distinct = {one.name: one for matched in matches for one in matched}
    return [([one], name) for name, one in distinct.items()]
