"""Giving texts to a dual encoder in the form in which it was trained on them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# Marks the padding in a row of tokens. A tokenizer's own mark is often also its end token.
_PADDING = -1


class TextReader:
    def __init__(self, tokenizer: Any, config: Any) -> None:
        self._tokenizer = tokenizer
        tokenizer.truncation_side = "right"
        # SigLIP was trained on lower case, sees its padding, and pools at the last place.
        self._is_siglip = config.model_type == "siglip"
        self.context: int = config.text_config.max_position_embeddings
        if not self._is_siglip:
            self.context = min(self.context, tokenizer.model_max_length)

    def tokenize(self, texts: Sequence[str]) -> Tensor:
        rows = self._ids(texts, self.context)
        return torch.tensor([row + [_PADDING] * (self.context - len(row)) for row in rows])

    def truncated(self, texts: Sequence[str]) -> list[bool]:
        return [len(row) > self.context for row in self._ids(texts, self.context + 1)]

    def features(self, network: Any, tokens: Tensor) -> Tensor:
        mask = None
        if not self._is_siglip:
            tokens = tokens[:, : int((tokens != _PADDING).sum(dim=1).max())]
            mask = (tokens != _PADDING).long()
        ids = tokens.where(tokens != _PADDING, self._tokenizer.pad_token_id or 0)
        features: Tensor = network.get_text_features(
            input_ids=ids, attention_mask=mask
        ).pooler_output
        return features

    def _ids(self, texts: Sequence[str], limit: int) -> list[list[int]]:
        if self._is_siglip:
            texts = [text.lower().replace("_", " ") for text in texts]
        return list(self._tokenizer(list(texts), truncation=True, max_length=limit)["input_ids"])
