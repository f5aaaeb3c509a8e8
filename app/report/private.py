"""What a page says in place of a path, a file name or a value that it must not show.

Paths and file names often hold patients' names, so the page leaves them out unless asked.
"""

import re

from lexiscope.jobs.descriptors.builtin_sets import PREFIX
from lexiscope.jobs.models.names import is_local
from lexiscope.store.models import ModelIdentity

_PATH = re.compile(r"^[/~.]|^\w:|/.*/|\\|\.(gguf|safetensors|bin|pth?)$")


def reason_without_paths(reason: str) -> str:
    # A mask's fault names two files. A name may hold ": " too, so only the last part is safe.
    return f"its mask: {reason.rpartition(': ')[2]}" if reason.startswith("mask ") else reason


def model_without_path(model: ModelIdentity) -> str:
    if not is_local(model.model):
        return model.model
    has_own_config = model.architecture.startswith("{")
    named = "" if has_own_config else f"{model.architecture} with "
    return f"{named}local weights"


def llm_without_path(llm: str) -> str:
    """A local server may call its model by the path of its weights, not by OWNER/NAME."""
    return "a local LLM" if _PATH.search(llm) else llm


def origin_without_file(origin: str) -> str:
    return origin if origin.startswith(PREFIX) else "an imported file"
