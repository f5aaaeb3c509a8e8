"""One picture in many encodings."""

import io
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

from lexiscope.jobs.images.decoding import decode_picture
from lexiscope.jobs.images.loader import ImageInput

GREY = (np.arange(40 * 60).reshape(40, 60) * 7 % 256).astype(np.uint8)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=2)
DEEP = GREY.astype(np.uint16) * 16
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def encoded(pixels, format="PNG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def stack(frames, format="TIFF"):
    first, *rest = map(Image.fromarray, frames)
    return encoded(first, format, save_all=True, append_images=rest)


def decoded(image, *masks, margin=0, frame=None):
    names = [f"mask{number}.png" for number in range(len(masks))]
    return np.asarray(decode_picture(ImageInput("scan.png", names, margin, frame), [image, *masks]))


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def dicom(pixels, colours="MONOCHROME2", syntax=None, frame=None, bare=False, **elements):
    """`frame` is compressed data to stand for the pixels; without it, pydicom compresses them."""
    dataset = item(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3")
    dataset.file_meta = FileMetaDataset()
    bits = elements.pop("BitsStored", 8 * pixels.itemsize)
    dataset.set_pixel_data(pixels, colours, bits, generate_instance_uid=False)
    if frame:
        dataset.PixelData = encapsulate([frame])
        dataset["PixelData"].VR = "OB"
    elif syntax and syntax.is_compressed:
        dataset.compress(syntax, generate_instance_uid=False)
    dataset.file_meta.TransferSyntaxUID = syntax or uid.ExplicitVRLittleEndian
    dataset.update(elements)
    if bare:
        del dataset.file_meta
        dataset.save_as(buffer := io.BytesIO(), implicit_vr=True, little_endian=True)
    else:
        dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()
