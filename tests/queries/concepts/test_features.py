import numpy as np
import pytest

from lexiscope.queries.concepts import features
from lexiscope.queries.concepts.options import ConceptOptions
from lexiscope.queries.concepts.study import load_study
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.store.common.reporting import SILENT
from lexiscope.store.folder import StoreFolder
from support.encoder import PARTS, unit
from support.layers import layers_of


def test_they_are_the_principal_components_of_the_training_images_alone(annotated, monkeypatch):
    monkeypatch.setattr(features, "_COMPONENTS", 20)
    images = DatasetImages(StoreFolder(annotated.path).latest(), None, "figures")
    study = load_study(images, ConceptOptions("figures"), SILENT, samples_test=True)
    keys = study.image_keys
    layers = layers_of(images.snapshot, images.model.model, keys)
    scaled = []
    for part in (images.vectors(keys), *np.split(layers, len(PARTS), axis=1)):
        variances = part[:48].var(0)
        part = (part - part[:48].mean(0)) / np.sqrt(variances + 0.01 * variances.mean())
        scaled.append(part / np.sqrt(part[:48].var(0).sum()))
    points = unit(np.hstack(scaled))
    expected = unit(points @ np.linalg.svd(points[:48])[2][:20].T)

    found = features.ConceptFeatures(study, features.study_layer_parts(study))
    both = np.vstack(found.train_and_test)
    assert both @ both.T == pytest.approx(expected @ expected.T, abs=1e-3)
