"""The text tower. It always runs in fp32: texts are few, and every score depends on each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from open_clip import CLIP, CustomTextCLIP
from open_clip.transformer import TextTransformer
from torch.nn import functional

from lexiscope.jobs.models.blocks import are_plain, run_block
from lexiscope.jobs.models.devices import placed
from lexiscope.jobs.models.loading import LoadedModel
from lexiscope.jobs.models.memory import Halving
from lexiscope.store.common.reporting import SILENT, Reporter
from lexiscope.store.vectors import Vectors

_BATCH_SIZE = 128


class TextTower:
    def __init__(
        self, loaded: LoadedModel, device: torch.device, reporter: Reporter = SILENT
    ) -> None:
        self._halving = Halving(self._encode, reporter)
        self._model: Any = placed(loaded.model, device, leave_out=loaded.model.visual)
        self._tokenizer = loaded.tokenizer
        self._dimensions = loaded.identity.dimensions
        self._device = device
        self._causal = _causal_tower(self._model)

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> Vectors:
        tokens = self._tokenizer(list(texts))
        vectors = np.empty((len(texts), self._dimensions), np.float32)
        # Texts of a length go together, so that one long text does not pad a batch of short ones.
        for rows in tokens.argmax(dim=1).argsort(stable=True).split(_BATCH_SIZE):
            features = self._halving(tokens[rows].to(self._device))
            vectors[rows.numpy()] = functional.normalize(features, dim=-1).cpu().numpy()
        return vectors

    def _encode(self, tokens: torch.Tensor) -> torch.Tensor:
        if self._causal is not None:
            return _encode_without_padding(self._causal, tokens)
        features: torch.Tensor = self._model.encode_text(tokens)
        return features

    def truncated(self, texts: Sequence[str]) -> list[bool]:
        """Whether, given more room, a text would put more than padding past the model's context."""
        context = self._tokenizer.context_length
        overflow = self._tokenizer(["", *texts], context_length=context + 2)[:, context:]
        flags: list[bool] = (overflow[1:] != overflow[0]).any(dim=1).tolist()
        return flags


def _causal_tower(model: Any) -> Any:
    """The text tower, if it reads its vector at the end token and no token sees later ones."""
    if type(model) is CLIP:
        tower, pooling = model, model.text_pool_type
    elif type(model) is CustomTextCLIP and type(model.text) is TextTransformer:
        tower, pooling = model.text, model.text.pool_type
        if tower.cls_emb is not None or tower.use_pad_mask:
            return None
    else:
        return None
    return tower if pooling == "argmax" and tower.attn_mask is not None else None


def _encode_without_padding(tower: Any, tokens: torch.Tensor) -> torch.Tensor:
    # The end token has the highest id. Counting non-zero ids would miscount: 0 is also "!".
    ends = tokens.argmax(dim=1)
    length = int(ends.max()) + 1
    states = tower.token_embedding(tokens[:, :length]) + tower.positional_embedding[:length]
    mask = tower.attn_mask[:length, :length]
    if are_plain(tower.transformer):
        for block in tower.transformer.resblocks:
            states = run_block(block, states, mask=mask)
    else:
        states = tower.transformer(states, attn_mask=mask)
    features: torch.Tensor = tower.ln_final(states[torch.arange(len(tokens)), ends])
    if isinstance(tower.text_projection, torch.nn.Linear):
        features = tower.text_projection(features)
    elif tower.text_projection is not None:
        features = features @ tower.text_projection
    return features
