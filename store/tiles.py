"""The similarity table, which grows by rectangles of images × texts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lexiscope.store.reporting import SILENT, Reporter
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import SIMILARITIES
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Keys, Vectors, read_vectors
from lexiscope.store.writer import ROW_GROUP_ROWS, Transaction

# These bound the vectors in memory, and a file to about 1 GB.
MOST_TILE_IMAGES = 65_536
MOST_TILE_TEXTS = 4_096
_PAIRS_PER_PRODUCT = 4_000_000


@dataclass(frozen=True)
class Tile:
    """Ranges of one model's vector ordinals."""

    images: range
    texts: range

    @property
    def pairs(self) -> int:
        return len(self.images) * len(self.texts)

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


def uncovered(whole: Tile, covered: Iterable[Tile]) -> list[Tile]:
    """Disjoint tiles that hold exactly the pairs of `whole` that `covered` lacks."""
    missing = [whole] if whole.pairs else []
    for tile in covered:
        missing = [rest for gap in missing for rest in gap.without(tile)]
    return missing


def missing_tiles(snapshot: Snapshot, model: str) -> list[Tile]:
    whole = Tile(range(IMAGE_AXIS.count(snapshot, model)), range(TEXT_AXIS.count(snapshot, model)))
    files = snapshot.files_of(SIMILARITIES, model)
    return uncovered(whole, (Tile(f.span(IMAGE_AXIS.name), f.span(TEXT_AXIS.name)) for f in files))


def extend_similarities(transaction: Transaction, model: str, reporter: Reporter = SILENT) -> int:
    """Write every pair of the model's vectors that has no similarity yet; return how many.

    Called in the transaction that adds the vectors, it keeps each snapshot whole: no reader sees
    a descriptor that has been scored against only some of the embedded images.
    """
    gaps = missing_tiles(transaction.snapshot, model)
    pairs = sum(gap.pairs for gap in gaps)
    with reporter.progress("Writing similarities", pairs) as advance:
        for gap in gaps:
            for images in _pieces(gap.images, MOST_TILE_IMAGES):
                image_side = read_vectors(transaction.snapshot, IMAGE_AXIS, model, images)
                for texts in _pieces(gap.texts, MOST_TILE_TEXTS):
                    text_side = read_vectors(transaction.snapshot, TEXT_AXIS, model, texts)
                    spans = {IMAGE_AXIS.name: images, TEXT_AXIS.name: texts}
                    transaction.append(SIMILARITIES, _rows(*image_side, *text_side), model, spans)
                    advance(len(images) * len(texts))
    return pairs


def read_similarities(
    snapshot: Snapshot, model: str, image_keys: Keys, text_keys: Keys
) -> Iterator[pa.Table]:
    """The row groups that may hold pairs of these sorted keys.

    Not through DuckDB, which ignores checksums: one flipped bit there can move an AUC by 0.07.
    """
    wanted = {"image_key": image_keys, "text_key": text_keys}

    def may_hold(group: pq.RowGroupMetaData, column: str) -> bool:
        bounds = group.column(SIMILARITIES.schema.get_field_index(column)).statistics
        first, last = np.searchsorted(wanted[column], [bounds.min, bounds.max + 1])
        return bool(first < last)

    for file in snapshot.files_of(SIMILARITIES, model):
        with snapshot.opened(file) as parquet:
            for index in range(parquet.num_row_groups):
                if all(may_hold(parquet.metadata.row_group(index), column) for column in wanted):
                    yield parquet.read_row_group(index)


def _rows(image_keys: Keys, images: Vectors, text_keys: Keys, texts: Vectors) -> Iterator[pa.Table]:
    """Long rows sorted by text, so that a filter on a descriptor skips most row groups."""
    texts_per_group = max(1, ROW_GROUP_ROWS // len(images))
    texts_per_product = texts_per_group * max(1, _PAIRS_PER_PRODUCT // ROW_GROUP_ROWS)
    for first in range(0, len(texts), texts_per_product):
        product = texts[first : first + texts_per_product] @ images.T
        for row in range(0, len(product), texts_per_group):
            group = product[row : row + texts_per_group]
            keys = text_keys[first + row : first + row + len(group)]
            columns = [np.repeat(keys, len(images)), np.tile(image_keys, len(keys)), group.ravel()]
            yield pa.table(columns, schema=SIMILARITIES.schema)


def _overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _pieces(span: range, size: int) -> list[range]:
    return [span[start : start + size] for start in range(0, len(span), size)]
