"""Rectangles of image ordinals × text ordinals: the record of which similarities exist."""

from collections.abc import Iterable
from dataclasses import dataclass

from lexiscope.store.snapshot import DataFile


@dataclass(frozen=True)
class Tile:
    images: range
    texts: range

    @property
    def pairs(self) -> int:
        return len(self.images) * len(self.texts)

    @property
    def corners(self) -> list[int]:
        return [self.images.start, self.images.stop, self.texts.start, self.texts.stop]

    def without(self, other: "Tile") -> list["Tile"]:
        images, texts = _overlap(self.images, other.images), _overlap(self.texts, other.texts)
        if not images or not texts:
            return [self]
        around = [
            Tile(range(self.images.start, images.start), self.texts),
            Tile(range(images.stop, self.images.stop), self.texts),
            Tile(images, range(self.texts.start, texts.start)),
            Tile(images, range(texts.stop, self.texts.stop)),
        ]
        return [tile for tile in around if tile.pairs]


def tiles_of(files: Iterable[DataFile]) -> list[Tile]:
    """A file of similarities is one tile, or if it was merged perhaps several."""
    return [
        Tile(range(*corners[:2]), range(*corners[2:]))
        for file in files
        for corners in file.tiles or [[*file.spans["image"], *file.spans["text"]]]
    ]


def uncovered(whole: Tile, covered: Iterable[Tile]) -> list[Tile]:
    """Disjoint tiles that hold exactly the pairs of `whole` that `covered` lacks."""
    missing = [whole] if whole.pairs else []
    for tile in sorted(covered, key=lambda tile: -tile.pairs):  # large first leaves few pieces
        missing = [rest for gap in missing for rest in gap.without(tile)]
    return missing


def joined(tiles: list[Tile]) -> list[Tile]:
    """The same pairs of disjoint tiles, in fewer."""
    whole = hull(tiles)
    if whole.pairs == sum(tile.pairs for tile in tiles):
        return [whole]
    kept: list[Tile] = []
    for tile in tiles:
        while beside := [t for t in kept if hull([t, tile]).pairs == t.pairs + tile.pairs]:
            kept.remove(beside[0])
            tile = hull([beside[0], tile])
        kept.append(tile)
    return kept


def hull(tiles: list[Tile]) -> Tile:
    return Tile(span_of(tile.images for tile in tiles), span_of(tile.texts for tile in tiles))


def span_of(ranges: Iterable[range]) -> range:
    starts, stops = zip(*((one.start, one.stop) for one in ranges), strict=True)
    return range(min(starts), max(stops))


def _overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))
