"""The parts of open_clip's model names, and the weights files of local models."""

from collections.abc import Collection
from pathlib import Path

from lexiscope.store.common.errors import LexiscopeError, listing

HUB_PREFIX = "hf-hub:"
FOLDER_PREFIX = "local-dir:"
QUICK_GELU = "-quickgelu"
CONFIG_NAME = "open_clip_config.json"
_WEIGHTS_ENDINGS = (".safetensors", ".bin", ".pt", ".pth")


def other_spellings(name: str, stored: Collection[str]) -> list[str]:
    """`embed` may have corrected the activation, or added a tag to a checkpoint."""
    spellings = [name.replace("/", f"{QUICK_GELU}/", 1)]
    if is_checkpoint(name):
        tagged = [other for other in stored if _without_tag(other) == absolute_name(name, Path())]
        spellings += tagged if len(tagged) == 1 else []
    return spellings


def parts_of(name: str) -> tuple[str, str, str]:
    """The architecture, tag and file of `ARCH/TAG`, `ARCH/FILE` or `ARCH:TAG/FILE`."""
    first, _, rest = name.partition("/")
    if not is_checkpoint(name):
        return first, rest, ""
    architecture, _, tag = first.partition(":")
    return architecture, tag, rest


def _without_tag(name: str) -> str:
    architecture, _, file = parts_of(name)
    return f"{architecture}/{file}"


def absolute_name(name: str, base: Path) -> str:
    if name.startswith(HUB_PREFIX):
        return name
    folder = base / Path(name.removeprefix(FOLDER_PREFIX)).expanduser()
    if name.startswith(FOLDER_PREFIX) or (folder / CONFIG_NAME).is_file():
        return f"{FOLDER_PREFIX}{folder.resolve()}"
    architecture, _, weights = name.partition("/")
    if architecture and weights.endswith(_WEIGHTS_ENDINGS):
        path = base / Path(weights).expanduser()
        # The file itself may be a link into a cache, whose target has no file ending.
        return f"{architecture}/{path.parent.resolve() / path.name}"
    return name


def is_checkpoint(name: str) -> bool:
    """A bare weights file, with no configuration beside it."""
    prefixes = (HUB_PREFIX, FOLDER_PREFIX)
    return name.endswith(_WEIGHTS_ENDINGS) and not name.startswith(prefixes)


def local_weights(name: str) -> Path | None:
    if name.startswith(FOLDER_PREFIX):
        return _weights_in(Path(name.removeprefix(FOLDER_PREFIX)))
    if not is_checkpoint(name):
        return None
    path = Path(name.partition("/")[2])
    if not path.is_file():
        raise LexiscopeError(f"the weights file {path} of model {name!r} does not exist")
    return path


def _weights_in(folder: Path) -> Path:
    if not (folder / CONFIG_NAME).is_file():
        raise LexiscopeError(f"the model folder {folder} has no {CONFIG_NAME}")
    files = sorted(path for path in folder.iterdir() if path.suffix in _WEIGHTS_ENDINGS)
    # A copy of a hub repository holds the same weights in several formats.
    standard = [path for path in files if path.name.startswith("open_clip_")]
    safe = [path for path in standard or files if path.suffix == ".safetensors"]
    candidates = safe or standard or files
    if len(candidates) != 1:
        found = listing(path.name for path in candidates)
        raise LexiscopeError(f"the model folder {folder} needs one weights file; it has: {found}")
    return candidates[0]
