"""open_clip: `ARCH/TAG`, `ARCH/FILE`, `ARCH:TAG/FILE`, `hf-hub:ORG/REPO` or `local-dir:FOLDER`."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from lexiscope.jobs.models.backends import Backend
from lexiscope.jobs.models.clip import names
from lexiscope.store.common.reporting import Reporter

if TYPE_CHECKING:
    from lexiscope.jobs.models.towers import TorchModel


def _load(name: str, reporter: Reporter) -> "TorchModel":
    from lexiscope.jobs.models.clip.loading import load_model

    return load_model(name, reporter)


def _checked_name(name: str, stored: Collection[str], reporter: Reporter) -> str:
    from lexiscope.jobs.models.clip.loading import checked_name

    return checked_name(name, stored, reporter)


def _dimensions(name: str) -> int | None:
    import open_clip

    architecture = names.parts_of(name)[0]
    if architecture not in open_clip.list_models():
        return None
    return int(open_clip.get_model_config(architecture)["embed_dim"])


BACKEND = Backend(
    prefix="",  # so it gets every name that no other back end takes
    load=_load,
    checked_name=_checked_name,
    other_spellings=names.other_spellings,
    dimensions=_dimensions,
    is_local=lambda name: names.is_checkpoint(name) or name.startswith(names.FOLDER_PREFIX),
    absolute_name=names.absolute_name,
    local_weights=names.local_weights,
)
