"""The folder that `export` writes."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import KW_ONLY, asdict, dataclass
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Literal, get_args

import pyarrow as pa
import pyarrow.parquet as pq

from lexiscope.queries.data.exporter import Exporter, image_side, text_side, views_script
from lexiscope.store import VERSION
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.options import Model, Names, Option, Options, PathLike, words
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import find_model
from lexiscope.store.snapshot import Snapshot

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

_Writers = dict[str, Callable[[IO[bytes]], object]]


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
    folder, parts, format = Path(options.folder), options.only or PARTS, options.format
    _check_folder(folder, snapshot)
    identity = find_model(snapshot, options.model)
    writers: _Writers = {}
    if set(parts) - {"sql"}:
        images = image_side(snapshot, identity, options.datasets, reporter)
        texts = text_side(snapshot, identity, options.set)
        exporter, npy = Exporter(snapshot, identity, reporter), format == "npy"
        if npy:
            writers["images.parquet"] = partial(pq.write_table, images.rows)
            writers["descriptors.parquet"] = partial(pq.write_table, texts.rows)
        if "vectors" in parts:
            write = exporter.vectors_as_npy if npy else exporter.vectors_as_parquet
            writers[f"image_vectors.{format}"] = partial(write, images)
            writers[f"text_vectors.{format}"] = partial(write, texts)
        if "similarities" in parts:
            write_pairs = exporter.similarities_as_npy if npy else exporter.similarities_as_parquet
            writers[f"similarities.{format}"] = partial(write_pairs, images, texts)
    if "sql" in parts:
        script = views_script(snapshot, identity.model, reporter)
        writers["views.sql"] = lambda stream: stream.write(script.encode())
    record = {"lexiscope": VERSION, "snapshot": snapshot.number, **asdict(identity)}
    writers[_RECORD] = lambda stream: stream.write(json.dumps(record, indent=2).encode() + b"\n")
    _write_together(folder, writers)
    files = [folder / name for name in writers]
    return pa.table({"file": list(map(str, files)), "bytes": [f.stat().st_size for f in files]})


def _check_folder(folder: Path, snapshot: Snapshot) -> None:
    if folder.resolve().is_relative_to(snapshot.root):
        raise UsageError(f"{folder} is inside the store; export to a folder of its own")
    taken = [name for name in _OUR_FILES if (folder / name).exists()]
    record = folder / _RECORD
    if taken and not (record.is_file() and record.read_bytes().startswith(b'{\n  "lexiscope"')):
        raise LexiscopeError(f"{folder} has a {taken[0]} that is not from `export`; name another")


def _write_together(folder: Path, writers: _Writers) -> None:
    """Arrays are joined by position, so files of two exports must never lie side by side."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
        for name, write in writers.items():
            with Path(staging, name).open("wb") as stream:
                write(stream)
        for name in _OUR_FILES[1:]:
            (folder / name).unlink(missing_ok=True)
        for name in reversed(writers):
            Path(staging, name).replace(folder / name)
