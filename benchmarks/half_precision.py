"""Compare the image tower in half precision with fp32, on real weights and real images.

    python benchmarks/half_precision.py ViT-B-32-quickgelu/openai FOLDER... [--bf16]

With no GPU it runs the same fp16 arithmetic on the CPU, slowly. On a processor with no bf16
instructions, it rounds as they would and multiplies in fp32.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import cosine_similarity

from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.models.backends import backend_of
from lexiscope.jobs.models.devices import CPU, choose_device
from lexiscope.jobs.models.products import has_bf16
from lexiscope.jobs.models.towers import VisionTower
from lexiscope.store.common.reporting import SILENT


def pictures(folders, count, framing):
    for folder in folders:
        paths = sorted(p for p in folder.rglob("*") if p.suffix in (".png", ".jpg", ".jpeg"))
        for path in np.random.default_rng(0).permutation(paths)[:count]:
            yield torch.tensor(framing.apply(Image.open(path).convert("RGB"))).expand(3, -1, -1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--images", type=int, default=16, help="from each folder")
    parser.add_argument("--bf16", action="store_true", help="on the CPU, instead of fp16")
    arguments = parser.parse_args()
    is_emulated = arguments.bf16 and not has_bf16()
    device, dtype = (CPU, torch.bfloat16) if arguments.bf16 else (choose_device(None), torch.half)
    loaded = backend_of(arguments.model).load(arguments.model, SILENT)
    parts = VisionTower(loaded, CPU, torch.float32).recipe_parts()
    half, exact = (
        VisionTower(loaded, *how, parts=parts) for how in ((device, dtype), (CPU, torch.float32))
    )
    framing = Framing.for_model(loaded.identity.preprocessing)
    batches = torch.stack(list(pictures(arguments.folders, arguments.images, framing))).split(4)
    widths = [loaded.identity.dimensions, *(part.width for part in parts)]
    results = (
        torch.cat([tower(b.to(tower.device)).cpu() for b in batches]).double().split(widths, dim=1)
        for tower in (half, exact)
    )
    vectors, *layers = map(cosine_similarity, *results)
    print(
        f"{arguments.model}, {half.description}{' (emulated)' * is_emulated}, {len(vectors)} "
        f"images: median cosine {vectors.median():.6f}, least {vectors.min():.6f}"
    )
    if layers:
        print(f"  least for a part of the layer features: {torch.cat(layers).min():.6f}")


if __name__ == "__main__":
    main()
