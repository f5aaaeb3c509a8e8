"""The similarity table, which grows by rectangles of images × texts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import SILENT, Reporter
from lexiscope.store.data_files import DataFile
from lexiscope.store.index import index_bytes_needed
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import SIMILARITIES
from lexiscope.store.transaction import ROW_GROUP_ROWS, Transaction
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Keys, Vectors, read_vectors

# These bound the vectors in memory, and a file to about 1 GB.
MAX_TILE_IMAGES = 65_536
MAX_TILE_TEXTS = 4_096
_PAIRS_PER_PRODUCT = 4_000_000
_BYTES_PER_PAIR = 4.5

# Takes blocks of text vectors, and the image vectors. Yields texts × images for each block.
Multiply = Callable[[Iterable[Vectors], Vectors], Iterator[Vectors]]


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
    """Join disjoint tiles into fewer tiles that hold the same pairs."""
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


def multiply_on_cpu(texts: Iterable[Vectors], images: Vectors) -> Iterator[Vectors]:
    return (some @ images.T for some in texts)


def missing_tiles(snapshot: Snapshot, model: str) -> list[Tile]:
    whole = Tile(range(IMAGE_AXIS.count(snapshot, model)), range(TEXT_AXIS.count(snapshot, model)))
    gaps = uncovered(whole, tiles_of(snapshot.files_of(SIMILARITIES, model)))
    if not gaps:
        return []
    # A tile whose vectors have all been dropped has lost its file, and is no gap.
    images, texts = (
        np.sort(snapshot.column(axis.table, "ordinal", model)) for axis in (IMAGE_AXIS, TEXT_AXIS)
    )
    return [gap for gap in gaps if _any_in(images, gap.images) and _any_in(texts, gap.texts)]


def extend_similarities(
    transaction: Transaction,
    model: str,
    reporter: Reporter = SILENT,
    multiply: Multiply = multiply_on_cpu,
) -> int:
    """Write every pair of the model's vectors that has no similarity yet; return how many.

    Called in the transaction that adds the vectors, it keeps each snapshot whole: no reader sees
    a descriptor that has been scored against only some of the embedded images.
    """
    gaps = missing_tiles(transaction.snapshot, model)
    pairs = 0
    with reporter.progress("Writing similarities", sum(gap.pairs for gap in gaps)) as advance:
        for gap in gaps:
            for images in _pieces(gap.images, MAX_TILE_IMAGES):
                image_part = read_vectors(transaction.snapshot, IMAGE_AXIS, model, images)
                for texts in _pieces(gap.texts, MAX_TILE_TEXTS):
                    text_part = read_vectors(transaction.snapshot, TEXT_AXIS, model, texts)
                    spans = {IMAGE_AXIS.name: images, TEXT_AXIS.name: texts}
                    if count := len(image_part[0]) * len(text_part[0]):
                        rows = _rows(*image_part, *text_part, multiply)
                        transaction.append(SIMILARITIES, rows, model, spans)
                    pairs += count
                    advance(len(images) * len(texts))
    return pairs


def bytes_needed(
    snapshot: Snapshot,
    model: str,
    new_images: int,
    new_texts: int,
    dimensions: int,
    layer_values: int = 0,
) -> tuple[int, int]:
    """How many similarities so many new vectors would add, and the bytes of all that is new."""
    images = IMAGE_AXIS.held(snapshot, model) + new_images
    texts = TEXT_AXIS.held(snapshot, model) + new_texts
    pairs = images * texts - sum(file.rows for file in snapshot.files_of(SIMILARITIES, model))
    vector_bytes = (new_images + new_texts) * dimensions * 4 + layer_values * 2
    index_bytes = index_bytes_needed(snapshot, model, images, dimensions)
    return pairs, int(pairs * _BYTES_PER_PAIR) + vector_bytes + index_bytes


def check_disk(
    transaction: Transaction,
    model: str,
    new_images: int,
    new_texts: int,
    dimensions: int,
    layer_values: int = 0,
) -> None:
    snapshot, free = transaction.snapshot, transaction.folder.free_bytes()
    pairs, needed = bytes_needed(snapshot, model, new_images, new_texts, dimensions, layer_values)
    if needed > free:
        what = "vectors, with layer features" if layer_values else "vectors"
        raise LexiscopeError(
            f"{model} needs about {needed / 1e6:,.0f} MB for {pairs:,} new similarities and their "
            f"{what}, and the disk of {snapshot.root} has {free / 1e6:,.0f} MB free"
        )


def read_similarities(
    snapshot: Snapshot, model: str, image_keys: Keys, text_keys: Keys
) -> Iterator[pa.Table]:
    wanted = {"image_key": image_keys, "text_key": text_keys}
    return groups_holding(snapshot, snapshot.files_of(SIMILARITIES, model), wanted)


def groups_holding(
    snapshot: Snapshot, files: Iterable[DataFile], wanted: dict[str, Keys]
) -> Iterator[pa.Table]:
    """The row groups that may hold pairs of these sorted keys, by column."""

    def may_hold(group: pq.RowGroupMetaData, column: str) -> bool:
        bounds = group.column(SIMILARITIES.schema.get_field_index(column)).statistics
        return _any_in(wanted[column], range(bounds.min, bounds.max + 1))

    for file in files:
        with snapshot.opened(file) as parquet:
            for index in range(parquet.num_row_groups):
                if all(may_hold(parquet.metadata.row_group(index), column) for column in wanted):
                    yield parquet.read_row_group(index)


def _rows(
    image_keys: Keys, images: Vectors, text_keys: Keys, texts: Vectors, multiply: Multiply
) -> Iterator[pa.Table]:
    """Long rows sorted by text, so that a filter on a descriptor skips most row groups."""
    texts_per_group = max(1, ROW_GROUP_ROWS // len(images))
    texts_per_product = texts_per_group * max(1, _PAIRS_PER_PRODUCT // ROW_GROUP_ROWS)
    firsts = range(0, len(texts), texts_per_product)
    products = multiply((texts[first : first + texts_per_product] for first in firsts), images)
    for first, product in zip(firsts, products, strict=True):
        for row in range(0, len(product), texts_per_group):
            group = product[row : row + texts_per_group]
            keys = text_keys[first + row : first + row + len(group)]
            columns = [np.repeat(keys, len(images)), np.tile(image_keys, len(keys)), group.ravel()]
            yield pa.table(columns, schema=SIMILARITIES.schema)


def _any_in(ascending: Keys, span: range) -> bool:
    first, last = np.searchsorted(ascending, [span.start, span.stop])
    return bool(first < last)


def _pieces(span: range, size: int) -> list[range]:
    return [span[start : start + size] for start in range(0, len(span), size)]
