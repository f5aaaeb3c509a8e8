"""Reading Parquet from a file that Python has opened."""

from functools import partialmethod

import pyarrow.parquet as pq


class ParquetStream(pq.ParquetFile):  # type: ignore[misc]
    """Reads on the calling thread alone.

    One of Arrow's own threads can still hold Python's bytes after a read has returned. If the
    program ends just then, it is aborted (issue 34314 of Apache Arrow).
    """

    __init__ = partialmethod(pq.ParquetFile.__init__, pre_buffer=False)
    read = partialmethod(pq.ParquetFile.read, use_threads=False)
    read_row_group = partialmethod(pq.ParquetFile.read_row_group, use_threads=False)
    read_row_groups = partialmethod(pq.ParquetFile.read_row_groups, use_threads=False)
    iter_batches = partialmethod(pq.ParquetFile.iter_batches, use_threads=False)
