"""What a classifier can know of some images. Each part is read when it is first used."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lexiscope.queries.metrics import Floats
from lexiscope.queries.similarity_matrix import similarity_matrix
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Keys, vectors_of


@dataclass(frozen=True)
class Features:
    snapshot: Snapshot
    model: str
    image_keys: Keys
    text_keys: Keys

    @cached_property
    def similarities(self) -> Floats:
        """Images × descriptors."""
        return similarity_matrix(self.snapshot, self.model, self.image_keys, self.text_keys)

    @cached_property
    def vectors(self) -> Floats:
        return vectors_of(self.snapshot, IMAGE_AXIS, self.model, self.image_keys).astype(np.float64)

    @cached_property
    def text_vectors(self) -> Floats:
        return vectors_of(self.snapshot, TEXT_AXIS, self.model, self.text_keys).astype(np.float64)
