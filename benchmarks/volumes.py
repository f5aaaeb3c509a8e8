"""Add and decode CT volumes of 512 × 512 × 200, each with a mask. No model is loaded.

python benchmarks/volumes.py [VOLUMES]
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import lexiscope
from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.pool import decode_all
from lexiscope.jobs.images.tasks import tasks_of
from lexiscope.jobs.images.worker import Decoded, Request
from lexiscope.store.catalogue import read_images
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import USUAL_PREPROCESSING
from support import command


def build(folder, count):
    """Smooth shapes under noise, which compress about as badly as a real scan."""
    import nibabel
    import numpy as np
    from scipy import ndimage

    generator, affine = np.random.default_rng(0), np.diag([0.7, 0.7, 1, 1])
    shapes = ndimage.zoom(generator.normal(0, 400, (32, 32, 25)), (16, 16, 8), np.int16, order=1)
    mask = np.zeros(shapes.shape, np.uint8)
    mask[150:300, 200:330, 60:140] = 1
    folder.mkdir()
    for number in range(count):
        scan = shapes + generator.integers(-20, 20, shapes.shape, np.int16)
        nibabel.Nifti1Image(scan, affine).to_filename(folder / f"{number}.nii.gz")
        nibabel.Nifti1Image(np.roll(mask, number), affine).to_filename(
            folder / f"{number}_seg.nii.gz"
        )


def main(folder, count):
    builder = multiprocessing.Process(target=build, args=(folder / "scans", count))
    builder.start()
    builder.join()
    store = lexiscope.open(folder / "store")
    for work in ("add", "add again"):
        seconds, peak = command(store, "add", "ct", folder / "scans")
        print(f"{work}: {seconds:.1f} s, {peak / 1e6:.0f} MB")
    images = read_images(StoreFolder(store.path).latest()).sort_by("image_key")
    request = Request("pixels and keypoints", Framing.for_model(USUAL_PREPROCESSING))
    started, peak = time.perf_counter(), 0
    for _, outcome in decode_all(tasks_of(images), request):
        assert isinstance(outcome, Decoded), outcome
        peak = max([peak, *map(peak_bytes, children())])
    seconds = time.perf_counter() - started
    print(f"decode: {len(images) / seconds:.0f} slices a second, {peak / 1e6:.0f} MB in a worker")


def children():
    return " ".join(path.read_text() for path in Path("/proc/self/task").glob("*/children")).split()


def peak_bytes(process):
    return 1024 * int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1)
