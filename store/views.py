"""The SQL views of a snapshot. docs/reference/sql.md states their columns and keys."""

import re
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path

import duckdb

from lexiscope.store import tables
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.models import (
    EXTERNAL_PREFIX,
    LayerParts,
    find_model,
    image_only_models,
    layer_parts,
    several_models,
    stored_models,
)
from lexiscope.store.scan import CheckedFiles, empty, literal, scan
from lexiscope.store.snapshot import Snapshot, ended_message, snapshot_name
from lexiscope.store.tables import Table

# These would mix the vectors of different models, so they exist only once one is chosen.
_ONE_MODEL_VIEWS = (
    "similarities",
    "set_similarities",
    "image_vectors",
    "text_vectors",
    "layer_features",
)
# Of a row of `stored.images`. Without a column for it, the modality is the label or folder.
STATED_MODALITY = """list_filter(map_entries(metadata),
    lambda pair: lower(pair.key) = 'modality' AND pair.value IS NOT NULL)[1].value"""
MODALITY = f"lower(coalesce({STATED_MODALITY}, label))"

_Scan = Callable[..., str]


def shown_models(snapshot: Snapshot, model: str | None) -> list[str]:
    return list(stored_models(snapshot)) if model is None else [find_model(snapshot, model).model]


def connect(snapshot: Snapshot, model: str | None = None) -> duckdb.DuckDBPyConnection:
    """An in-memory database whose views read this snapshot, whatever is committed later."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            # The default would spill into the current folder, which may be the store.
            "temp_directory": str(Path(tempfile.gettempdir(), f"lexiscope-{uuid.uuid4().hex}")),
        }
    )
    connection.register_filesystem(CheckedFiles(snapshot))
    # The files never change, and DuckDB's own bar would go to standard output.
    connection.execute("SET parquet_metadata_cache = true; SET enable_progress_bar = false")
    connection.execute(";\n".join(view_statements(snapshot, model, portable=False)))
    return connection


@contextmanager
def querying(snapshot: Snapshot, model: str | None) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection for a `with` block, in which DuckDB's errors become ours, on one line."""
    try:
        with connect(snapshot, model) as connection:
            yield connection
    except duckdb.Error as error:
        if not (snapshot.root / snapshot_name(snapshot.number)).exists():
            raise LexiscopeError(ended_message(snapshot.number)) from error
        message = one_line(error)
        absent = re.search(r'Table with name "?(\w+)"? does not exist', message)
        shown = shown_models(snapshot, model)
        if absent and absent[1].lower() in _ONE_MODEL_VIEWS and len(shown) > 1:
            raise several_models(shown) from error
        raise LexiscopeError(message) from error
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
            raise KeyboardInterrupt from error
        raise


def one_line(error: Exception) -> str:
    """DuckDB's message, without the excerpt of the query that follows it, or our own traceback."""
    message = re.sub(r"(?s)^.*?Traceback \(most recent call last\):.*\n\w+Error: ", "", str(error))
    return " ".join(message.split("\n\n")[0].split())


def view_statements(snapshot: Snapshot, model: str | None, *, portable: bool) -> list[str]:
    """Views under `stored` show the tables with their integer keys; the rest are public.

    Portable views are for plain DuckDB, which reads the files by their paths, unchecked.
    """
    every_model = list(stored_models(snapshot))
    shown = shown_models(snapshot, model)
    read = partial(scan, snapshot, checked=not portable)
    image_only = image_only_models(snapshot)
    views = _stored_views(read, shown) | _public_views(read, every_model, shown, image_only)
    views["layer_features"] = _layer_features(layer_parts(snapshot, shown[0]) if shown else ())
    views["index_files"] = _index_files(snapshot, shown)
    if len(shown) > 1:
        views = {name: query for name, query in views.items() if name not in _ONE_MODEL_VIEWS}
    # A lazy view opens its files only once a query uses it.
    option = "" if portable else " WITH (DEFER_BINDING)"
    definitions = (f"CREATE VIEW {name}{option} AS {query}" for name, query in views.items())
    return ["CREATE SCHEMA stored", *definitions]


def _by_model(read: _Scan, table: Table, models: Sequence[str]) -> str:
    parts = [f"SELECT {literal(m)} AS model, * FROM {read(table, m)}" for m in models]
    return (
        " UNION ALL BY NAME ".join(parts) or f"SELECT NULL::VARCHAR AS model, * FROM {empty(table)}"
    )


def _stored_views(read: _Scan, models: Sequence[str]) -> dict[str, str]:
    shared = (
        tables.IMAGES,
        tables.TEXT_KEYS,
        tables.SETS,
        tables.DESCRIPTORS,
        tables.MASK_FEATURES,
        tables.CONCEPTS,
        tables.COPIES,
    )
    per_model = (
        tables.IMAGE_VECTORS,
        tables.LAYER_FEATURES,
        tables.TEXT_VECTORS,
        tables.SIMILARITIES,
        tables.FAILURES,
    )
    return {f"stored.{t.name}": f"SELECT * FROM {read(t)}" for t in shared} | {
        f"stored.{t.name}": _by_model(read, t, models) for t in per_model
    }


def _layer_features(parts: LayerParts) -> str:
    """A row for each part of an image's stored list."""
    ends = accumulate(part.width for part in parts)
    slices = ", ".join(
        f"{{part: {literal(part.name)}, vector: f.vector[{end - part.width + 1}:{end}]}}"
        for part, end in zip(parts, ends, strict=True)
    )
    return f"""SELECT i.dataset, i.image_id,
            unnest([{slices}]::STRUCT(part VARCHAR, vector FLOAT[])[], max_depth := 2)
        FROM stored.images i JOIN stored.layer_features f USING (image_key)"""


def _index_files(snapshot: Snapshot, models: Sequence[str]) -> str:
    rows = ", ".join(
        f"({literal(model)}, {literal(file.path)}, {file.rows})"
        for model in models
        for file in snapshot.files_of(tables.INDEX_FILES, model)
    )
    return f"""SELECT unnest([{rows}]::STRUCT(model VARCHAR, path VARCHAR, vectors BIGINT)[],
        max_depth := 2)"""


def _without_imported_vector(model: str) -> str:
    """No `embed` will ever give it one, so it must not count as pending."""
    return f""" UNION ALL
        SELECT dataset, image_id, {literal(model)}, path, 'no vector was imported', false, NULL
        FROM stored.images
        ANTI JOIN (FROM stored.image_vectors WHERE model = {literal(model)}) USING (image_key)"""


def _public_views(
    read: _Scan, every_model: Sequence[str], shown: Sequence[str], image_only: set[str]
) -> dict[str, str]:
    # NOCASE makes `label = class` true where the folder is NORMAL and the class is normal.
    image_columns = """i.dataset, i.image_id, i.path, i.label COLLATE NOCASE AS label, i.split,
        i.group_id, i.metadata"""
    needed = max(len(shown), 1)
    with_text = len(set(shown) - image_only)
    no_vector = "unused" if shown and not with_text else "pending"
    external = [model for model in shown if model.startswith(EXTERNAL_PREFIX)]
    return {
        # A failure stops counting when its row is removed, its file changes or a retry works.
        "failures": f"""
            SELECT f.dataset, f.image_id, f.model, f.path, f.reason, f.passing, f.failed_at
            FROM stored.failures f SEMI JOIN stored.images i
              ON i.dataset = f.dataset AND i.image_id = f.image_id AND i.path = f.path
             AND i.image_key IS NOT DISTINCT FROM f.image_key
            ANTI JOIN stored.image_vectors v ON v.model = f.model AND v.image_key = f.image_key
            {"".join(map(_without_imported_vector, external))}""",
        "images": f"""
            SELECT {image_columns},
                CASE WHEN v.models = {needed} THEN 'embedded'
                     WHEN coalesce(v.models, 0) + f.models = {needed} THEN 'failed'
                     ELSE 'pending' END AS status,
                i.masks, i.source, i.content_hash, i.frame, coalesce(i.pad, false) AS pad,
                i.volume, i.slice
            FROM stored.images i
            LEFT JOIN (SELECT image_key, count(*) AS models FROM stored.image_vectors GROUP BY ALL)
                v USING (image_key)
            LEFT JOIN (SELECT dataset, image_id, count(*) AS models FROM main.failures GROUP BY ALL)
                f USING (dataset, image_id)""",
        "descriptors": f"""
            SELECT d.set_name, d.class_name COLLATE NOCASE AS class, d.descriptor, d.position,
                d.class_name = s.positive AS is_positive,
                CASE WHEN v.models = {with_text} THEN 'embedded' ELSE '{no_vector}' END AS status,
                v.truncated, s.origin, s.created_at
            FROM stored.descriptors d JOIN stored.sets s USING (set_name)
            LEFT JOIN (
                SELECT text_key, count(*) AS models, bool_or(truncated) AS truncated
                FROM stored.text_vectors GROUP BY ALL
            ) v USING (text_key)""",
        # Texts are joined first, so that a filter on them becomes a filter on the Parquet scan.
        "similarities": """
            SELECT i.dataset, i.image_id, t.descriptor, s.similarity
            FROM stored.similarities s
            JOIN stored.text_keys t USING (text_key) JOIN stored.images i USING (image_key)""",
        "set_similarities": f"""
            SELECT {image_columns}, d.set_name, d.class_name COLLATE NOCASE AS class, d.descriptor,
                s.similarity
            FROM stored.similarities s
            JOIN stored.descriptors d USING (text_key) JOIN stored.images i USING (image_key)""",
        "all_similarities": f"""
            SELECT s.model, i.dataset, i.image_id, t.descriptor, s.similarity
            FROM ({_by_model(read, tables.SIMILARITIES, every_model)}) s
            JOIN stored.text_keys t USING (text_key) JOIN stored.images i USING (image_key)""",
        "image_vectors": """
            SELECT i.dataset, i.image_id, v.vector, v.computed_on
            FROM stored.images i JOIN stored.image_vectors v USING (image_key)""",
        "text_vectors": """
            SELECT t.descriptor, v.vector, v.truncated, v.computed_on
            FROM stored.text_keys t JOIN stored.text_vectors v USING (text_key)""",
        "mask_features": """
            SELECT i.dataset, i.image_id, 4 * pi() * area / perimeter ** 2 AS roundness,
                area / (box_width * box_height) AS rectangularity,
                area, perimeter, box_width, box_height
            FROM stored.images i JOIN stored.mask_features USING (image_key) WHERE area > 0""",
        "copies": """
            SELECT i.dataset, i.image_id, c.cluster, c.correlation
            FROM stored.images i JOIN stored.copies c
              ON c.content_hash = i.content_hash AND c.frame IS NOT DISTINCT FROM i.frame
            WHERE c.cluster IS NOT NULL""",
        "concepts": f"""
            SELECT dataset, image_id, concept COLLATE NOCASE AS concept, split,
                {MODALITY} AS modality
            FROM (SELECT dataset, image_id, unnest(concepts) AS concept FROM stored.concepts)
            JOIN stored.images USING (dataset, image_id)""",
        # A prediction goes when its image does, or changes.
        "predictions": f"""
            SELECT dataset, image_id, method, model, concept COLLATE NOCASE AS concept, score,
                settings, predicted_at
            FROM (
                SELECT *, unnest(concepts) AS concept, unnest(scores) AS score
                FROM {read(tables.PREDICTIONS)}
                WHERE model IS NULL OR list_contains([{", ".join(map(literal, shown))}], model)
            ) SEMI JOIN stored.images USING (dataset, image_id, image_key)""",
        "indexes": f"""
            SELECT model, sum(vectors)::BIGINT AS vectors, sum(trained_on)::BIGINT AS trained_on,
                min(image_recall) AS image_recall, sum(image_shortlist)::BIGINT AS image_shortlist,
                min(text_recall) AS text_recall, sum(text_shortlist)::BIGINT AS text_shortlist,
                max(built_at) AS built_at
            FROM ({_by_model(read, tables.INDEXES, shown)}) GROUP BY model""",
        "index_ids": """SELECT dataset, image_id, image_key AS index_id FROM stored.images
            WHERE image_key IS NOT NULL""",
        "generations": f"SELECT * FROM {read(tables.GENERATIONS)}",
        "models": f"SELECT * FROM {read(tables.MODELS)}",
        "runs": f"""SELECT * REPLACE (coalesce(outcome, 'done') AS outcome)
            FROM {read(tables.RUNS)}""",
        "nights": f"SELECT * FROM {read(tables.NIGHTS)}",
        "removals": f"""SELECT kind, dataset, name, removed_at, bool_and(erased) AS erased
            FROM {read(tables.REMOVALS)} GROUP BY ALL""",
        "sources": f"SELECT dataset, source, options FROM {read(tables.SOURCES)}",
    }
