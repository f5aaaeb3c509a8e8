"""NIfTI files and their masks as pictures."""

import gzip
import struct

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.nifti import masks, slices
from support.pictures import decoded
from support.volumes import SHAPE, STORAGES, USUAL, body, lesion, nifti

BODY = body()
storages = st.sampled_from(STORAGES)


def scaled(volume):
    low, high = np.nanmin(volume), np.nanmax(volume)
    return np.nan_to_num((volume - float(low)) * (255 / float(high - low))).round()


def pictures(content, *masks, count=SHAPE[0]):
    return [decoded(content, *masks, frame=number) for number in range(1, count + 1)]


def patched(content, at, form, *values):
    struct.pack_into(form, content := bytearray(content), at, *values)
    return bytes(content)


def assert_cropped_to_the_lesion(image, *masks):
    whole = scaled(BODY)
    boxes = [whole[0], whole[1, 3:6, 14:18], whole[2, 3:6, 14:18], whole[3, 3:9, 14:21], whole[4]]
    for picture, box in zip(pictures(image, *masks), boxes, strict=True):
        np.testing.assert_array_equal(picture, box)


@given(storages, st.sampled_from([nibabel.Nifti1Image, nibabel.Nifti2Image]), st.booleans())
def test_any_storage_gives_the_same_slices_scaled_as_one(storage, kind, is_compressed):
    content = nifti(BODY, storage, kind=kind)
    content = gzip.compress(content) if is_compressed else content
    np.testing.assert_array_equal(pictures(content), scaled(BODY))


def test_the_patients_right_front_is_at_the_top_left():
    voxels = np.zeros((4, 6, 2), np.uint8)
    voxels[-1, -1, 0] = 255  # NIfTI's axes run to the right, the front and the head
    first, second = pictures(nibabel.Nifti1Image(voxels, np.eye(4)).to_bytes(), count=2)
    assert (first.shape, first[0, 0], first.sum(), second.sum()) == ((6, 4), 255, 255, 0)


def test_a_negative_slope_and_the_other_byte_order_are_honoured():
    content = patched(nifti(-BODY), 112, "<2f", -2, 7)
    np.testing.assert_array_equal(pictures(content), scaled(BODY))
    image = nibabel.Nifti1Image.from_bytes(nifti(BODY))
    swapped = nibabel.Nifti1Image(image.dataobj, image.affine, image.header.as_byteswapped())
    np.testing.assert_array_equal(pictures(swapped.to_bytes()), scaled(BODY))


def test_nan_is_black():
    volume = BODY.astype(np.float32)
    volume[0], volume[2, :5] = np.nan, np.nan
    np.testing.assert_array_equal(pictures(nifti(volume)), scaled(volume.astype(float)))
    assert not decoded(nifti(volume * np.nan), frame=1).any()


def test_unequal_spacing_gives_square_pixels():
    assert decoded(nifti(BODY, spacing=(3, 2, 1)), frame=1).shape == (40, 24)


def test_a_few_thick_sagittal_slices_stay_sagittal():
    volume = body(shape=(20, 24, 3))
    first = decoded(nifti(volume, spacing=(1, 1, 4)), frame=1)
    np.testing.assert_array_equal(first, scaled(volume)[::-1, :, 0])


def test_two_and_four_dimensions():
    flat = nibabel.Nifti1Image(BODY[0].T, np.diag([-1, -1, 1, 1]))
    np.testing.assert_array_equal(decoded(flat.to_bytes()), scaled(BODY[0]))
    both = nifti(np.stack([BODY, 5 * body(1)], axis=3))
    np.testing.assert_array_equal(pictures(both, count=10), [*scaled(BODY), *scaled(5 * body(1))])
    assert decoded(both, nifti(lesion()), frame=7).shape == (3, 4)


PACKED = gzip.compress(nifti(BODY))
DAMAGED = {
    "cut short": nifti(BODY)[:-9],
    "ended before": PACKED[:-900],
    "CRC check failed": PACKED[:-8] + bytes(8),
    "not a whole NIfTI": gzip.compress(b"text"),
    "inflates to 54,000,000,000,352 bytes": patched(nifti(BODY), 42, "<3h", *[30_000] * 3),
    "of 5 dimensions": nifti(np.zeros((*SHAPE, 2, 2), np.uint8)),
    "complex numbers": nifti(BODY.astype(np.complex64)),
    "three directions": patched(nifti(BODY), 280, "<4f", 0, 0, 0, 0),
}


@pytest.mark.parametrize("reason", DAMAGED)
def test_a_file_that_cannot_be_read_says_why(reason):
    with pytest.raises(ImageFault, match=reason):
        decoded(DAMAGED[reason], frame=1)


def test_a_volume_and_each_of_its_masks_are_inflated_once(monkeypatch):
    inflated, read = [], slices.read_voxels
    for module in (slices, masks):
        monkeypatch.setattr(module, "read_voxels", lambda *a: inflated.append(1) or read(*a))
    pictures(nifti(body(7)), *(nifti(lesion() * label) for label in (31, 32, 33)))
    assert len(inflated) == 4


@given(storages, storages)
def test_a_mask_may_be_stored_in_another_orientation(storage, other):
    assert_cropped_to_the_lesion(nifti(BODY, storage), nifti(lesion(), other))


def moved(across):
    return lambda affine: affine + np.outer([across, 0, 0, 0], [0, 0, 0, 1])


FLIPPED = ((2, 1, 0), (True, False, True))
MASKS = {
    "no affine": lambda: nifti(lesion(), FLIPPED, edit=lambda _: None),
    "the identity": lambda: nifti(lesion(), FLIPPED, edit=lambda _: np.eye(4)),
    "a lost origin": lambda: nifti(lesion(), FLIPPED, edit=moved(100)),
    "cut to the lesion": lambda: nifti(lesion()[:4, :10, 12:], edit=moved(-9)),
    "finer": lambda: nifti(lesion().repeat(2, 2), spacing=(3, 0.75, 0.375), edit=moved(0.1875)),
    "floats": lambda: nifti(np.where(lesion(), lesion(), [1e-9, np.nan] * 12)),
}


@pytest.mark.parametrize("kind", MASKS)
def test_masks_as_programs_save_them(kind):
    assert_cropped_to_the_lesion(nifti(BODY, FLIPPED), MASKS[kind]())


@pytest.mark.parametrize(
    ("mask", "reason"),
    [
        (nifti(lesion(), USUAL, edit=moved(3)), "another place"),
        (nifti(lesion()[:4], edit=moved(100)), "another place"),
        (nifti(lesion()[:4], FLIPPED, edit=lambda _: None), "4 slices and the image 5"),
        (nifti(np.stack([lesion()] * 2, axis=3)), "has 2 volumes"),
    ],
    ids=["turned and moved", "elsewhere", "short", "4-D"],
)
def test_a_mask_that_does_not_fit_is_a_failure(mask, reason):
    with pytest.raises(ImageFault, match=f"mask mask0.png of scan.png: .*{reason}"):
        decoded(nifti(BODY, FLIPPED), mask, frame=2)
