"""The preprocessing of a local checkpoint, which its file does not state.

A name fixes it for good: `ARCH:TAG/FILE` has the tag's, and `ARCH/FILE` has open_clip's default.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import open_clip
from open_clip.transform import PreprocessCfg, merge_preprocess_dict

from lexiscope.jobs.models.clip.names import CONFIG_NAME, FOLDER_PREFIX, parts_of
from lexiscope.store.common.errors import LexiscopeError, listing, unknown
from lexiscope.store.common.reporting import Reporter

_STEPS = ("mean", "std", "interpolation", "resize_mode", "fill_color")


def tag_preprocessing(architecture: str, tag: str) -> dict[str, Any]:
    """With no tag, open_clip's default, which is OpenAI's."""
    steps = merge_preprocess_dict(PreprocessCfg(), open_clip.get_pretrained_cfg(architecture, tag))
    return {step: steps[step] for step in _STEPS}


def checkpoint_name(name: str, reporter: Reporter) -> str:
    """The name of a checkpoint that is new to the store, with a tag if it needs one."""
    architecture, tag, file = parts_of(name)
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if tag:
        tag = tag.lower().replace("-", "_")
        if tag not in tags:
            raise unknown(f"tag of {architecture}", tag, tags, hint="leave the tag out")
        return f"{architecture}:{tag}/{file}"
    if not tags:
        reporter.note(
            f"{architecture} has no published weights, so the checkpoint gets open_clip's default "
            "preprocessing, which is OpenAI's. A local-dir: folder can state another."
        )
    if not _tags_unlike(architecture, ""):
        return name
    if others := _tags_unlike(architecture, tags[0]):
        raise LexiscopeError(
            f"the published weights of {architecture} differ in their preprocessing ({tags[0]} "
            f"and {others[0]} do), and a checkpoint does not state its own; {_remedy(name)}"
        )
    tagged = f"{architecture}:{tags[0]}/{file}"
    reporter.note(f"Using {tagged}: all published weights of {architecture} preprocess alike")
    return tagged


def note_doubtful_preprocessing(name: str, reporter: Reporter) -> None:
    """For a checkpoint that a store holds with the default, where its architecture has others."""
    architecture, tag, _ = parts_of(name)
    if not tag and (others := _tags_unlike(architecture, "")):
        reporter.note(
            f"This store keeps {name} with OpenAI's preprocessing. If the checkpoint was trained "
            f"from {listing(others)}, that is wrong. To embed it again as another model, "
            f"{_remedy(name)}"
        )


def note_unstated_preprocessing(name: str, reporter: Reporter) -> None:
    """For a model folder, whose configuration may leave its preprocessing out."""
    path = Path(name.removeprefix(FOLDER_PREFIX), CONFIG_NAME)
    with suppress(OSError, ValueError, TypeError):  # loading the model reports a bad file
        if "preprocess_cfg" not in json.loads(path.read_bytes()):
            reporter.note(f"{path} has no preprocess_cfg, so the model gets OpenAI's preprocessing")


def _tags_unlike(architecture: str, tag: str) -> list[str]:
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    own = tag_preprocessing(architecture, tag)
    return [other for other in tags if tag_preprocessing(architecture, other) != own]


def _remedy(name: str) -> str:
    architecture, _, file = parts_of(name)
    tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture))
    return (
        f"name the weights that it was trained from, as --model {architecture}:TAG/{file}, or give "
        f"a folder that also holds its open_clip_config.json; the tags are: {tags}"
    )
