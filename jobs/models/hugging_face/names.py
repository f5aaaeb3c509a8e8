"""The parts of a transformers model's name."""

import re
from pathlib import Path

from lexiscope.store.common.errors import LexiscopeError

PREFIX = "transformers:"
CONFIG_NAME = "config.json"
_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)


def absolute_name(name: str, base: Path) -> str:
    """As in transformers, a model's folder comes before a repository of the same name."""
    written = name.removeprefix(PREFIX)
    folder = base / Path(written).expanduser()
    if written.startswith((".", "~", "/")) or (folder / CONFIG_NAME).is_file():
        return f"{PREFIX}{folder.resolve()}"
    return name


def folder_of(name: str) -> Path | None:
    """Of an absolute name."""
    path = Path(name.removeprefix(PREFIX))
    return path if path.is_absolute() else None


def repository_of(name: str) -> tuple[str, str | None]:
    """With the revision, if the name has one."""
    parts = _REPOSITORY.fullmatch(name.removeprefix(PREFIX))
    if not parts:
        raise LexiscopeError(
            f"unknown model {name!r}; after {PREFIX} give ORG/REPO, ORG/REPO@REVISION, or a "
            f"folder that has a {CONFIG_NAME}"
        )
    return parts[1], parts[2]
