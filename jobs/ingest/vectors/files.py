"""Vectors made elsewhere: a Parquet file, or the output folder of clip-retrieval."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.cells import Grid, column_key
from lexiscope.jobs.ingest.tables.entries import Table
from lexiscope.jobs.ingest.tables.records import is_vector, opened_parquet, parquet_grid
from lexiscope.jobs.ingest.tables.sheet import Sheet
from lexiscope.store.common.collector import without_collector
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.tables import EXPORT_MARKS
from lexiscope.store.vectors import Vectors

MAX_DIMENSIONS = 65_536
_ROWS_PER_BATCH = 512  # so few that the work on them stays in the processor's cache


def is_clip_retrieval_folder(source: str) -> bool:
    return all(Path(source, name).is_dir() for name in ("img_emb", "metadata"))


class VectorFile:
    """Rows of text, and a unit vector for each."""

    def __init__(self, source: str, column: str | None = None) -> None:
        self.source = source
        self._arrays: list[Path] = []
        if is_clip_retrieval_folder(source):
            self._tables, self._arrays = _paired_files(Path(source))
            self.column = ""
        elif source.lower().endswith(".parquet") and not Path(source).is_dir():
            self._tables = [source]
            self.column = _vector_column(source, column)
        else:
            raise LexiscopeError(
                f"{source} is neither a .parquet file nor a folder with clip-retrieval's img_emb "
                "and metadata"
            )

    @cached_property
    def grid(self) -> Grid:
        return parquet_grid(self._tables)

    @cached_property
    def dimensions(self) -> int:
        return int(next(self.blocks()).shape[1])

    @property
    def is_export(self) -> bool:
        return set(EXPORT_MARKS) <= set(self.grid.first_rows[0][1])

    @without_collector()
    def sheet(self) -> Sheet:
        """Its rows are the vectors' rows, one for one."""
        ((_, header),) = self.grid.first_rows
        sheet = Sheet.of(header, self.grid.rows_after(0))
        if not sheet or len(sheet) != sum(map(_count_rows, self._tables)):
            raise LexiscopeError(f"{self.source} has no rows, or has a row with no id or path")
        return sheet

    def blocks(self) -> Iterator[Vectors]:
        """In the order of the rows."""
        done, dimensions = 0, 0
        for block in self._from_arrays() if self._arrays else self._from_parquet():
            dimensions = dimensions or block.shape[1]
            if block.shape[1] != dimensions or not 1 < dimensions <= MAX_DIMENSIONS:
                raise self._uneven()
            vectors = block.astype(np.float32)
            lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
            invalid = np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))
            if len(invalid):
                raise LexiscopeError(
                    f"{self.source}, row {done + invalid[0] + 1}: the vector is zero or not finite"
                )
            # Vectors that Lexiscope exported come back to the last bit.
            vectors /= np.where(np.abs(lengths - 1) < 1e-6, 1, lengths)
            done += len(vectors)
            yield vectors

    def _from_arrays(self) -> Iterator[Vectors]:
        for path in self._arrays:
            array = _mapped(path)
            for start in range(0, len(array), _ROWS_PER_BATCH):
                yield array[start : start + _ROWS_PER_BATCH]

    def _from_parquet(self) -> Iterator[Vectors]:
        with opened_parquet(self.source) as parquet:
            for batch in parquet.iter_batches(_ROWS_PER_BATCH, columns=[self.column]):
                lists = batch[self.column]
                if lists.null_count or len(pc.unique(pc.list_value_length(lists))) != 1:
                    raise self._uneven()
                values = pc.list_flatten(lists).to_numpy(zero_copy_only=False)
                yield values.reshape(len(lists), len(values) // len(lists))

    def _uneven(self) -> LexiscopeError:
        return LexiscopeError(
            f"{self.source} needs vectors that all have one length, from 2 to {MAX_DIMENSIONS:,}"
        )


def id_table(source: str, sheet: Sheet, options: SourceOptions) -> Table:
    table = Table(source, sheet, replace(options, mask_column=""))
    if not table.columns.keys() & {"id", "path"}:
        raise LexiscopeError(
            f"{source} has no column of ids or paths; name one with --id-column or --path-column; "
            f"its columns are: {listing(sheet.header)}"
        )
    return table


def _vector_column(path: str, name: str | None) -> str:
    with opened_parquet(path) as parquet:
        found = [field.name for field in parquet.schema_arrow if is_vector(field.type)]
    chosen: list[str] = [c for c in found if not name or column_key(c) == column_key(name)]
    if len(chosen) != 1:
        raise LexiscopeError(
            f"{path} needs one column of vectors (lists of floats), or --vector-column to name "
            f"one; it has: {listing(found)}"
        )
    return chosen[0]


def _paired_files(folder: Path) -> tuple[list[str], list[Path]]:
    """clip-retrieval joins ids to vectors by position alone, so the lengths must agree."""
    arrays = {p.stem.removeprefix("img_emb_"): p for p in folder.glob("img_emb/img_emb_*.npy")}
    tables = {
        p.stem.removeprefix("metadata_"): str(p) for p in folder.glob("metadata/metadata_*.parquet")
    }
    for number in sorted(arrays.keys() ^ tables.keys()):
        raise LexiscopeError(
            f"{folder} needs both img_emb_{number}.npy and metadata_{number}.parquet"
        )
    if not arrays:
        raise LexiscopeError(f"{folder} holds no img_emb/img_emb_*.npy")
    for number, path in arrays.items():
        vectors, rows = len(_mapped(path)), _count_rows(tables[number])
        if vectors != rows:
            raise LexiscopeError(
                f"{path} has {vectors:,} vectors, but its metadata has {rows:,} rows"
            )
    return [tables[n] for n in sorted(arrays)], [arrays[n] for n in sorted(arrays)]


def _mapped(path: Path) -> Vectors:
    try:
        array: Vectors = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise LexiscopeError(f"{path} is not an array of numbers, or is cut short") from error
    if array.ndim != 2 or array.dtype.kind != "f":
        raise LexiscopeError(f"{path} needs rows of floats, not {array.dtype} of {array.shape}")
    return array


def _count_rows(path: str) -> int:
    with opened_parquet(path) as parquet:
        return int(parquet.metadata.num_rows)
