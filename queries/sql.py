"""Users' SQL over the views."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

import duckdb
import pyarrow as pa

from lexiscope.store import views
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.formulas import unguarded, unguarded_sql
from lexiscope.store.common.options import Model, Names, Option, Options, PathLike, listed
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.layers import images_without_layers
from lexiscope.store.macros import MACRO_DEFINITIONS, MACROS
from lexiscope.store.models import several_models
from lexiscope.store.scan import identifier, literal, path_literal
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import is_fully_embedded

# Left to guess, DuckDB may skip rows as a title or as comments, and pick an order for dates.
# It may take an apostrophe for the quote.
# From a sample of the rows, it may take a column for integers and round the rest.
_CSV = """, header = true, skip = 0, comment = '', sample_size = -1,
    quote = '"', escape = '"',
    auto_type_candidates = ['BIGINT', 'DOUBLE']"""
_READERS = {
    ".parquet": ("read_parquet", ""),
    ".csv": ("read_csv", _CSV),
    ".tsv": ("read_csv", _CSV),
    ".json": ("read_json", ", sample_size = -1"),
    ".jsonl": ("read_json", ", sample_size = -1"),
}
# These columns hold text that may look like a number, such as the label +1 or the id 1.10.
_TEXT_COLUMNS = ("id", "image_id", "group_id", "label", "prediction", "class", "descriptor")
_BATCH_ROWS = 65_536
_NEEDS_EMBEDDING = re.compile("similarities|_vectors|_scores|_features", re.IGNORECASE)

_TEXT = r"\s*'((?:[^']|'')*)'\s*"
_MAP = r'\bmetadata"?\s*'
# metadata['age'], metadata.age, and element_at(metadata, 'age') and similar calls.
_LOOKUP = re.compile(
    rf"""{_MAP}\[{_TEXT}\] | {_MAP}\.(?:"([^"]+)"|(\w+)\b(?![(']))
        | \b(?:map_\w+|element_at)\s*\([\w."\s]*{_MAP},{_TEXT}\)""",
    re.IGNORECASE | re.VERBOSE,
)
_ANY_SUBSCRIPT = re.compile(rf"\[{_TEXT}\]")  # a query may give the map another name


_Tables = Mapping[str, PathLike | pa.Table]


def _named_files(tables: _Tables | Names) -> _Tables:
    if isinstance(tables, Mapping):
        return {
            name: given if isinstance(given, pa.Table) else Path(given).expanduser()
            for name, given in tables.items()
        }
    files: dict[str, PathLike] = {}
    for assignment in listed(tables):
        name, _, path = str(assignment).partition("=")
        if not name or not path or name in files:
            raise UsageError(f"--table takes NAME=FILE, each name once, not {assignment!r}")
        files[name] = Path(path).expanduser()
    return files


@dataclass(frozen=True)
class SqlOptions(Options):
    query: Annotated[str, Option("DuckDB SQL. SHOW TABLES lists the views.", is_argument=True)]
    _: KW_ONLY
    model: Model = None
    tables: Annotated[
        _Tables | None,
        Option(
            "Add a Parquet, JSON, JSON Lines, CSV or TSV file as a further view. In Python it "
            "may be an Arrow table, such as the rows of predict.",
            "NAME=FILE",
            "--table",
            parse=_named_files,
        ),
    ] = None


@contextmanager
def sql(
    snapshot: Snapshot, options: SqlOptions, reporter: Reporter
) -> Iterator[pa.RecordBatchReader]:
    """Run SQL over the store's views, and return the rows of its last statement.

    A CSV file needs its header on the first line, and its dates stay text. Columns that look like
    numbers become numbers, except ids, labels, classes and descriptors whose spelling would
    change, such as 1.10.

    For a result that is larger than memory, Python has `with store.stream_sql(query) as batches`.

    Examples
    --------
    >>> labels = store.sql("SELECT DISTINCT label FROM images WHERE dataset = 'chest' ORDER BY 1")
    >>> labels.to_pylist()
    [{'label': 'NORMAL'}, {'label': 'PNEUMONIA'}]
    """
    query, model = options.query, options.model
    with views.querying(snapshot, model) as connection:
        # Defining them takes as long as defining all the views.
        if any(macro in query.lower() for macro in MACROS):
            connection.execute(MACRO_DEFINITIONS)
        for name, given in (options.tables or {}).items():
            _add_view(connection, name, given)
        if re.search(r"\b(FROM|JOIN)\s+predictions\b", query, re.IGNORECASE):
            _note_no_predictions(connection, reporter)
        _allow_any_case(connection, query, reporter)
        if _NEEDS_EMBEDDING.search(query):
            _note_pending(connection, snapshot, views.shown_models(snapshot, model), reporter)
        if "layer_features" in query.lower():
            _note_absent_layers(snapshot, views.shown_models(snapshot, model), reporter)
        if not connection.extract_statements(query):
            raise UsageError("the query is empty")
        result = connection.sql(query)
        if result is None:  # a statement with no rows, such as COPY
            result = connection.sql("SELECT true AS done")
        batches: pa.RecordBatchReader = result.to_arrow_reader(_BATCH_ROWS)
        yield pa.RecordBatchReader.from_batches(batches.schema, _with_our_errors(batches))


def connect(snapshot: Snapshot, model: str | None, reporter: Reporter) -> duckdb.DuckDBPyConnection:
    """For a notebook, which should find every view in place."""
    shown = views.shown_models(snapshot, model)
    if len(shown) > 1:
        raise several_models(shown)
    connection = views.connect(snapshot, model)
    connection.execute(further_spellings())
    connection.execute(MACRO_DEFINITIONS)
    _note_pending(connection, snapshot, shown, reporter)
    return connection


def _with_our_errors(batches: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    try:
        yield from batches
    except OSError as error:  # how Arrow passes on an error that DuckDB meets part-way
        raise LexiscopeError(views.one_line(error)) from error


def _add_view(connection: duckdb.DuckDBPyConnection, name: str, given: PathLike | pa.Table) -> None:
    try:
        if isinstance(given, pa.Table):
            connection.register(hidden := f"{name} as given", given)
            rows = f"FROM {identifier(hidden)}"
        else:
            rows = _rows(connection, name, Path(given))
        connection.execute(f"CREATE VIEW {identifier(name)} AS {rows}")
    except duckdb.CatalogException:
        raise UsageError(f"--table {name}: a view already has that name; choose another") from None


def _note_no_predictions(connection: duckdb.DuckDBPyConnection, reporter: Reporter) -> None:
    if not connection.sql("FROM predictions LIMIT 1").fetchall():
        reporter.note(
            "The view `predictions` is empty, as it holds only concepts; for the rows of "
            "`predict`, save them with --output FILE.parquet, and give --table NAME=FILE.parquet"
        )


def _rows(connection: duckdb.DuckDBPyConnection, name: str, path: Path) -> str:
    """A query for the rows of a file that --table names."""
    if path.suffix.lower() not in _READERS:
        raise UsageError(f"--table {name}: {path} must end in one of: {listing(_READERS)}")
    if not path.is_file():
        raise LexiscopeError(f"--table {name}: {path} does not exist")
    function, options = _READERS[path.suffix.lower()]
    source = f"{function}({path_literal(path.resolve())}, hive_partitioning = false{options})"
    return _as_written(connection, source) if function == "read_csv" else f"FROM {source}"


def _as_written(connection: duckdb.DuckDBPyConnection, source: str) -> str:
    """A query for the values that went into a CSV file. `source` is a call of read_csv."""
    guessed = connection.sql(f"FROM {source}")
    kinds = {name: str(kind) for name, kind in zip(guessed.columns, guessed.types, strict=True)}
    as_text = f"{source.removesuffix(')')}, all_varchar = true)"
    for header, kind in kinds.items():
        if kind != "VARCHAR" and header.lower() in _TEXT_COLUMNS:
            cell = identifier(header)
            changed = f"FROM {as_text} WHERE {cell} != {cell}::{kind}::VARCHAR LIMIT 1"
            kinds[header] = "VARCHAR" if connection.sql(changed).fetchall() else kind
    columns = (
        f"{unguarded_sql(identifier(header)) if kind == 'VARCHAR' else identifier(header)} "
        f"AS {identifier(unguarded(header))}"
        for header, kind in kinds.items()
    )
    types = ", ".join(map(literal, kinds.values()))
    return f"SELECT {', '.join(columns)} FROM {source.removesuffix(')')}, types = [{types}])"


def _note_pending(
    connection: duckdb.DuckDBPyConnection, snapshot: Snapshot, models: list[str], reporter: Reporter
) -> None:
    if is_fully_embedded(snapshot, models):  # far quicker than asking the views
        return
    ((images, descriptors),) = connection.execute(
        """SELECT (SELECT count(*) FROM images WHERE status = 'pending'),
            (SELECT count(DISTINCT descriptor) FROM descriptors WHERE status = 'pending')"""
    ).fetchall()
    if images or descriptors:
        reporter.note(
            f"The similarities lack {counted(images, 'image')} and "
            f"{counted(descriptors, 'descriptor')} not yet embedded; run `lexiscope embed`"
        )


def _note_absent_layers(snapshot: Snapshot, models: list[str], reporter: Reporter) -> None:
    if len(models) == 1 and (images := images_without_layers(snapshot, models[0])):
        reporter.note(
            f"The layer features lack {counted(images, 'embedded image')}; "
            "see `lexiscope embed --layers`"
        )


def further_spellings(spellings: Sequence[str] | None = None) -> str:
    """SQL that adds these spellings to the keys of `metadata`; by default, those in lower case.

    DuckDB compares a map's keys with their case, and no collation changes that.
    """
    keys = "map_keys(metadata)"
    lowered = f"list_transform({keys}, lambda key: lower(key))"
    wanted = lowered if spellings is None else f"[{', '.join(map(literal, spellings))}]"
    added = f"""list_filter(list_distinct({wanted}), lambda name:
        list_contains({lowered}, lower(name)) AND NOT list_contains({keys}, name))"""
    entries = f"""list_transform(list_sort({added}), lambda name:
        {{key: name, value: map_values(metadata)[list_position({lowered}, lower(name))]}})"""
    return f"""ALTER VIEW stored.images RENAME TO images_as_written;
        CREATE VIEW stored.images AS SELECT * REPLACE (
        CASE WHEN metadata IS NOT NULL THEN map_from_entries(map_entries(metadata) || {entries}) END
        AS metadata) FROM stored.images_as_written"""


def _allow_any_case(connection: duckdb.DuckDBPyConnection, query: str, reporter: Reporter) -> None:
    """Let the query's metadata keys have any case, and name those that no image has."""
    if "metadata" not in query.lower():
        return
    named = ["".join(groups).replace("''", "'") for groups in _LOOKUP.findall(query)]
    spellings = named + [text.replace("''", "'") for text in _ANY_SUBSCRIPT.findall(query)]
    if not spellings:
        return
    keys = connection.sql("SELECT DISTINCT unnest(map_keys(metadata)) FROM stored.images")
    known = sorted(key for (key,) in keys.fetchall())
    for name in dict.fromkeys(named):
        if name.lower() not in map(str.lower, known):
            reporter.note(f"No image has the metadata {name!r}; the columns are: {listing(known)}")
    if any(key != name and key.lower() == name.lower() for key in known for name in spellings):
        connection.execute(further_spellings(spellings))
