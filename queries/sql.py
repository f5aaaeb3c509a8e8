"""Users' SQL over the views."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from lexiscope.store import views
from lexiscope.store.errors import LexiscopeError, UsageError, listing
from lexiscope.store.models import several_models
from lexiscope.store.reporting import Reporter, counted
from lexiscope.store.scan import identifier, path_literal
from lexiscope.store.snapshot import Snapshot

_READERS = {
    ".parquet": "read_parquet({}, hive_partitioning = false)",
    ".csv": "read_csv({}, hive_partitioning = false)",
    ".tsv": "read_csv({}, hive_partitioning = false)",
    ".json": "read_json({}, hive_partitioning = false)",
    ".jsonl": "read_json({}, hive_partitioning = false)",
}
_BATCH_ROWS = 65_536


def connect_to_one_model(
    snapshot: Snapshot, model: str | None, reporter: Reporter
) -> duckdb.DuckDBPyConnection:
    """For a notebook, which should find every view in place."""
    shown = views.shown_models(snapshot, model)
    if len(shown) > 1:
        raise several_models(shown)
    return _connect(snapshot, model, {}, reporter)


def _connect(
    snapshot: Snapshot, model: str | None, tables: Mapping[str, Path], reporter: Reporter
) -> duckdb.DuckDBPyConnection:
    """A connection with the views, and the user's own files as further views."""
    connection = views.connect(snapshot, model)
    for name, path in tables.items():
        if path.suffix.lower() not in _READERS:
            raise UsageError(f"--table {name}: {path} must end in one of: {listing(_READERS)}")
        if not path.is_file():
            raise LexiscopeError(f"--table {name}: {path} does not exist")
        reader = _READERS[path.suffix.lower()].format(path_literal(path.resolve()))
        connection.execute(f"CREATE VIEW {identifier(name)} AS SELECT * FROM {reader}")
    _note_pending(connection, reporter)
    return connection


@contextmanager
def run_sql(
    snapshot: Snapshot,
    query: str,
    model: str | None,
    tables: Mapping[str, Path],
    reporter: Reporter,
) -> Iterator[pa.RecordBatchReader]:
    """The result of the query's last statement, as a stream that lasts for the `with` block."""
    try:
        with _connect(snapshot, model, tables, reporter) as connection:
            if not connection.extract_statements(query):
                raise UsageError("the query is empty")
            result = connection.sql(query)
            if result is None:  # a statement with no rows, such as COPY
                result = connection.sql("SELECT true AS done")
            yield result.to_arrow_reader(_BATCH_ROWS)
    except duckdb.Error as error:
        message = " ".join(str(error).split("\n\n")[0].split())
        absent = re.search(r"Table with name \"?(\w+)\"? does not exist", message)
        if absent and absent[1].lower() in views.ONE_MODEL_VIEWS:
            raise several_models(views.shown_models(snapshot, model)) from error
        raise LexiscopeError(message) from error


def _note_pending(connection: duckdb.DuckDBPyConnection, reporter: Reporter) -> None:
    ((images, descriptors),) = connection.execute(
        """SELECT (SELECT count(*) FROM images WHERE status = 'pending'),
            (SELECT count(DISTINCT descriptor) FROM descriptors WHERE status = 'pending')"""
    ).fetchall()
    if images or descriptors:
        reporter.note(
            f"Awaiting `lexiscope embed`, and so absent from the similarities: "
            f"{counted(images, 'image')} and {counted(descriptors, 'descriptor')}"
        )
