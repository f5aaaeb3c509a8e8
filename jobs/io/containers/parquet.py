"""Parquet files with other files in their cells. An item is named as `image/12`."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import IO, Any
from urllib.parse import unquote

from lexiscope.jobs.io.containers import FormatError, check_size

_BUFFER_BYTES = 1024**2
_BATCH_BYTES = 32 * 1024**2
_MAX_BATCH_ROWS = 1024


class ColumnStream:
    """A column of bytes, or of Hugging Face's `{bytes, path}`, read a batch at a time.

    A row group may exceed memory. Reading backwards starts again at the beginning of one.
    """

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream = stream
        self._name = unquote(name)
        self._file: Any = None
        self._starts: list[int] = []  # of each row group, and the end of the last
        self._group = -1
        self._batches: Iterator[Any] = iter(())
        self._rows = range(0)  # those in `_cells`
        self._cells: Any = None

    def item(self, index: int) -> bytes:
        # Decoding processes do not otherwise need Arrow.
        import pyarrow as pa

        try:
            if index not in self._rows:
                self._move_to(index)
        except (pa.ArrowException, OSError, StopIteration) as error:
            self._group, self._rows = -1, range(0)
            # Arrow's own word for a damaged page is a bare OSError, as is its word for S3's faults.
            if isinstance(error, FileNotFoundError | FormatError) or "AWS Error" in str(error):
                raise
            raise FormatError("damaged in its Parquet file; download the file again") from error
        cell = self._cells[index - self._rows.start].as_py()
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if not isinstance(content, bytes):
            raise FileNotFoundError(index)
        return content

    def _move_to(self, index: int) -> None:
        if self._file is None:
            self._open()
        if index >= self._starts[-1]:
            raise FileNotFoundError(index)
        group = bisect_right(self._starts, index) - 1
        if group != self._group or index < self._rows.start:
            self._start(group)
        while index not in self._rows:
            self._cells = next(self._batches).column(0)
            self._rows = range(self._rows.stop, self._rows.stop + len(self._cells))

    def _open(self) -> None:
        from lexiscope.store.common.parquet import ParquetStream

        file = ParquetStream(
            self._stream, buffer_size=_BUFFER_BYTES, page_checksum_verification=True
        )
        if self._name not in file.schema_arrow.names:
            raise FileNotFoundError(self._name)
        sizes = (file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))
        self._file, self._starts = file, [0, *accumulate(sizes)]

    def _start(self, group: int) -> None:
        described = self._file.metadata.row_group(group)
        row_bytes = described.total_byte_size // described.num_rows + 1
        check_size(row_bytes)
        count = min(_BATCH_BYTES // row_bytes + 1, _MAX_BATCH_ROWS)
        self._batches = self._file.iter_batches(count, [group], [self._name])
        self._group, self._rows = group, range(self._starts[group], self._starts[group])
