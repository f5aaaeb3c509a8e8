"""Time `embed` with a model that costs nothing, beside the last release, on four kinds of file.

    python benchmarks/decoding.py FOLDER [--images 192] [--kinds png jpeg] [--model NAME]

FOLDER holds full-size X-rays. Turning and mirroring one gives eight pictures that are no copies.
"""

import argparse
import json
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice, product
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image

from lexiscope.jobs.images.decoding import decode_picture
from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.loader import ImageInput
from lexiscope.jobs.images.pool import default_workers
from support import BASELINES, process, released, verdict

RADIOGRAPH = (2544, 3056)
SIZES = {"small": (224, 224), "png": (1024, 1024), "jpeg": RADIOGRAPH, "dicom": RADIOGRAPH}
ENDINGS = {"small": "jpg", "png": "png", "jpeg": "jpg", "dicom": "dcm"}
REPEATS = 3
COMPARED_IMAGES = 48


def save_dicom(picture, path):
    """Uncompressed, with 12 bits and a window. The four new bits are noise."""
    noise = np.random.default_rng(0).integers(16, size=picture.size[::-1], dtype=np.uint16)
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.DigitalXRayImageStorageForPresentation
    dataset.set_pixel_data(np.asarray(picture, np.uint16) * 16 + noise, "MONOCHROME2", 12)
    dataset.WindowCenter, dataset.WindowWidth = 2048, 4096
    dataset.save_as(path, enforce_file_format=True)


def save_picture(kind, folder, number, source):
    turn, original = source
    picture = Image.open(original).convert("L")
    picture = picture if turn is None else picture.transpose(turn)
    picture = picture.resize(SIZES[kind], Image.Resampling.BICUBIC)
    path = folder / f"{number:05d}.{ENDINGS[kind]}"
    if kind == "dicom":
        save_dicom(picture, path)
    else:
        picture.save(path, quality=95)
    return path


def make_files(kind, originals, count, folder):
    folder.mkdir()
    sources = islice(product([None, *Image.Transpose], originals), count)
    with ProcessPoolExecutor() as processes:
        return list(processes.map(partial(save_picture, kind, folder), range(count), sources))


def milliseconds(files, scratch):
    """For one more image, by the clock and in CPU time, here and in the release.

    A run of a few files is subtracted, as starting the workers is a large part of so short a job.
    """
    few, results = scratch / "few", scratch / "results.json"
    few.mkdir()
    first = [shutil.copy(file, few) for file in files[: 16 * default_workers()]]
    if len(files) < 2 * len(first):
        sys.exit(f"give {2 * len(first)} images or more, or use fewer cores")
    times = []
    for environment in [None, released()] * REPEATS:
        # The first run only warms the process up.
        folders = few, few, files[0].parent
        process(sys.executable, BASELINES / "free_model.py", results, *folders, env=environment)
        times.append(json.loads(results.read_text()))
    least = np.reshape(times, (REPEATS, 2, 3, 2)).min(axis=0)
    return (least[:, 2] - least[:, 1]) / (len(files) - len(first)) * 1000


def least_cosine(name, files):
    """Between the vectors of our pixels and of those that open_clip makes with Pillow."""
    import open_clip
    import torch

    model, _, preprocess = open_clip.create_model_and_transforms(*name.split("/"))
    framing = Framing(*model.eval().visual.image_size, "shortest", "bicubic", 0)
    cosines = []
    for file in files:
        picture = decode_picture(ImageInput("", [], 0), [file.read_bytes()])
        pair = [preprocess(picture), preprocess(Image.fromarray(framing.apply(picture)[0]))]
        with torch.inference_mode():
            theirs, ours = model.encode_image(torch.stack(pair)).double()
        cosines.append(float(torch.cosine_similarity(theirs, ours, dim=0)))
    return min(cosines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=192)
    parser.add_argument("--kinds", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--model", default="ViT-B-32-quickgelu/openai", help='or "" for no cosines')
    arguments = parser.parse_args()
    originals = sorted(path for path in arguments.folder.rglob("*") if path.is_file())
    for kind in arguments.kinds:
        # Small files take so little time that more of them are needed.
        count = arguments.images * (1 if SIZES[kind] == RADIOGRAPH else 2)
        with tempfile.TemporaryDirectory() as scratch:
            files = make_files(kind, originals, count, Path(scratch, "all"))
            ours, theirs = milliseconds(files, Path(scratch))
            megabytes = np.mean([file.stat().st_size for file in files]) / 1e6
            print(f"{kind}: {len(files)} files of {megabytes:.2g} MB, {default_workers()} workers")
            print(f"  Images/s: {1000 / ours[0]:.0f}, and in the release {1000 / theirs[0]:.0f}")
            print(f"  CPU ms an image: {ours[1]:.1f}, and in the release {theirs[1]:.1f}")
            if kind != "small":
                print(verdict("  Times as fast, by CPU time", theirs[1] / ours[1], at_least=2))
            if arguments.model and kind != "small":
                cosine = least_cosine(arguments.model, files[:COMPARED_IMAGES])
                print(verdict("  Least cosine", cosine, at_least=0.9999), flush=True)


if __name__ == "__main__":
    main()
