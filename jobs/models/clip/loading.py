"""Loading open_clip models, and refusing the cases in which it would give wrong vectors."""

import json
import logging
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.pretrained import download_pretrained_from_hf
from torch.overrides import TorchFunctionMode

from lexiscope.jobs.models.clip.checkpoints import (
    checkpoint_name,
    note_unstated_preprocessing,
    tag_preprocessing,
)
from lexiscope.jobs.models.clip.names import (
    FOLDER_PREFIX,
    HUB_PREFIX,
    QUICK_GELU,
    local_weights,
    parts_of,
)
from lexiscope.jobs.models.clip.towers import ClipModel
from lexiscope.store.common.errors import LexiscopeError, listing, unknown
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import ModelIdentity, Preprocessing
from lexiscope.store.upkeep.integrity import hash_file


def checked_name(name: str, stored: Collection[str], reporter: Reporter) -> str:
    """Refuse a name that has no weights, and correct one whose activation does not fit them."""
    if name.startswith(FOLDER_PREFIX):
        note_unstated_preprocessing(name, reporter)
    if name.startswith((HUB_PREFIX, FOLDER_PREFIX)):
        return name
    architecture, tag, _ = parts_of(name)
    if architecture not in open_clip.list_models():
        published = [f"{model}/{weights}" for model, weights in open_clip.list_pretrained()]
        raise unknown("model", name, [*stored, *published])
    if local_weights(name):
        return checkpoint_name(name, reporter)
    weights = open_clip.get_pretrained_cfg(architecture, tag)
    if not weights:
        tags = listing(open_clip.list_pretrained_tags_by_model(architecture))
        problem = f"unknown weights {tag!r}" if tag else "no weights named"
        raise LexiscopeError(
            f"{problem} in model {name!r}; after {architecture}/ give a checkpoint file, "
            f"or choose from: {tags}"
        )
    tag = tag.lower().replace("-", "_")
    quick = weights.get("quick_gelu", False)
    if quick != open_clip.get_model_config(architecture).get("quick_gelu", False):
        architecture = architecture + QUICK_GELU if quick else architecture.removesuffix(QUICK_GELU)
        if not open_clip.get_pretrained_cfg(architecture, tag):
            raise LexiscopeError(f"the weights of {name} need another activation; choose others")
        reporter.note(
            f"Using {architecture}/{tag}: {name} has the wrong activation for its weights"
        )
    return f"{architecture}/{tag}"


def load_model(name: str) -> ClipModel:
    has_own_config = name.startswith((HUB_PREFIX, FOLDER_PREFIX))
    architecture, tag, file = (name, "", "") if has_own_config else parts_of(name)
    local = local_weights(name)
    try:
        weights = local or _download(architecture, tag)
        with ThreadPoolExecutor(1) as hashing:
            weights_hash = hashing.submit(hash_file, weights)
            with _no_warning_of_random_weights(), _SkipRandomFill():
                model = open_clip.create_model(
                    architecture,
                    None if local else tag,
                    load_weights=False,
                    pretrained_text=False,
                    force_preprocess_cfg=tag_preprocessing(architecture, tag) if file else None,
                )
            # Loading it ourselves makes sure that the file hashed is the file used, all of it.
            open_clip.load_checkpoint(model, str(weights), strict=True, weights_only=True)
        config = open_clip.get_model_config(architecture)
        identity = ModelIdentity(
            model=name,
            architecture=json.dumps(config, sort_keys=True) if has_own_config else architecture,
            weights_hash=weights_hash.result(),
            preprocessing=preprocessing_of(model),
            dimensions=config["embed_dim"],
        )
        tokenizer = open_clip.get_tokenizer(architecture)
    except Exception as error:  # the hub, torch and open_clip each raise their own kinds
        cause = " ".join(str(error).split())[:300]
        raise LexiscopeError(f"cannot load the model {name}: {cause}") from error
    return ClipModel(identity, model.eval().requires_grad_(False), tokenizer)


def preprocessing_of(model: Any) -> Preprocessing:
    config = open_clip.get_model_preprocess_cfg(model)
    size = config["size"]
    height, width = (size, size) if isinstance(size, int) else size
    return Preprocessing(
        height=height,
        width=width,
        resize_mode=config["resize_mode"],
        interpolation=config["interpolation"],
        fill=config["fill_color"],
        mean=list(config["mean"]),
        std=list(config["std"]),
    )


def _download(architecture: str, tag: str) -> Path:
    if architecture.startswith(HUB_PREFIX):
        return Path(download_pretrained_from_hf(architecture.removeprefix(HUB_PREFIX)))
    return Path(open_clip.download_pretrained(open_clip.get_pretrained_cfg(architecture, tag)))


class _SkipRandomFill(TorchFunctionMode):
    """Skips the random starting weights, which take most of the time to load a large model."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_"):
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, torch.nn.Parameter):
                return tensor
        return func(*args, **kwargs)


@contextmanager
def _no_warning_of_random_weights() -> Iterator[None]:
    logger = logging.getLogger("open_clip.factory")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
