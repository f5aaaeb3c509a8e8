"""Loading a transformers checkpoint, and refusing one that would give wrong vectors."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from logging import ERROR
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import logging

from lexiscope.jobs.models.encoder import cannot_load
from lexiscope.jobs.models.hugging_face.checkpoint import hash_weights, open_checkpoint
from lexiscope.jobs.models.hugging_face.preprocessing import preprocessing_of
from lexiscope.jobs.models.hugging_face.texts import TextReader
from lexiscope.jobs.models.hugging_face.towers import (
    CLASS_TOKEN_MODELS,
    TransformersModel,
    image_features,
)
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.models import ModelIdentity, Preprocessing

_ONLY_DATA: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def load_model(name: str, revision: str | None = None) -> TransformersModel:
    try:
        with _quiet():
            return _load(name, revision)
    except Exception as error:  # the hub, torch and transformers each raise their own kinds
        raise cannot_load(name, error) from error


def _load(name: str, revision: str | None) -> TransformersModel:
    checkpoint = open_checkpoint(name, revision)
    architecture, folder = checkpoint.architecture, checkpoint.folder
    preprocessing = preprocessing_of(_image_processor(folder))
    with ThreadPoolExecutor(1) as hashing:
        weights = checkpoint.fetch_weights()
        weights_hash = hashing.submit(hash_weights, weights)
        network = _network(folder, use_safetensors=weights[0].suffix == ".safetensors")
    reader = None
    if hasattr(network, "get_text_features"):
        reader = TextReader(_tokenizer(folder), network.config)
    identity = ModelIdentity(
        model=name,
        architecture=architecture,
        weights_hash=weights_hash.result(),
        preprocessing=preprocessing,
        dimensions=_dimensions(network, preprocessing, reader),
        revision=checkpoint.commit,
        image_only=reader is None,
    )
    return TransformersModel(identity, network, reader)


def _image_processor(folder: Path) -> Any:
    if not any(folder.glob("*processor_config.json")):
        raise LexiscopeError(
            "it has no preprocessor_config.json, which says how to prepare an image; choose a "
            "model for images, saved with its processor"
        )
    loader: Any = transformers.AutoImageProcessor
    return loader.from_pretrained(folder, backend="pil", **_ONLY_DATA)


def _tokenizer(folder: Path) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_ONLY_DATA)
    # Without its files, transformers makes a tokenizer to which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise LexiscopeError("it has no vocabulary; save its tokenizer in the same folder")
    return tokenizer


def _network(folder: Path, *, use_safetensors: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, **_ONLY_DATA)
    loader: Any = transformers.AutoModel
    network, loaded = loader.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        use_safetensors=use_safetensors,
        weights_only=True,
        # Otherwise transformers, or the configuration, may fetch compiled code from the hub.
        use_kernels=False,
        attn_implementation=None,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they are reported, and refused below
        **_ONLY_DATA,
        **({"add_pooling_layer": False} if config.model_type in CLASS_TOKEN_MODELS else {}),
    )
    if random := [*loaded["missing_keys"], *(key for key, *_ in loaded["mismatched_keys"])]:
        raise LexiscopeError(
            f"its weights do not fit a {type(network).__name__}, so its vectors would be random; "
            f"it lacks {listing(sorted(random)[:3])}"
        )
    return network.eval().requires_grad_(False)


@torch.inference_mode()
def _dimensions(network: Any, steps: Preprocessing, reader: TextReader | None) -> int:
    """Configurations name it in many ways, so the model is tried on an image and a text."""
    outputs = [image_features(network, torch.zeros(1, 3, steps.height, steps.width))]
    if reader:
        outputs.append(reader.features(network, reader.tokenize(["a " * reader.context])))
    if any(out is None or out.dim() != 2 or out.shape != outputs[0].shape for out in outputs):
        raise LexiscopeError(
            f"a {type(network).__name__} does not give one vector for each input; choose a model "
            "like CLIP, SigLIP or DINOv2"
        )
    return int(outputs[0].shape[1])


@contextmanager
def _quiet() -> Iterator[None]:
    """What transformers would warn of is either refused here or harmless."""
    level, hook = logging.get_verbosity(), logging.set_tqdm_hook(_no_bar)
    logging.set_verbosity(ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


def _no_bar(factory: Any, args: Any, options: Any) -> Any:
    return factory(*args, **options | {"disable": True})
