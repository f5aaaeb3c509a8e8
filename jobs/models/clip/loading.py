"""Loading open_clip models, and refusing the cases in which it would give wrong vectors.

A checkpoint file does not state its preprocessing, so the model's name does: `ARCH:TAG/FILE` has
the tag's, and `ARCH/FILE` has open_clip's default.
"""

import json
import logging
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.pretrained import download_pretrained_from_hf
from open_clip.transform import PreprocessCfg, merge_preprocess_dict
from torch.overrides import TorchFunctionMode

from lexiscope.jobs.models.clip import names
from lexiscope.jobs.models.clip.towers import ClipModel
from lexiscope.jobs.models.encoder import cannot_load
from lexiscope.store.common.errors import LexiscopeError, listing, unknown
from lexiscope.store.common.files import hash_file
from lexiscope.store.common.reporting import SILENT, Reporter
from lexiscope.store.models import ModelIdentity, Preprocessing

_STEPS = ("mean", "std", "interpolation", "resize_mode", "fill_color")


def checked_name(name: str, stored: Collection[str], reporter: Reporter) -> str:
    """Refuse a name that has no weights, and correct one whose activation does not fit them."""
    if name.startswith(names.FOLDER_PREFIX):
        _note_unstated_preprocessing(name, reporter)
    if name.startswith((names.HUB_PREFIX, names.FOLDER_PREFIX)):
        return name
    architecture, tag, _ = names.parts_of(name)
    if architecture not in open_clip.list_models():
        published = [f"{model}/{weights}" for model, weights in open_clip.list_pretrained()]
        raise unknown("model", name, [*stored, *published])
    if names.local_weights(name):
        return _checkpoint_name(name, reporter)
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
        plain = architecture.removesuffix(names.QUICK_GELU)
        architecture = plain + names.QUICK_GELU if quick else plain
        if not open_clip.get_pretrained_cfg(architecture, tag):
            raise LexiscopeError(
                f"{name} was trained with another activation function; choose other weights"
            )
        reporter.note(f"Using {architecture}/{tag}: {name} has the wrong activation")
    return f"{architecture}/{tag}"


def load_model(name: str, reporter: Reporter = SILENT) -> ClipModel:
    has_own_config = name.startswith((names.HUB_PREFIX, names.FOLDER_PREFIX))
    architecture, tag, file = (name, "", "") if has_own_config else names.parts_of(name)
    if file:
        _note_doubtful_preprocessing(name, reporter)
    local = names.local_weights(name)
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
                    force_preprocess_cfg=_tag_preprocessing(architecture, tag) if file else None,
                )
            # Loading it ourselves makes sure that the file hashed is the file used, all of it.
            open_clip.load_checkpoint(model, str(weights), strict=True, weights_only=True)
        config = open_clip.get_model_config(architecture)
        identity = ModelIdentity(
            model=name,
            architecture=json.dumps(config, sort_keys=True) if has_own_config else architecture,
            weights_hash=weights_hash.result(),
            preprocessing=_preprocessing_of(model),
            dimensions=config["embed_dim"],
        )
        tokenizer = _tokenizer(architecture)
    except Exception as error:  # the hub, torch and open_clip each raise their own kinds
        raise cannot_load(name, error) from error
    return ClipModel(identity, model.eval().requires_grad_(False), tokenizer)


def _tokenizer(architecture: str) -> Any:
    try:
        return open_clip.get_tokenizer(architecture)
    except OSError:
        # SigLIP's tokenizer has no config.json and needs none. But transformers asks for one, and
        # takes the plain 404 of a hub's mirror for a lost connection.
        from transformers import PreTrainedConfig

        return open_clip.get_tokenizer(architecture, config=PreTrainedConfig())


def _preprocessing_of(model: Any) -> Preprocessing:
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
    if architecture.startswith(names.HUB_PREFIX):
        return Path(download_pretrained_from_hf(architecture.removeprefix(names.HUB_PREFIX)))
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


def _tag_preprocessing(architecture: str, tag: str) -> dict[str, Any]:
    """With no tag, open_clip's default, which is OpenAI's."""
    steps = merge_preprocess_dict(PreprocessCfg(), open_clip.get_pretrained_cfg(architecture, tag))
    return {step: steps[step] for step in _STEPS}


def _checkpoint_name(name: str, reporter: Reporter) -> str:
    """The name of a checkpoint that is new to the store, with a tag if it needs one."""
    architecture, tag, file = names.parts_of(name)
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if tag:
        tag = tag.lower().replace("-", "_")
        if tag not in tags:
            raise unknown(f"tag of {architecture}", tag, tags, hint="leave the tag out")
        return f"{architecture}:{tag}/{file}"
    if not tags:
        reporter.note(
            f"{architecture} has no published weights, so the checkpoint gets open_clip's default "
            "preprocessing, which is OpenAI's. For another, use a local-dir: folder."
        )
    if not _tags_unlike(architecture, ""):
        return name
    if others := _tags_unlike(architecture, tags[0]):
        raise LexiscopeError(
            f"the published weights of {architecture} differ in their preprocessing (compare "
            f"{tags[0]} and {others[0]}), and a checkpoint does not state its own; {_remedy(name)}"
        )
    tagged = f"{architecture}:{tags[0]}/{file}"
    reporter.note(f"Using {tagged}: all published weights of {architecture} are preprocessed alike")
    return tagged


def _note_doubtful_preprocessing(name: str, reporter: Reporter) -> None:
    """A store may hold a checkpoint with the default, although its architecture has others."""
    architecture, tag, _ = names.parts_of(name)
    if not tag and (others := _tags_unlike(architecture, "")):
        reporter.note(
            f"This store keeps {name} with OpenAI's preprocessing. If the checkpoint was trained "
            f"from {listing(others)}, that is wrong. To embed it again as another model, "
            f"{_remedy(name)}"
        )


def _note_unstated_preprocessing(name: str, reporter: Reporter) -> None:
    path = Path(name.removeprefix(names.FOLDER_PREFIX), names.CONFIG_NAME)
    with suppress(OSError, ValueError, TypeError):  # loading the model reports a bad file
        if "preprocess_cfg" not in json.loads(path.read_bytes()):
            reporter.note(f"{path} has no preprocess_cfg, so the model gets OpenAI's preprocessing")


def _tags_unlike(architecture: str, tag: str) -> list[str]:
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    expected = _tag_preprocessing(architecture, tag)
    return [other for other in tags if _tag_preprocessing(architecture, other) != expected]


def _remedy(name: str) -> str:
    architecture, _, file = names.parts_of(name)
    tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture))
    return (
        f"name the weights that it was trained from, as --model {architecture}:TAG/{file}, or give "
        f"a folder that also holds its open_clip_config.json; the tags are: {tags}"
    )
