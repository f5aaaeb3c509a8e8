"""The images that match a descriptor best and worst."""

from dataclasses import dataclass

import numpy as np

from lexiscope.queries.data.cohorts import DatasetImages
from lexiscope.queries.stats.metrics import Floats, Indices


@dataclass(frozen=True)
class Match:
    image_id: str
    label: str | None
    similarity: float


@dataclass(frozen=True)
class Extremes:
    best: list[Match]
    worst: list[Match]  # the very worst first


def extremes(images: DatasetImages, text_keys: list[int], count: int) -> list[Extremes]:
    """For each descriptor, among all the dataset's images. Copies of a picture show once."""
    embedded = images.embedded()
    firsts = np.sort(np.unique(embedded.image_keys, return_index=True)[1])
    rows = embedded.rows.take(firsts)
    matrix = images.similarities(embedded.image_keys[firsts], np.array(text_keys, np.int32))
    count = min(count, len(rows) // 2)

    def matches(places: Indices, similarities: Floats) -> list[Match]:
        return [
            Match(row["image_id"], row["label"], float(similarities[place]))
            for place, row in zip(places, rows.take(places).to_pylist(), strict=True)
        ]

    found = []
    for similarities in matrix.T:
        order = np.argsort(-similarities, kind="stable")
        found.append(
            Extremes(
                matches(order[:count], similarities), matches(order[::-1][:count], similarities)
            )
        )
    return found
