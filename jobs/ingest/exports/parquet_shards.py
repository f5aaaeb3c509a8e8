"""One Parquet file with images inside: what its columns are, and what each row says."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from lexiscope.jobs.ingest.exports.listings import BOXES, Record, box_classes
from lexiscope.jobs.ingest.image_files.folder_names import is_structure, split_of_file
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.cells import cell_text, column_key
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS
from lexiscope.jobs.ingest.tables.records import check_cell, is_text, opened_parquet
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing

_IMAGE_COLUMNS = ("image", "img", "pixelvalues", "imagebytes", "imagedata", "jpg", "png")
_MASK_COLUMN = re.compile(r".*masks?|labels?|annotations?|seg(mentation)?(map)?|gt|groundtruth")
SHARD_NAME = re.compile(r"(\w+)-\d{5}-of-(\d{5})")
_BATCH_ROWS = 1024
_CELL_BATCH_ROWS = 16
_NO_CLASS = re.compile("split|subset|partition|sex|gender|site|source|view|modality|patient|id$")


class Shard:
    def __init__(self, root: str, name: str, file: pq.ParquetFile, options: SourceOptions) -> None:
        self._path, self._name, self._file = f"{root}/{name}", name, file
        self._schema = file.schema_arrow
        columns = _file_columns(self._schema)
        self.image = _chosen(self._path, "path", options.path_column, _image_columns(self._schema))
        masks = [column for column in columns if column != self.image]
        if options.mask_column is None:
            masks = [column for column in masks if _MASK_COLUMN.fullmatch(column_key(column))]
        has_mask = options.mask_column or (masks and options.mask_column is None)
        self.mask = _chosen(self._path, "mask", options.mask_column, masks) if has_mask else None
        self.unused = [column for column in columns if column not in (self.image, self.mask)]
        self._features: dict[str, Any] = {}
        with suppress(KeyError, TypeError, ValueError):
            self._features = dict(
                json.loads(self._schema.metadata[b"huggingface"])["info"]["features"]
            )

    def only_class_column(self) -> str | None:
        """The one column whose classes the schema names, if none has a usual name for labels."""
        keys = {column_key(name) for name in self._schema.names if self._is_text(name)}
        if not keys.isdisjoint(USUAL_COLUMNS["label"]):
            return None
        named = [name for name in self._class_columns() if not _NO_CLASS.search(column_key(name))]
        return named[0] if len(named) == 1 else None

    def records(self) -> Iterator[Record]:
        split = split_of_shard(self._name)
        masks = self._files(self.mask) if self.mask else None
        for (image, _), fields in zip(self._files(self.image), self._fields(), strict=True):
            if self.mask and masks:
                mask, is_there = next(masks)
                fields[self.mask] = mask if is_there else ""
            yield image, split, fields

    def _class_columns(self) -> list[str]:
        named = (n for n, one in self._features.items() if '"ClassLabel"' in json.dumps(one))
        return [name for name in named if self._is_text(name) and name != BOXES]

    def _is_text(self, column: str) -> bool:
        return column in self._schema.names and is_text(self._schema.field(column).type)

    def _rows(self, columns: list[str]) -> Iterator[dict[str, Any]]:
        if not columns:
            yield from ({} for _ in range(self._file.metadata.num_rows))
            return
        for batch in self._file.iter_batches(_BATCH_ROWS, columns=columns):
            yield from batch.to_pylist()

    def _fields(self) -> Iterator[dict[str, str | None]]:
        columns = [n for n in self._schema.names if self._is_text(n) or n == BOXES]
        classes = set(self._class_columns())
        for number, row in enumerate(self._rows(columns), start=1):
            where = f"{self._path}, row {number}"
            named = {n: _with_names(where, v, self._features.get(n)) for n, v in row.items()}
            fields = {name: cell_text(value) for name, value in box_classes(named).items()}
            for text in fields.values():
                check_cell(where, text)
            yield fields | {n: None for n in fields if n in classes and named[n] is None}

    def _files(self, column: str) -> Iterator[tuple[str, bool]]:
        """Each cell's name inside the source, and whether it has a file."""
        kind = self._schema.field(column).type
        has_paths = pa.types.is_struct(kind) and kind.get_field_index("path") >= 0
        rows = self._rows([f"{column}.path"] if has_paths else [])
        for number, (row, is_inside) in enumerate(zip(rows, self._are_inside(column), strict=True)):
            written = ((row.get(column) or {}).get("path") or "").replace("\\", "/")
            if written and not is_inside:
                yield paths.join(posixpath.dirname(self._name), written), True
                continue
            # Padded, so that the order of the ids is the order in which the file reads fastest.
            name = f"{self._name}/{quote(column, safe=' ')}/{number:07d}"
            own = posixpath.basename(written).strip(". ")
            yield f"{name}/{own}" if own else name, is_inside

    def _are_inside(self, column: str) -> Iterator[bool]:
        """The statistics usually tell, so that the images need not be read."""
        leaves = [leaf.path for leaf in self._file.schema]
        leaf = column if column in leaves else f"{column}.bytes"
        for group in range(self._file.num_row_groups):
            described = self._file.metadata.row_group(group)
            counts = described.column(leaves.index(leaf)).statistics
            if counts is not None and counts.has_null_count and not counts.null_count:
                yield from [True] * described.num_rows
                continue
            for batch in self._file.iter_batches(_CELL_BATCH_ROWS, [group], [leaf]):
                cells = batch.column(0) if leaf == column else batch.column(0).flatten()[0]
                yield from cells.is_valid().to_pylist()


def _with_names(where: str, value: Any, feature: Any) -> Any:
    """A ClassLabel's numbers as their names, at any depth. -1 says that there is no label."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    if not isinstance(feature, dict):
        return value
    if "feature" in feature and "_type" in feature:  # a list, or a dictionary of lists
        return _with_names(where, value, feature["feature"])
    if isinstance(value, list):
        return [_with_names(where, item, feature) for item in value]
    if isinstance(value, dict):
        return {key: _with_names(where, item, feature.get(key)) for key, item in value.items()}
    if feature.get("_type") != "ClassLabel" or not cell_text(value).lstrip("-").isdecimal():
        return value
    number, names = int(value), feature.get("names")
    if names and number >= len(names):
        raise LexiscopeError(f"{where}: class {number} is none of {listing(map(str, names))}")
    return None if number < 0 else names[number] if names else number


def _file_columns(schema: pa.Schema) -> list[str]:
    """Those of Hugging Face's type `{bytes, path}`, and those of plain bytes."""

    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0 and holds_bytes(kind.field("bytes").type)
        return kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    return [field.name for field in schema if holds_bytes(field.type)]


def _image_columns(schema: pa.Schema) -> list[str]:
    return [name for name in _file_columns(schema) if not _MASK_COLUMN.fullmatch(column_key(name))]


def _chosen(path: str, role: str, named: str | None, columns: list[str]) -> str:
    if named:
        found = [column for column in columns if column_key(column) == column_key(named)]
    else:
        usual = _IMAGE_COLUMNS if role == "path" else ("mask",)
        found = [column for column in columns if column_key(column) in usual] or columns
    if len(found) != 1:
        raise LexiscopeError(
            f"{path} has files in the columns {listing(columns)}; name that of the "
            f"{'images' if role == 'path' else 'masks'} with --{role}-column",
            fix={f"{role}_column": columns[0]} if columns else None,
        )
    return found[0]


def count_images(path: str, options: SourceOptions) -> int:
    with opened_parquet(path) as file:
        schema = file.schema_arrow
        # Plain bytes may be a hash or a vector.
        wanted = (*_IMAGE_COLUMNS, column_key(options.path_column or ""))
        has_images = any(
            pa.types.is_struct(schema.field(name).type) or column_key(name) in wanted
            for name in _image_columns(schema)
        )
        return file.metadata.num_rows if has_images else 0


def split_of_shard(name: str) -> str | None:
    """In `ood-00000-of-00002.parquet` it may be any word."""
    found = SHARD_NAME.match(posixpath.basename(name))
    own = found[1] if found and not is_structure(found[1]) else None
    return own or split_of_file(name)
