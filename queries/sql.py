"""Users' SQL over the views."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from lexiscope.store import views
from lexiscope.store.errors import LexiscopeError, UsageError, listing
from lexiscope.store.macros import MACRO_DEFINITIONS, MACROS
from lexiscope.store.models import several_models
from lexiscope.store.reporting import Reporter, counted
from lexiscope.store.scan import identifier, path_literal
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import DESCRIPTORS, IMAGES
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS

# Left to guess, DuckDB may skip rows as a title or as comments, and pick an order for dates.
# From a sample of the rows, it may take a column for integers and round the rest.
_CSV = """, header = true, skip = 0, comment = '', sample_size = -1,
    auto_type_candidates = ['BIGINT', 'DOUBLE']"""
_READERS = {
    ".parquet": ("read_parquet", ""),
    ".csv": ("read_csv", _CSV),
    ".tsv": ("read_csv", _CSV),
    ".json": ("read_json", ", sample_size = -1"),
    ".jsonl": ("read_json", ", sample_size = -1"),
}
_BATCH_ROWS = 65_536
_NEEDS_EMBEDDING = re.compile("similarities|_vectors|_scores|mask_features", re.IGNORECASE)


def connect(snapshot: Snapshot, model: str | None, reporter: Reporter) -> duckdb.DuckDBPyConnection:
    """For a notebook, which should find every view in place."""
    shown = views.shown_models(snapshot, model)
    if len(shown) > 1:
        raise several_models(shown)
    connection = views.connect(snapshot, model)
    connection.execute(MACRO_DEFINITIONS)
    _note_pending(connection, snapshot, shown, reporter)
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
    with views.querying(snapshot, model) as connection:
        # Defining them takes as long as defining all the views.
        if any(macro in query.lower() for macro in MACROS):
            connection.execute(MACRO_DEFINITIONS)
        for name, path in tables.items():
            connection.execute(f"CREATE VIEW {identifier(name)} AS FROM {_reader(name, path)}")
        if _NEEDS_EMBEDDING.search(query):
            _note_pending(connection, snapshot, views.shown_models(snapshot, model), reporter)
        if not connection.extract_statements(query):
            raise UsageError("the query is empty")
        result = connection.sql(query)
        if result is None:  # a statement with no rows, such as COPY
            result = connection.sql("SELECT true AS done")
        batches: pa.RecordBatchReader = result.to_arrow_reader(_BATCH_ROWS)
        yield pa.RecordBatchReader.from_batches(batches.schema, _with_our_errors(batches))


def _with_our_errors(batches: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    try:
        yield from batches
    except OSError as error:  # how Arrow passes on an error that DuckDB meets part-way
        raise LexiscopeError(views.one_line(error)) from error


def _reader(name: str, path: Path) -> str:
    if path.suffix.lower() not in _READERS:
        raise UsageError(f"--table {name}: {path} must end in one of: {listing(_READERS)}")
    if not path.is_file():
        raise LexiscopeError(f"--table {name}: {path} does not exist")
    function, options = _READERS[path.suffix.lower()]
    return f"{function}({path_literal(path.resolve())}, hive_partitioning = false{options})"


def _all_have_vectors(snapshot: Snapshot, models: list[str]) -> bool:
    """Far quicker than asking the views, which also weigh the failures."""
    for table, axis in ((IMAGES, IMAGE_AXIS), (DESCRIPTORS, TEXT_AXIS)):
        keys = snapshot.read(table, columns=[axis.key])[axis.key].fill_null(-1).to_numpy()
        if not all(np.isin(keys, axis.embedded_keys(snapshot, model)).all() for model in models):
            return False
    return bool(models)


def _note_pending(
    connection: duckdb.DuckDBPyConnection, snapshot: Snapshot, models: list[str], reporter: Reporter
) -> None:
    if _all_have_vectors(snapshot, models):
        return
    ((images, descriptors),) = connection.execute(
        """SELECT (SELECT count(*) FROM images WHERE status = 'pending'),
            (SELECT count(DISTINCT descriptor) FROM descriptors WHERE status = 'pending')"""
    ).fetchall()
    if images or descriptors:
        reporter.note(
            f"Awaiting `lexiscope embed`, and so absent from the similarities: "
            f"{counted(images, 'image')} and {counted(descriptors, 'descriptor')}"
        )
