"""A transaction: changes to the tables that readers will see together or not at all."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.files import hash_file
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.data_files import MIN_BYTES_FOR_CRC_FILE, DataFile, crc_path, running_crcs
from lexiscope.store.folder import StoreFolder
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import Table

_MAX_KEY = 2**31 - 1
ROW_GROUP_ROWS = 131_072
_MAX_MERGED_BYTES = 2**23  # a larger file takes too long to write again


class Transaction:
    """Get one from `Writer.transaction`. `snapshot` shows its changes so far, and can be read."""

    def __init__(self, folder: StoreFolder, base: Snapshot, reporter: Reporter) -> None:
        self.folder = folder
        self.reporter = reporter
        self.snapshot = base

    def update(self, **fields: Any) -> None:
        """Set fields of the snapshot, such as its pins."""
        self.snapshot = replace(self.snapshot, **fields)

    def take(self, sequence: str, count: int) -> range:
        """Reserve the next `count` integers of a sequence."""
        start = self.snapshot.counters.get(sequence, 0)
        if start + count > _MAX_KEY:
            raise LexiscopeError(f"the store has used up its {_MAX_KEY:,} values of {sequence}")
        self.update(counters={**self.snapshot.counters, sequence: start + count})
        return range(start, start + count)

    def append(
        self,
        table: Table,
        parts: Iterable[pa.Table],
        partition: str | None = None,
        spans: Mapping[str, range] | None = None,
        tiles: Sequence[Sequence[int]] = (),
    ) -> None:
        """Add one file that holds the parts, which are written as they arrive."""
        path = self.new_path(".parquet")
        if rows := _write_parquet(path, table, parts):
            self.add_file(table, path, rows, partition, spans, tiles)

    def new_path(self, ending: str) -> Path:
        return self.folder.staging / f"{uuid.uuid4().hex}{ending}"

    def add_file(
        self,
        table: Table,
        path: Path,
        rows: int,
        partition: str | None = None,
        spans: Mapping[str, range] | None = None,
        tiles: Sequence[Sequence[int]] = (),
    ) -> DataFile:
        """Add a file that was written to a `new_path`."""
        file = DataFile(
            table=table.name,
            partition=partition,
            path=path.relative_to(self.folder.root).as_posix(),
            rows=rows,
            size=path.stat().st_size,
            sha256=hash_file(path),
            spans={axis: [span.start, span.stop] for axis, span in (spans or {}).items()},
            tiles=list(tiles),
        )
        if file.size >= MIN_BYTES_FOR_CRC_FILE:
            crc_path(path).write_bytes(running_crcs(path, file.sha256))
        self.update(files=(*self.snapshot.files, file))
        return file

    def extend(self, table: Table, rows: pa.Table) -> None:
        """Append to a table with no partitions, merging its newest files if they are as small.

        A thousand tiny commits then leave about ten files, and rewrite a row about ten times.
        """
        files = self.snapshot.files_of(table)
        while files and files[-1].rows < min(2 * len(rows), ROW_GROUP_ROWS):
            if files[-1].size > _MAX_MERGED_BYTES:
                break
            newest = [files.pop()]
            rows = pa.concat_tables([self.snapshot.read_files(table, newest), rows])
            self.drop(newest)
        self.append(table, [rows])

    def overwrite(self, table: Table, rows: pa.Table, partition: str | None = None) -> None:
        """Put `rows` in place of a partition."""
        self.drop(self.snapshot.files_of(table, partition))
        self.append(table, [rows], partition)

    def delete(self, table: Table, where: pc.Expression, partition: str | None = None) -> None:
        """Rewrite, without the rows that match, the partitions that have any."""
        for name in dict.fromkeys(f.partition for f in self.snapshot.files_of(table, partition)):
            rows = self.snapshot.read(table, name)
            if len(kept := rows.filter(~pc.coalesce(where, False))) < len(rows):
                self.overwrite(table, kept, name)

    def drop(self, files: Iterable[DataFile]) -> None:
        """Older snapshots keep the files that they list."""
        dropped = {file.path for file in files}
        self.update(files=tuple(file for file in self.snapshot.files if file.path not in dropped))


def _write_parquet(path: Path, table: Table, parts: Iterable[pa.Table]) -> int:
    encodings = dict.fromkeys(table.rising, "DELTA_BINARY_PACKED")
    encodings |= dict.fromkeys(table.floats, "BYTE_STREAM_SPLIT")
    rows = 0
    with pq.ParquetWriter(
        path,
        table.schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=not encodings,
        column_encoding=encodings or None,
        write_page_checksum=True,
        # No query skips by the range of a vector's values, and finding it is a third of the work.
        write_statistics=[field.name for field in table.schema if not field.type.num_fields],
    ) as parquet:
        for part in parts:
            parquet.write_table(part, row_group_size=table.group_rows or ROW_GROUP_ROWS)
            rows += part.num_rows
    return rows
