"""Which columns of a concept or metadata file hold the ids and the concepts."""

import re
from pathlib import Path

from lexiscope.jobs.sheets.cells import column_key
from lexiscope.store.common.errors import LexiscopeError, listing

# The preferred first. Beside a file name, a bare `id` is often only the row's number.
_ID_COLUMNS = (
    "imageid",
    "filename",
    "file",
    "imagepath",
    "path",
    "image",
    "imagename",
    "id",
    "name",
    "imagefilename",
)
_ENDS_LIKE_AN_ID = re.compile(r"\D*([\s_-](?i:id|index|name|file|filename|path)|[a-z]I[Dd])")
_CONCEPT_COLUMNS = [
    re.compile(rf"[a-z]*{kind}s?(ids?)?\d*") for kind in ("cui", "concept", "label", "tag")
]
_SURELY_A_HEADER = ("cuis", "concepts", "labels", "tags")
_QUALIFIERS = ("present", "value", "score", "probability")


def is_id_column(name: str) -> bool:
    return column_key(name) in _ID_COLUMNS or bool(_ENDS_LIKE_AN_ID.fullmatch(name))


def is_header(cells: list[str]) -> bool:
    """A concept that happens to be called `image` does not make its row one."""
    keys = list(map(column_key, cells))
    has_concepts = any(pattern.fullmatch(key) for pattern in _CONCEPT_COLUMNS for key in keys)
    return (
        is_id_column(cells[0])
        or (has_concepts and any(map(is_id_column, cells)))
        or any(key in _SURELY_A_HEADER for key in keys[1:])
    )


def id_column(header: list[str]) -> int:
    keys = list(map(column_key, header))
    usual = (keys.index(name) for name in _ID_COLUMNS if name in keys)
    return next(usual, next((at for at, name in enumerate(header) if is_id_column(name)), 0))


def concept_columns(path: Path, header: list[str]) -> list[int]:
    keys = {at: column_key(name) for at, name in enumerate(header) if name}
    keys.pop(id_column(header), None)
    if not set(keys.values()) & set(_QUALIFIERS):
        for pattern in _CONCEPT_COLUMNS:
            if found := [at for at, key in keys.items() if pattern.fullmatch(key)]:
                if len({keys[at].rstrip("0123456789") for at in found}) == 1:
                    return found
                break
        else:
            if len(keys) == 1 and not any("caption" in key for key in keys.values()):
                return list(keys)
    raise LexiscopeError(
        f"{path} needs one column, named CUIs or concepts, that lists the concepts that each image "
        f"has; its columns are: {listing(filter(None, header))}"
    )
