"""A model's vectors and similarities, by id and text, for programs that know nothing of stores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lexiscope.queries.data.cohorts import DatasetImages
from lexiscope.queries.data.descriptor_sets import embedded_sets
from lexiscope.queries.data.features import similarity_matrix
from lexiscope.queries.data.metadata_keys import further_spellings
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.data_files import damage_message, damage_to
from lexiscope.store.macros import MACRO_DEFINITIONS
from lexiscope.store.models import ModelIdentity
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import EXPORT_MARKS, IMAGES, SETS
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Axis, Keys, Vectors, vectors_of
from lexiscope.store.views import view_statements

_IMAGE_COLUMNS = ["dataset", "image_id", "path", "label", "split", "group_id", *EXPORT_MARKS]
_VECTORS_PER_BATCH = 32_768
_PAIRS_PER_BATCH = 8_000_000


@dataclass(frozen=True)
class Side:
    """Images or descriptors, in the order of every file that is exported."""

    axis: Axis
    rows: pa.Table
    keys: Keys


def image_side(
    snapshot: Snapshot, model: ModelIdentity, datasets: Sequence[str], reporter: Reporter
) -> Side:
    columns = [*_IMAGE_COLUMNS, "image_key"]
    parts = [IMAGES.schema.empty_table().select(columns)]
    for name in dict.fromkeys(datasets or snapshot.partitions(IMAGES)):
        embedded = DatasetImages(snapshot, model.model, name).embedded()
        if embedded.failed:
            reporter.note(f"Not exported: {counted(embedded.failed, 'failed image')} of {name!r}")
        ids = embedded.rows["image_id"].combine_chunks()
        parts.append(snapshot.read(IMAGES, name, columns).filter(pc.field("image_id").isin(ids)))
    rows = pa.concat_tables(parts)
    return Side(IMAGE_AXIS, rows.select(_IMAGE_COLUMNS), rows["image_key"].to_numpy())


def text_side(snapshot: Snapshot, model: ModelIdentity, patterns: Sequence[str]) -> Side:
    keys: dict[str, int] = {}
    for pattern in patterns or (["*"] if snapshot.files_of(SETS) else []):
        for one in embedded_sets(snapshot, model.model, pattern):
            keys |= one.keys_by_text
    rows = pa.table({"descriptor": pa.array(list(keys), pa.string())})
    return Side(TEXT_AXIS, rows, np.array(list(keys.values()), np.int32))


class Exporter:
    """Reads through the snapshot, which checks checksums, and holds one block at a time."""

    def __init__(self, snapshot: Snapshot, model: ModelIdentity, reporter: Reporter) -> None:
        self._snapshot = snapshot
        self._model = model
        self._reporter = reporter

    def vectors_as_parquet(self, side: Side, stream: IO[bytes]) -> None:
        kind = pa.list_(pa.float32(), self._model.dimensions)
        schema = side.rows.schema.append(pa.field("vector", kind))
        with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
            for start, block in self._vectors(side):
                lists = pa.FixedSizeListArray.from_arrays(block.ravel(), type=kind)
                writer.write_table(
                    side.rows.slice(start, len(block)).append_column("vector", lists)
                )

    def vectors_as_npy(self, side: Side, stream: IO[bytes]) -> None:
        shape = (len(side.keys), self._model.dimensions)
        _write_npy(stream, shape, (block for _, block in self._vectors(side)), by_column=False)

    def similarities_as_parquet(self, images: Side, texts: Side, stream: IO[bytes]) -> None:
        ids = images.rows.select(["dataset", "image_id"]).combine_chunks()
        schema = pa.schema([*ids.schema, *texts.rows.schema, ("similarity", pa.float32())])
        with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
            for start, block in self._similarities(images, texts):
                phrases = texts.rows["descriptor"][start : start + len(block)]
                writer.write_table(
                    pa.concat_tables(
                        pa.table([*ids.columns, pa.repeat(text, len(own)), own], schema=schema)
                        for text, own in zip(phrases, block, strict=True)
                    )
                )

    def similarities_as_npy(self, images: Side, texts: Side, stream: IO[bytes]) -> None:
        blocks = (block for _, block in self._similarities(images, texts))
        _write_npy(stream, (len(images.keys), len(texts.keys)), blocks, by_column=True)

    def _vectors(self, side: Side) -> Iterator[tuple[int, Vectors]]:
        with self._reporter.progress(f"Exporting {side.axis.name} vectors", len(side.keys)) as step:
            for start in range(0, len(side.keys), _VECTORS_PER_BATCH):
                keys = side.keys[start : start + _VECTORS_PER_BATCH]
                yield start, vectors_of(self._snapshot, side.axis, self._model.model, keys)
                step(len(keys))

    def _similarities(self, images: Side, texts: Side) -> Iterator[tuple[int, Vectors]]:
        """Texts × images, as the store is sorted by text."""
        size = max(1, _PAIRS_PER_BATCH // max(1, len(images.keys)))
        with self._reporter.progress("Exporting similarities", len(texts.keys)) as advance:
            for start in range(0, len(texts.keys), size):
                keys = texts.keys[start : start + size]
                matrix = similarity_matrix(self._snapshot, self._model.model, images.keys, keys)
                yield start, np.ascontiguousarray(matrix.T, np.float32)
                advance(len(keys))


def views_script(snapshot: Snapshot, model: str | None, reporter: Reporter) -> str:
    """SQL that gives plain DuckDB the views and macros. It checks nothing, so we do so now."""
    with reporter.progress("Checking files", len(snapshot.files)) as advance:
        for file in snapshot.files:
            if damage := damage_to(snapshot.root, file):
                raise LexiscopeError(damage_message(snapshot.root / file.path, damage))
            advance(1)
    views = view_statements(snapshot, model, portable=True)
    return ";\n".join([*views, further_spellings(), MACRO_DEFINITIONS]) + ";\n"


def _write_npy(
    stream: IO[bytes], shape: tuple[int, int], blocks: Iterable[Vectors], *, by_column: bool
) -> None:
    header = {"descr": np.dtype(np.float32).str, "fortran_order": by_column, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    for block in blocks:
        stream.write(block.tobytes())
