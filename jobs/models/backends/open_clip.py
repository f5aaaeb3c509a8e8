"""open_clip: `ARCH/TAG`, `ARCH/FILE`, `ARCH:TAG/FILE`, `hf-hub:ORG/REPO` or `local-dir:FOLDER`."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from lexiscope.jobs.models.backends import Backend
from lexiscope.jobs.models.clip import names
from lexiscope.store.common.reporting import Reporter

if TYPE_CHECKING:
    from lexiscope.jobs.models.towers import TorchModel


class OpenClip(Backend):
    prefix = ""  # so it gets every name that no other back end takes
    absolute_name = staticmethod(names.absolute_name)
    local_weights = staticmethod(names.local_weights)
    other_spellings = staticmethod(names.other_spellings)

    def load(self, name: str, reporter: Reporter) -> "TorchModel":
        from lexiscope.jobs.models.clip import checkpoints, loading

        if names.is_checkpoint(name):
            checkpoints.note_doubtful_preprocessing(name, reporter)
        return loading.load_model(name)

    def checked_name(self, name: str, stored: Collection[str], reporter: Reporter) -> str:
        from lexiscope.jobs.models.clip.loading import checked_name

        return checked_name(name, stored, reporter)

    def dimensions(self, name: str) -> int | None:
        import open_clip

        architecture = names.parts_of(name)[0]
        if architecture not in open_clip.list_models():
            return None
        return int(open_clip.get_model_config(architecture)["embed_dim"])

    def is_local(self, name: str) -> bool:
        return names.is_checkpoint(name) or name.startswith(names.FOLDER_PREFIX)


BACKEND = OpenClip()
