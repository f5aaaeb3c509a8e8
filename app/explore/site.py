"""What the viewer asks for: its own files, its first state, pictures, SQL and a selection.

The page at `near/N/` is the same viewer, with the images ranked by picture or descriptor N.
"""

import io
import json
import mimetypes
import re
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa

from lexiscope.explore.charts import HEAD, viewer_settings
from lexiscope.jobs.images.previews import PictureSource
from lexiscope.queries.overview import Overview
from lexiscope.render.output import Format, as_bytes

_PAGES_KEPT = 4
# The page sends SQL. It may read the one table, and reach no file, extension or address.
_CLOSE_DATABASE = """
    SET temp_directory = '';
    SET autoinstall_known_extensions = false;
    SET autoload_known_extensions = false;
    SET enable_external_access = false;
    SET lock_configuration = true"""
_BYTES = "application/octet-stream"


class Reply(NamedTuple):
    status: HTTPStatus
    kind: str
    body: bytes


def refusal(status: HTTPStatus, reason: str) -> Reply:
    return Reply(status, "text/plain; charset=utf-8", reason.encode())


class Site:
    def __init__(self, overview: Overview, pictures: PictureSource, viewer: Path) -> None:
        self._overview, self._pictures = overview, pictures
        self._files = {f.relative_to(viewer).as_posix(): f for f in viewer.rglob("*.*")}
        self._database = lru_cache(_PAGES_KEPT)(self._new_database)

    def reply(self, path: str, body: bytes) -> Reply:
        try:
            return Reply(HTTPStatus.OK, *self._content(path, body))
        except LookupError:
            return refusal(HTTPStatus.NOT_FOUND, "the explorer has no such page")
        except (duckdb.Error, TypeError, ValueError) as error:
            return refusal(HTTPStatus.BAD_REQUEST, str(error))

    def _content(self, path: str, body: bytes) -> tuple[str, bytes]:
        near = None
        if page := re.fullmatch(r"near/(\d+)/(.*)", path):
            near, path = int(page[1]), page[2]
        if picture := re.fullmatch(r"pictures/(\d+)", path):
            return "image/png", self._pictures.png(int(picture[1]))
        if path == "data/metadata.json":
            return "application/json", json.dumps(viewer_settings(self._overview, near)).encode()
        if path == "data/query":
            return _BYTES, _as_stream(self._select(near, json.loads(body)["sql"]))
        if path == "data/selection":
            return _BYTES, self._selection(near, **json.loads(body))
        if not path:
            index = self._files["index.html"].read_text()
            return "text/html", index.replace("<head>", "<head>" + HEAD).encode()
        file = self._files[path]
        return mimetypes.guess_type(file)[0] or _BYTES, file.read_bytes()

    def _selection(self, near: int | None, format: str, predicate: str | None = None) -> bytes:
        """Any further column would become metadata in `add --labels`."""
        query = f"SELECT image_id, label FROM dataset WHERE {predicate or 'true'} ORDER BY picture"
        rows = self._select(near, query)
        if format == "jsonl":
            return "".join(json.dumps(row) + "\n" for row in rows.to_pylist()).encode()
        return as_bytes(rows, Format(format))

    def _select(self, near: int | None, query: str) -> pa.Table:
        with self._database(near).cursor() as cursor:
            (statement,) = cursor.extract_statements(query)
            if statement.type != duckdb.StatementType.SELECT:
                raise ValueError("the explorer runs only SELECT")
            return cursor.sql(query).to_arrow_table()

    def _new_database(self, near: int | None) -> duckdb.DuckDBPyConnection:
        database = duckdb.connect()
        rows = self._overview.table if near is None else self._overview.around(near)
        database.from_arrow(rows).create("dataset")
        return database.execute(_CLOSE_DATABASE)


def _as_stream(rows: pa.Table) -> bytes:
    stream = io.BytesIO()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_table(rows)
    return stream.getvalue()
