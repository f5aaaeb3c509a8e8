"""Model names, of any back end. Nothing here imports torch."""

from collections.abc import Collection
from pathlib import Path

from lexiscope.jobs.models.backends import backend_of
from lexiscope.jobs.models.hugging_face import names as hub_names
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.models import EXTERNAL_PREFIX

PUBLISHED_MODEL = "ViT-bigG-14/laion2b_s39b_b160k"
SMALL_MODEL = "ViT-B-32-quickgelu/openai"


def stored_name(name: str, stored: Collection[str]) -> str | None:
    """The store's name for a model that `embed` was given as `name`."""
    spellings = [name, absolute_name(name), *backend_of(name).other_spellings(name, stored)]
    return next((spelling for spelling in spellings if spelling in stored), None)


def absolute_name(name: str, base: Path = Path()) -> str:
    if name.startswith(EXTERNAL_PREFIX):
        return name
    absolute = backend_of(name).absolute_name(name, base)
    # A bare folder that is not open_clip's may be one of transformers.
    if absolute == name and (base / Path(name).expanduser() / hub_names.CONFIG_NAME).is_file():
        return hub_names.absolute_name(name, base)
    return absolute


def is_local(name: str) -> bool:
    return backend_of(name).is_local(name)


def check_can_run(name: str) -> None:
    if name.startswith(EXTERNAL_PREFIX):
        raise LexiscopeError(
            f"{name} cannot be run, as its vectors were imported; add more vectors with "
            "`import-vectors`, or run another model with `embed --model`"
        )
