"""The unit vectors that the methods compare: an image's own, or one that has its layer features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lexiscope.queries.concepts.study import ConceptStudy
from lexiscope.queries.data.joined_features import JoinedFeatures, Standardisation
from lexiscope.queries.stats.linear import unit_rows
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.layers import whole_layer_parts
from lexiscope.store.models import LayerParts
from lexiscope.store.vectors import Keys, Vectors

_COMPONENTS = 512  # on held-out training images, all of them were no better
_FITTED_ON = 4000


def study_layer_parts(study: ConceptStudy) -> LayerParts:
    try:
        return whole_layer_parts(study.images.snapshot, study.images.model.model, study.image_keys)
    except LexiscopeError as error:
        raise LexiscopeError(f"{error}, or give --no-layers") from error


@dataclass(frozen=True)
class ConceptFeatures:
    """With parts, the probe's features on their principal axes. With none, the stored vectors."""

    study: ConceptStudy
    parts: LayerParts

    @cached_property
    def train_and_test(self) -> list[Vectors]:
        """From one pass over the store."""
        return np.split(self._of(self.study.image_keys), [len(self.study.train)])

    def _of(self, keys: Keys) -> Vectors:
        if not self.parts:
            return self.study.images.vectors(keys)
        standardisation, axes = self._reduction
        points = np.empty((len(keys), len(axes)), np.float32)
        for positions, batch in self._joined(keys, standardisation).batches():
            points[positions] = unit_rows(batch @ axes.T)
        return points

    @cached_property
    def _reduction(self) -> tuple[Standardisation, Vectors]:
        """Fitted on evenly spaced training images."""
        from sklearn.utils.extmath import randomized_svd  # slow to import

        keys = self.study.train["image_key"].to_numpy()
        keys = keys[np.linspace(0, len(keys) - 1, min(len(keys), _FITTED_ON)).astype(np.intp)]
        standardisation = self._joined(keys, None).standardisation()
        points = self._joined(keys, standardisation).take(np.arange(len(keys)))
        count = min(_COMPONENTS, *points.shape)
        return standardisation, randomized_svd(points, count, random_state=0)[2]

    def _joined(self, keys: Keys, standardisation: Standardisation | None) -> JoinedFeatures:
        images = self.study.images
        return JoinedFeatures(
            images.snapshot, images.model.model, keys, self.parts, standardisation
        )
