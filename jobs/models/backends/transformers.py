"""transformers: `transformers:ORG/REPO`, `transformers:ORG/REPO@REVISION` or `transformers:DIR`."""

import importlib.util
from collections.abc import Collection
from typing import TYPE_CHECKING

from lexiscope.jobs.models.backends import Backend
from lexiscope.jobs.models.hugging_face import checkpoint, names
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter

if TYPE_CHECKING:
    from lexiscope.jobs.models.towers import TorchModel


def _load(name: str, reporter: Reporter, revision: str | None = None) -> "TorchModel":
    _check_installed(name)
    from lexiscope.jobs.models.hugging_face.loading import load_model

    return load_model(name, revision)


def _checked_name(name: str, stored: Collection[str], reporter: Reporter) -> str:
    if not names.folder_of(name):
        names.repository_of(name)
    _check_installed(name)
    return name


def _check_installed(name: str) -> None:
    if importlib.util.find_spec("transformers") is None:
        raise LexiscopeError(
            f"{name} needs the library transformers; in Lexiscope's folder: "
            "pip install '.[transformers]'"
        )


BACKEND = Backend(
    prefix=names.PREFIX,
    load=_load,
    load_revision=_load,
    checked_name=_checked_name,
    is_local=lambda name: names.folder_of(name) is not None,
    absolute_name=names.absolute_name,
    local_weights=checkpoint.local_weights,
)
