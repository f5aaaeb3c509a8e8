"""A model's vectors and similarities as plain files, for programs that know nothing of stores."""

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import embedded_sets
from lexiscope.queries.data.features import similarity_matrix
from lexiscope.queries.sql import further_spellings
from lexiscope.store import VERSION
from lexiscope.store.catalogue import dataset_names
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.options import Model, Names, Option, Options, PathLike, words
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.descriptor_sets import set_names
from lexiscope.store.macros import MACRO_DEFINITIONS
from lexiscope.store.models import ModelIdentity, find_model, no_text_encoder
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import EXPORT_MARKS, IMAGES
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Keys, Vectors, vectors_of
from lexiscope.store.views import view_statements

PARTS = ("vectors", "similarities", "sql")
_Format = Literal["parquet", "npy"]
_RECORD = "export.json"
_ARRAYS = ("image_vectors", "text_vectors", "similarities")
_OUR_FILES = (
    _RECORD,
    "views.sql",
    "images.parquet",
    "descriptors.parquet",
    *(f"{name}.{ending}" for name in _ARRAYS for ending in get_args(_Format)),
)
_IMAGE_COLUMNS = ["dataset", "image_id", "path", "label", "split", "group_id", *EXPORT_MARKS]
# Images that are stored in another order take a pass over the store for each read.
_VALUES_PER_READ = 128_000_000
_VECTORS_PER_GROUP = 32_768
_PAIRS_PER_BATCH = 8_000_000

_Writers = dict[str, Callable[[IO[bytes]], object]]
_Blocks = Iterator[tuple[int, Vectors]]  # each with the number of its first row


@dataclass(frozen=True)
class ExportOptions(Options):
    folder: Annotated[PathLike, Option("Where the files go.", "DIR", is_argument=True)] = (
        "lexiscope-export"
    )
    _: KW_ONLY
    datasets: Annotated[
        Names, Option("Export only this dataset's images.", "NAME", "--dataset")
    ] = ()
    set: Annotated[Names, Option("Export only the descriptors of this set or pattern.", "SET")] = ()
    only: Annotated[
        Names, Option(f"Write only some of {','.join(PARTS)}.", "PART", parse=words)
    ] = ()
    format: Annotated[_Format, Option("The format of the vectors and similarities.")] = "parquet"
    model: Model = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for part in self.only:
            if part not in PARTS:
                raise UsageError(f"cannot export {part!r}; choose from: {listing(PARTS)}")
        if self.only == ["sql"] and (self.datasets or self.set or self.format != "parquet"):
            raise UsageError(
                "--dataset, --set and --format have no effect with --only sql, as its views show "
                "the whole store; leave them out"
            )


def export(snapshot: Snapshot, options: ExportOptions, reporter: Reporter) -> pa.Table:
    """Write vectors and similarities as files, and the views as SQL for plain DuckDB.

    The views always show the whole store.

    Returns
    -------
    file, bytes
        There is one row for each file that was written.

    Examples
    --------
    >>> len(store.export("vectors", datasets="chest", only="vectors", format="npy"))
    5
    """
    folder, parts = Path(options.folder), options.only or PARTS
    _check_folder(folder, snapshot)
    identity = find_model(snapshot, options.model)
    writers: _Writers = {}
    if set(parts) - {"sql"}:
        writers = _array_writers(snapshot, identity, options, reporter)
    if "sql" in parts:
        snapshot.check_files(reporter)  # plain DuckDB does not check them
        views = view_statements(snapshot, identity.model, portable=True)
        script = ";\n".join([*views, further_spellings(), MACRO_DEFINITIONS]) + ";\n"
        writers["views.sql"] = lambda stream: stream.write(script.encode())
    record = {"lexiscope": VERSION, "snapshot": snapshot.number, **asdict(identity)}
    writers[_RECORD] = lambda stream: stream.write(json.dumps(record, indent=2).encode() + b"\n")
    _write_together(folder, writers)
    files = [folder / name for name in writers]
    return pa.table({"file": list(map(str, files)), "bytes": [f.stat().st_size for f in files]})


def _check_folder(folder: Path, snapshot: Snapshot) -> None:
    if folder.resolve().is_relative_to(snapshot.root):
        raise UsageError(f"{folder} is inside the store; name a folder outside it")
    taken = [name for name in _OUR_FILES if (folder / name).exists()]
    record = folder / _RECORD
    if taken and not (record.is_file() and record.read_bytes().startswith(b'{\n  "lexiscope"')):
        raise LexiscopeError(
            f"{folder} has a {taken[0]} that is not from `export`; name another folder"
        )


def _write_together(folder: Path, writers: _Writers) -> None:
    """Arrays are joined by position, so a folder must never mix the files of two exports."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
        for name, write in writers.items():
            with Path(staging, name).open("wb") as stream:
                write(stream)
        for name in _OUR_FILES[1:]:
            (folder / name).unlink(missing_ok=True)
        for name in reversed(writers):
            Path(staging, name).replace(folder / name)


def _array_writers(
    snapshot: Snapshot, identity: ModelIdentity, options: ExportOptions, reporter: Reporter
) -> _Writers:
    """Each holds one block in memory at a time. All files list images and texts in one order."""
    model, width, parts = identity.model, identity.dimensions, options.only or PARTS
    images, image_keys = _images(snapshot, model, options.datasets, reporter)
    if identity.image_only and "similarities" in options.only:
        raise no_text_encoder(model)
    every_set = ["*"] if set_names(snapshot) and not identity.image_only else []
    texts, text_keys = _texts(snapshot, model, options.set or every_set)
    writers: _Writers = {}
    if options.format == "npy":
        writers["images.parquet"] = partial(pq.write_table, images)
        writers["descriptors.parquet"] = partial(pq.write_table, texts)
    if "vectors" in parts:
        for axis, rows, keys in ((IMAGE_AXIS, images, image_keys), (TEXT_AXIS, texts, text_keys)):
            read = partial(vectors_of, snapshot, axis, model)
            blocks = _blocks(
                read, keys, max(1, _VALUES_PER_READ // width), reporter, f"{axis.name} vectors"
            )
            writers[f"{axis.name}_vectors.{options.format}"] = (
                partial(_write_npy, (len(keys), width), blocks, by_column=False)
                if options.format == "npy"
                else partial(_write_vectors, rows, width, blocks)
            )

    def read_similarities(keys: Keys) -> Vectors:
        """Texts × images, as the store is sorted by text."""
        matrix = similarity_matrix(snapshot, model, image_keys, keys)
        return np.ascontiguousarray(matrix.T)

    if "similarities" in parts:
        size = max(1, _PAIRS_PER_BATCH // max(1, len(images)))
        blocks = _blocks(read_similarities, text_keys, size, reporter, "similarities")
        writers[f"similarities.{options.format}"] = (
            partial(_write_npy, (len(images), len(texts)), blocks, by_column=True)
            if options.format == "npy"
            else partial(_write_similarities, images, texts, blocks)
        )
    return writers


def _images(
    snapshot: Snapshot, model: str, datasets: Sequence[str], reporter: Reporter
) -> tuple[pa.Table, Keys]:
    columns = [*_IMAGE_COLUMNS, "image_key"]
    parts = [IMAGES.schema.empty_table().select(columns)]
    for name in dict.fromkeys(datasets or dataset_names(snapshot)):
        images = DatasetImages(snapshot, model, name)
        embedded = images.embedded()
        embedded.note_failures(reporter)
        parts.append(images.catalogue(embedded.rows, columns))
    rows = pa.concat_tables(parts)
    return rows.select(_IMAGE_COLUMNS), rows["image_key"].to_numpy()


def _texts(snapshot: Snapshot, model: str, patterns: Sequence[str]) -> tuple[pa.Table, Keys]:
    keys: dict[str, int] = {}
    for pattern in patterns:
        for one in embedded_sets(snapshot, model, pattern):
            keys |= one.keys_by_text
    rows = pa.table({"descriptor": pa.array(list(keys), pa.string())})
    return rows, np.array(list(keys.values()), np.int32)


def _blocks(
    read: Callable[[Keys], Vectors], keys: Keys, size: int, reporter: Reporter, name: str
) -> _Blocks:
    with reporter.progress(f"Exporting {name}", len(keys)) as advance:
        for start in range(0, len(keys), size):
            block = read(keys[start : start + size])
            yield start, block
            advance(len(block))


def _write_vectors(rows: pa.Table, width: int, blocks: _Blocks, stream: IO[bytes]) -> None:
    kind = pa.list_(pa.float32(), width)
    schema = rows.schema.append(pa.field("vector", kind))
    with _parquet_writer(stream, schema) as writer:
        for start, block in blocks:
            lists = pa.FixedSizeListArray.from_arrays(block.ravel(), type=kind)
            table = rows.slice(start, len(block)).append_column("vector", lists)
            writer.write_table(table, _VECTORS_PER_GROUP)


def _parquet_writer(stream: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    """A dictionary would only waste time on the columns whose values rarely repeat."""
    repeating = [n for n in schema.names if n not in ("image_id", "path", "vector", "similarity")]
    return pq.ParquetWriter(stream, schema, compression="zstd", use_dictionary=repeating)


def _write_similarities(
    images: pa.Table, texts: pa.Table, blocks: _Blocks, stream: IO[bytes]
) -> None:
    ids = images.select(["dataset", "image_id"]).combine_chunks()
    schema = pa.schema([*ids.schema, *texts.schema, ("similarity", pa.float32())])
    with _parquet_writer(stream, schema) as writer:
        for start, block in blocks:
            by_text = zip(texts["descriptor"][start : start + len(block)], block, strict=True)
            columns = ([*ids.columns, pa.repeat(text, len(ids)), row] for text, row in by_text)
            writer.write_table(pa.concat_tables(pa.table(one, schema=schema) for one in columns))


def _write_npy(
    shape: tuple[int, int], blocks: _Blocks, stream: IO[bytes], *, by_column: bool
) -> None:
    header = {"descr": np.dtype(np.float32).str, "fortran_order": by_column, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    for _, block in blocks:
        stream.write(block.data)
