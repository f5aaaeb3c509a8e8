"""Patients with several images each, as imported vectors whose truth is known."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn import metrics

DIMENSIONS = 12


def patients(count, classes=2, *, seed=0, prefix="p", separation=1.5, random_labels=False):
    """Columns for `import_vectors`. A patient's images share a label, a centre and an offset."""
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(count), random.integers(1, 4, count))
    turns = random.integers(0, classes + 1, count) if random_labels else np.arange(count)
    labels = (turns % (classes + 1) % classes)[patient]
    vectors = random.normal(size=(count, DIMENSIONS))[patient]
    vectors += random.normal(size=vectors.shape) / 2 + separation * np.eye(DIMENSIONS)[labels] + 1
    return {
        "id": [f"{prefix}{at:04d}" for at in range(len(patient))],
        "label": [f"class {label}" for label in labels],
        "group": [f"{prefix}{one}" for one in patient],
        "split": np.where(patient < count / 2, "train", "test").tolist(),
        "centre": random.choice(["north", "south", ""], count)[patient].tolist(),
        "age": random.integers(20, 80, count)[patient].tolist(),
        "vector": vectors.tolist(),
    }


def import_patients(store, name, columns):
    path = store.path.parent / f"{name}-{columns['id'][0]}.parquet"
    pq.write_table(pa.table(columns), path)
    store.import_vectors(name, path, model="external:simulated")


def plain_figures(labels, scores, predicted, chances, weights=None):
    """By scikit-learn. Labels are numbers, with 0 positive. `weights` move the prevalence."""
    confidences, right = chances.max(axis=0), chances.argmax(axis=0) == labels
    moved = np.ones(len(labels)) if weights is None else weights
    bins = np.array_split(confidences.argsort(), 5)
    average = {"average": "macro", "zero_division": np.nan, "sample_weight": weights}
    each = [(labels == label, predicted == label, own) for label, own in enumerate(scores)]
    figures = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "auc": np.mean([metrics.roc_auc_score(truth, own) for truth, _, own in each]),
        "average_precision": np.mean(
            [metrics.average_precision_score(truth, own) for truth, _, own in each]
        ),
        "ppv": metrics.precision_score(labels, predicted, labels=range(len(scores)), **average),
        "npv": np.mean(
            [
                metrics.precision_score(truth, said, labels=[False], **average)
                for truth, said, _ in each
            ]
        ),
        "brier": metrics.brier_score_loss(labels, chances.T, sample_weight=weights),
        "calibration_error": sum(abs((confidences - right)[b] @ moved[b]) for b in bins)
        / moved.sum(),
    }
    if len(chances) == 2:
        figures["sensitivity"], figures["specificity"] = metrics.recall_score(
            labels, predicted, average=None
        )
    return figures
