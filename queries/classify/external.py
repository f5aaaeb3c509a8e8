"""External validation: a saved classifier's figures on images that it was not fitted on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lexiscope.queries.classify.frozen import NO_CALIBRATION, Frozen
from lexiscope.queries.classify.options import EVERY_SPLIT, FigureOptions, ValidationOptions
from lexiscope.queries.classify.study_loading import splits_name
from lexiscope.queries.classify.tasks import classless_task
from lexiscope.queries.classify.testing import Testing, Trial, Watcher
from lexiscope.queries.data.cohorts import Cohort
from lexiscope.queries.data.joined_features import features_name
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.names import split_name
from lexiscope.store.common.reporting import Reporter, counted

_AS_FITTED = (
    "phrases",
    "train_images",
    "background_images",
    "train_split",
    "cutoff_rule",
    "replace",
)


def external_trials(
    frozen: Frozen,
    options: ValidationOptions,
    wanted: FigureOptions,
    reporter: Reporter,
    watch: Watcher | None = None,
) -> Iterator[Trial]:
    saved, images, fitted_on = frozen.saved, frozen.images, frozen.saved.fitted_on
    if (target := options.target or saved.target) is not None:
        images.label_by(target)
    images.ignore(options.ignore_labels)
    named = [*options.splits, *map(split_name, filter(None, [options.test_split]))]
    splits = [] if EVERY_SPLIT in named else list(dict.fromkeys(named))
    test, unchecked = _unseen(frozen, splits, options.separate_groups, reporter)
    testing = Testing(
        images, [test], saved.classes, options, options.seed, options.unit, wanted, watch
    )
    testing.note_limits(reporter.note)
    if not frozen.classifier.calibration:
        reporter.note(f"Left out brier and calibration_error, as {NO_CALIBRATION}")
    scores = np.empty((len(saved.rules), len(test)))
    for some, block in frozen.blocks(test.image_keys, reporter):
        scores[:, some] = frozen.classifier.scores(block)
    heading = {
        "set_name": fitted_on.get("set_name"),
        "method": saved.method,
        "shots": fitted_on.get("shots"),
    }
    provenance = {
        **classless_task(None, {}, saved.classes).provenance(),
        **{name: fitted_on.get(name) for name in _AS_FITTED},
        **images.provenance(),
        "dataset": fitted_on.get("dataset"),
        "classifier": frozen.file,
        "target": target,
        "leaked_images": test.leaked,
        "unchecked_images": unchecked,
        "failed_images": test.failed,
        "unlabelled_images": test.unlabelled,
        "ignored_images": test.ignored,
        "unsplit_images": images.without_split if splits else 0,
        "test_dataset": images.name,
        "test_split": splits_name(splits),
        "folds": None,
        "features": features_name(frozen.layer_parts, frozen.joined_models),
        "seed": options.seed,
    }
    return testing.trials(1, [[(frozen.classifier, scores)]], heading, provenance)


def _unseen(
    frozen: Frozen, splits: list[str], separate_groups: bool, reporter: Reporter
) -> tuple[Cohort, int]:
    """The test images, and of how many it is not known whether they are related to training."""
    images = frozen.images
    labelled = images.cohort(splits, frozen.saved.classes, every_class=False)
    is_separate = separate_groups and images.name != frozen.saved.fitted_on.get("dataset")
    in_training = frozen.training.related(labelled.rows, reporter, separate_groups=is_separate)
    test = labelled.take(~np.asarray(in_training.fill_null(False)))
    if not len(labelled):
        raise LexiscopeError(f"{images.name!r} has no labelled image to test on; use `predict`")
    if not len(test):
        raise LexiscopeError(
            f"the classifier was fitted on all these images of {images.name!r}, their patients or "
            "their copies; name another split or dataset, or give --separate-groups if two "
            "datasets only number their patients alike"
        )
    if unchecked := in_training.null_count:
        reporter.note(
            "The store lacks training images of the classifier, so their patients and copies could "
            f"not be looked for among {counted(unchecked, 'image')}"
        )
    return replace(test, leaked=len(labelled) - len(test)), unchecked
