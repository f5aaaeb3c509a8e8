"""Compare the half-precision image tower with fp32 open_clip, on real weights and real images.

    python benchmarks/half_precision.py ViT-B-32-quickgelu/openai FOLDER...

With no GPU it runs the same fp16 arithmetic on the CPU, slowly.
"""

import argparse
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image

from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.models.clip.loading import load_model
from lexiscope.jobs.models.devices import choose_device
from lexiscope.jobs.models.towers import VisionTower


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="ARCH/WEIGHTS")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--images", type=int, default=16, help="from each folder")
    arguments = parser.parse_args()
    device, loaded = choose_device(None), load_model(arguments.model)
    tower = VisionTower(loaded, device, torch.float16)
    framing = Framing.for_model(loaded.identity.preprocessing)
    plain, _, preprocess = open_clip.create_model_and_transforms(*arguments.model.split("/"))
    cosines = []
    for folder in arguments.folders:
        paths = sorted(p for p in folder.rglob("*") if p.suffix in (".png", ".jpg", ".jpeg"))
        for path in np.random.default_rng(0).permutation(paths)[: arguments.images]:
            picture = Image.open(path).convert("RGB")
            half = tower(torch.tensor(framing.apply(picture))[None].to(device)).cpu()
            exact = plain.eval().encode_image(preprocess(picture)[None], normalize=True)
            cosines.append(float(half.double()[0] @ exact.double()[0]))
    print(
        f"{arguments.model}, {tower.description}, {len(cosines)} images: "
        f"least cosine {min(cosines):.6f}"
    )


if __name__ == "__main__":
    main()
