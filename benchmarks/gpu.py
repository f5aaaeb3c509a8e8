"""Check half precision on a GPU, and time `embed` beside a DataLoader loop under autocast.

    python benchmarks/gpu.py [MODEL ...] [--images 30000]

An architecture with no weights gets random ones, so by default it needs no network.
"""

import argparse
import gc
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import open_clip
import torch
from baselines.open_clip_loop import Files
from PIL import Image
from safetensors.torch import save_file
from torch.nn.functional import normalize
from torch.utils.data import DataLoader

import lexiscope
from lexiscope.jobs.images.pool import default_workers
from support import verdict

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_GPU = DEVICE == "cuda"
COMPARED_IMAGES = 256 if ON_GPU else 32
# Images a second, on one H100.
TARGETS = {"ViT-L-14-quickgelu": 2500, "ViT-bigG-14": 450}


def draw_image(folder, number):
    """A 224-pixel colour JPEG of smooth noise."""
    coarse = np.random.default_rng(number).integers(0, 256, (28, 28, 3), np.uint8)
    picture = Image.fromarray(coarse).resize((224, 224), Image.Resampling.BICUBIC)
    picture.save(folder / f"{number:07d}.jpg", quality=90)


def draw_images(folder, count):
    folder.mkdir()
    with ProcessPoolExecutor() as processes:
        list(processes.map(partial(draw_image, folder), range(count), chunksize=100))
    return folder


def run_baseline(name, paths, scratch):
    """Return the model's name for Lexiscope, the loop's images/s, and fp32 reference vectors."""
    architecture, _, weights = name.partition("/")
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model, _, preprocess = open_clip.create_model_and_transforms(
            architecture, weights or None, device=DEVICE
        )
    model.eval()
    torch.backends.cudnn.allow_tf32 = False  # the reference is true fp32
    if not weights:
        save_file(model.state_dict(), scratch / "random.safetensors")
        name = f"{architecture}/{scratch / 'random.safetensors'}"

    files = Files(paths, preprocess)
    sample = torch.stack([files[index] for index in range(min(COMPARED_IMAGES, len(files)))])
    loader = DataLoader(
        files, 256 if ON_GPU else 32, num_workers=default_workers(), pin_memory=ON_GPU
    )
    with torch.inference_mode():
        reference = normalize(model.encode_image(sample.to(DEVICE)), dim=-1).cpu().numpy()
        with torch.autocast(DEVICE, torch.float16, enabled=ON_GPU):
            model.encode_image(sample.to(DEVICE)).cpu()  # warm-up
            started = time.perf_counter()
            batches = [model.encode_image(batch.to(DEVICE, non_blocking=True)) for batch in loader]
            normalize(torch.cat(batches).float(), dim=-1).cpu()
    return name, len(paths) / (time.perf_counter() - started), reference


def run_lexiscope(name, folder, scratch):
    """Return the run's record and the first stored vectors."""
    store = lexiscope.open(scratch / "store")
    store.add("benchmark", folder)
    store.import_descriptors("builtin:chest-xray")
    store.embed(name)
    run = store.sql("SELECT * FROM runs WHERE job = 'embed'").to_pylist()[0]
    run["computed_on"] = store.sql("SELECT DISTINCT computed_on FROM image_vectors")[0].to_pylist()
    vectors = store.sql(
        f"SELECT vector FROM image_vectors ORDER BY image_id LIMIT {COMPARED_IMAGES}"
    )
    return run, np.array(vectors["vector"].to_pylist())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "models", nargs="*", default=list(TARGETS), help="ARCH/WEIGHTS, or ARCH for random weights"
    )
    parser.add_argument("--images", type=int, default=30_000 if ON_GPU else 640)
    parser.add_argument("--folder", type=Path, help="a flat folder of images to use instead")
    arguments = parser.parse_args()
    hardware = torch.cuda.get_device_name() if ON_GPU else "No GPU, so this is the CPU path"
    print(f"{hardware}, {default_workers()} cores, torch {torch.__version__}")

    with tempfile.TemporaryDirectory() as top:
        folder = arguments.folder or draw_images(Path(top, "images"), arguments.images)
        paths = sorted(folder.iterdir())
        for model in arguments.models:
            with tempfile.TemporaryDirectory() as scratch:
                name, baseline, reference = run_baseline(model, paths, Path(scratch))
                gc.collect()
                torch.cuda.empty_cache()
                run, vectors = run_lexiscope(name, folder, Path(scratch))
            stages = dict(run["stage_seconds"])
            rate = len(paths) / (run["seconds"] - stages["load model"])
            weights = "" if "/" in model else " (random weights)"
            print(f"{model}{weights}, {len(paths):,} images, in {', '.join(run['computed_on'])}")
            target = TARGETS.get(model.partition("/")[0])
            print(verdict("  Images/s", rate, at_least=target) if target else f"  {rate:,.1f}/s")
            print(verdict(f"  Against the loop's {baseline:,.1f}", rate / baseline, at_least=2))
            cosine = (vectors * reference).sum(axis=1).min()
            print(verdict("  Least cosine with fp32", cosine, at_least=0.999))
            print("  " + ", ".join(f"{name} {s:.1f} s" for name, s in stages.items()), flush=True)


if __name__ == "__main__":
    main()
