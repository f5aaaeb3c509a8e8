"""A fitted classifier, in the form that is saved."""

from collections import defaultdict
from dataclasses import replace

import pyarrow as pa

from lexiscope.queries.classifier import Classifier
from lexiscope.queries.cohorts import DatasetImages
from lexiscope.queries.draws import Shots
from lexiscope.queries.select import descriptor_rows, fit_once, selection_table
from lexiscope.queries.study import Study
from lexiscope.queries.study_loading import load_studies
from lexiscope.queries.study_options import StudyOptions
from lexiscope.queries.training_record import record_training
from lexiscope.store import VERSION
from lexiscope.store.classifier_file import SavedClassifier, SavedDescriptor, SavedRule
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.names import split_name
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot


def select_to_save(
    snapshot: Snapshot, options: StudyOptions, shots: Shots, reporter: Reporter
) -> tuple[pa.Table, SavedClassifier]:
    """What `select` returns, and the classifier."""
    study, *others = load_studies(
        snapshot, options, train=shots != 0, test=False, reporter=reporter
    )
    if others:
        raise UsageError(
            f"--save takes one classifier, and --set matches {len(others) + 1:,} sets; "
            "name one, or give --pool"
        )
    fitted = fit_once(study, shots)
    return selection_table(study, fitted, shots), _saved_form(study, fitted, shots)


def _saved_form(study: Study, fitted: Classifier, shots: Shots) -> SavedClassifier:
    task = study.task
    dataset = DatasetImages(study.snapshot, study.model.model, study.options.dataset)
    typical = _typical_similarities(study, dataset)
    rules = []
    for target, rule in enumerate(fitted.rules):
        weights: dict[str, float] = defaultdict(float)  # a text may stand in two classes
        for row in descriptor_rows(task, rule, target):
            weights[row["descriptor"]] += row["weight"]
        in_vector = rule.direction if study.method.descriptors == "none" else None
        rules.append(
            SavedRule(
                scored_class=task.classes[target],
                cutoff=float(fitted.cutoffs[target]),
                scale=float(fitted.scales[target]),
                descriptors=[
                    SavedDescriptor(descriptor=t, weight=weight, typical_similarity=typical[t])
                    for t, weight in weights.items()
                    if weight
                ],
                vector=None if in_vector is None else in_vector.tolist(),
            )
        )
    record = study.heading(shots) | study.provenance(shots) | {"lexiscope": VERSION}
    elsewhere = ("method", "model", "classes", "positive", "negative", "test_images")
    return SavedClassifier(
        method=study.method_name,
        classes=task.classes,
        rules=rules,
        model=study.model,
        cropped_to_masks=dataset.framing.is_cropped,
        padded=dataset.framing.is_padded,
        training_images=record_training(
            dataset, split_name(study.options.train_split), study.train
        ),
        fitted_on={name: value for name, value in record.items() if name not in elsewhere},
    )


def _typical_similarities(study: Study, dataset: DatasetImages) -> dict[str, float]:
    """Means over the training images or, at zero shots, the dataset's. They only explain."""
    images = study.train_features
    if not len(study.train):
        images = replace(images, image_keys=dataset.embedded().image_keys)
    means = images.text_vectors @ images.vectors.sum(axis=0) / max(1, len(images.image_keys))
    return dict(zip(study.task.descriptors, means.tolist(), strict=True))
