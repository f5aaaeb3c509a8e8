"""Arrow's threads must never touch a Python file, or the end of a program can abort it."""

import io
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lexiscope.store.common.parquet import ParquetStream
from lexiscope.store.data_files import CheckedFile
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import IMAGES

READS = {
    "whole": lambda parquet: parquet.read(),
    "one group": lambda parquet: parquet.read_row_group(0),
    "groups": lambda parquet: parquet.read_row_groups([0]),
    "batches": lambda parquet: pa.Table.from_batches(parquet.iter_batches()),
}


def reading_threads(file_class, monkeypatch):
    threads, read = set(), file_class.read

    def noted(self, *arguments):
        threads.add(threading.get_ident())
        return read(self, *arguments)

    monkeypatch.setattr(file_class, "read", noted)
    return threads


@pytest.mark.parametrize("how", READS)
def test_a_stream_is_read_on_the_calling_thread(how, monkeypatch):
    class Stream(io.BytesIO):
        pass

    table, stream = pa.table({name: [1, 2, 3] for name in "abcd"}), Stream()
    pq.write_table(table, stream)
    threads = reading_threads(Stream, monkeypatch)
    assert READS[how](ParquetStream(stream)) == table
    assert threads == {threading.get_ident()}


def test_a_store_is_read_on_the_calling_thread(catalogued, monkeypatch):
    threads = reading_threads(CheckedFile, monkeypatch)
    assert len(StoreFolder(catalogued.path).latest().read(IMAGES)) == 27
    assert threads == {threading.get_ident()}
