"""One volume as NIfTI and as DICOM, stored in any orientation."""

import gzip
import zlib
from itertools import permutations, product

import nibabel
import numpy as np

from support.files import write
from support.pictures import dicom

# As a radiologist views them: from the feet up, the front at the top, the patient's left at right.
SHAPE = (5, 20, 24)
SPACING = (3.0, 0.75, 0.75)
ORIGIN = (-9.0, 12.0, 30.0)
# The order in which a file stores those three axes, and which of them it reverses.
STORAGES = list(product(permutations(range(3)), product((False, True), repeat=3)))
USUAL = ((2, 1, 0), (False, True, True))  # RAS
UPRIGHT = ((0, 1, 2), (False, False, False))


def body(seed=0, shape=SHAPE):
    """In Hounsfield units. Each slice has a range of its own."""
    values = np.random.default_rng(seed).integers(-1000, 200, shape)
    return (values + 150 * np.arange(shape[0])[:, None, None]).astype(np.int16)


def lesion():
    """On slices 2 to 4, and largest on the last of them."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[1:4, 3:6, 14:18] = 1
    labels[3, 6:9, 14:21] = 2
    return labels


def stored(volume, storage, spacing=SPACING):
    """The array, and its affine to DICOM's coordinates."""
    order, reversed_axes = storage
    affine = np.eye(4)
    affine[:3] = np.column_stack([np.diag(spacing)[::-1], ORIGIN])
    for axis in np.flatnonzero(reversed_axes):
        volume = np.flip(volume, axis)
        affine[:, 3] += affine[:, axis] * (volume.shape[axis] - 1)
        affine[:, axis] *= -1
    return volume.transpose(*order, *range(3, volume.ndim)), affine[:, [*order, 3]]


def nifti(volume, storage=USUAL, spacing=SPACING, kind=nibabel.Nifti1Image, edit=None):
    values, affine = stored(volume, storage, spacing)
    affine = np.diag([-1, -1, 1, 1]) @ affine
    image = kind(values, edit(affine) if edit else affine, dtype=values.dtype)
    return image.to_bytes()


def write_nifti(path, volume, *more, **options):
    content = nifti(volume, *more, **options)
    return write(path, gzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)


def write_series(folder, volume, storage=UPRIGHT, spacing=SPACING, each=lambda _: {}, **tags):
    """Neither the files' names nor their instance numbers are in the order of the slices."""
    values, affine = stored(volume, storage, spacing)
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    _, down, right = (affine[:3, :3] / lengths).T
    series = f"1.2.826.{zlib.crc32(str(folder.parts[-3:]).encode())}"
    for index, number in enumerate(np.random.default_rng(1).permutation(len(values)).tolist()):
        own = {
            "Modality": "CT",
            "SeriesInstanceUID": series,
            "SOPInstanceUID": f"{series}.{number}",
            "InstanceNumber": number,
            "ImagePositionPatient": (affine @ [index, 0, 0, 1])[:3].tolist(),
            "ImageOrientationPatient": [*right.tolist(), *down.tolist()],
            "PixelSpacing": lengths[1:].tolist(),
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
        }
        pixels = np.ascontiguousarray(values[index] + 1024, np.int16)
        write(folder / f"{number}.dcm", dicom(pixels, **own | tags | each(index)))
    return folder
