"""Descriptors through the text tower, beside open_clip with its padded context."""

import torch

from lexiscope.jobs.descriptors.builtin_sets import read_builtin
from lexiscope.jobs.models.clip.loading import load_model
from lexiscope.jobs.models.devices import CPU
from lexiscope.jobs.models.names import SMALL_MODEL
from lexiscope.jobs.models.towers import TextTower
from support import least_seconds, verdict


@torch.inference_mode()
def measure(data, scratch, scale):
    loaded = load_model(SMALL_MODEL)
    tower = TextTower(loaded, CPU)

    def compare(name, texts):
        def padded():
            batches = loaded.tokenizer(texts).split(64)
            return torch.cat([loaded.model.encode_text(own, normalize=True) for own in batches])

        ours, theirs = least_seconds([lambda: tower.embed(texts), padded], 3)
        rates = f"{len(texts) / ours:,.0f}/s; padded {len(texts) / theirs:,.0f}/s"
        yield verdict(f"{len(texts)} {name}: {rates}", theirs / ours, at_least=8)
        cosine = (tower.embed(texts) * padded().numpy()).sum(axis=1).min()
        yield verdict("  least cosine", cosine, at_least=0.9999)

    def texts_of(*names):
        return [text for name in names for _, text in read_builtin(name)[0]]

    yield from compare("published descriptors", texts_of("chest-xray", "breast-ultrasound"))
    yield from compare("phrases of the bank", texts_of("bank")[::6])
