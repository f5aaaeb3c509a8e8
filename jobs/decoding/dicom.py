"""One frame of a DICOM file as a viewer would show it, in 8 bits."""

import io
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import pixels, uid
from pydicom.dataset import Dataset
from pydicom.encaps import get_frame
from pydicom.multival import MultiValue

from lexiscope.jobs.decoding.dicom_file import count_frames, read_dicom
from lexiscope.jobs.decoding.grey import check_finite, stretched
from lexiscope.jobs.decoding.inputs import ImageFault
from lexiscope.jobs.decoding.limits import check_pixels, frame_index

# Lossy decoders differ in their last bits, so the pixels must not depend on what is installed.
_PLUGINS = {
    **dict.fromkeys((uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit), "pillow"),
    **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1), "gdcm"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
}
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_COLOURS = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
_GREYS = ("MONOCHROME1", "MONOCHROME2")
_PALETTE = "PALETTE COLOR"

_Values = NDArray[Any]


def open_dicom(content: bytes, frame: int | None, *, is_mask: bool) -> tuple[Image.Image, int]:
    dataset = _parsed(content) if frame else read_dicom(io.BytesIO(content))
    if not any(name in dataset for name in _PIXEL_ELEMENTS):
        raise ImageFault(_without_picture(dataset))
    frames = count_frames(dataset)
    index = frame_index(frame, frames, is_mask=is_mask)
    if not (dataset.get("Rows") and dataset.get("Columns")):
        raise ImageFault("damaged DICOM: it does not give its Rows and Columns")
    check_pixels(dataset.Columns, dataset.Rows)
    colours = dataset.get("PhotometricInterpretation")
    if colours not in (*_GREYS, *_COLOURS, _PALETTE):
        raise ImageFault("DICOM in a colour space other than grey, RGB, full-range YBR or palette")
    values = _stored_values(dataset, index)
    if (values.ndim == 3) != (colours in _COLOURS):
        raise ImageFault(f"damaged DICOM: its Samples per Pixel do not fit {colours}")
    if is_mask:
        return Image.fromarray(np.atleast_3d(values).any(axis=2)), frames
    if colours == _PALETTE:
        return _from_palette(values, dataset), frames
    if colours in _COLOURS:
        return Image.fromarray((values >> max(0, dataset.BitsStored - 8)).astype(np.uint8)), frames
    return _from_grey(values, dataset, index), frames


@lru_cache(2)  # an image and its mask, whose frames come one after another
def _parsed(content: bytes) -> Dataset:
    return read_dicom(io.BytesIO(content))


def _without_picture(dataset: Dataset) -> str:
    stated = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    kind = uid.UID(str(stated or ""))
    if dataset.get("Rows"):
        return "DICOM whose pixel data is missing or cut short"
    return f"DICOM that holds no picture{f' ({kind.name})' if kind.keyword else ''}"


def _stored_values(dataset: Dataset, index: int) -> _Values:
    """pydicom turns YBR into RGB."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        pixels.get_decoder(syntax)
    except NotImplementedError:
        name = syntax.name if syntax.keyword else "a private transfer syntax"
        raise ImageFault(f"DICOM compressed as {name}, which cannot be decoded") from None
    try:
        if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8:
            return _twelve_bit_jpeg(dataset, index)
        return pixels.pixel_array(dataset, index=index, decoding_plugin=_PLUGINS.get(syntax, ""))
    except (AttributeError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise ImageFault(f"damaged DICOM ({syntax.name}): {cause}") from error


def _twelve_bit_jpeg(dataset: Dataset, index: int) -> _Values:
    """pydicom's only plugin for it is under the GPL."""
    from imagecodecs import jpeg8_decode

    if dataset.PixelRepresentation:
        raise ImageFault("DICOM with signed values in lossy JPEG, which has none")
    encoded = get_frame(dataset.PixelData, index, number_of_frames=count_frames(dataset))
    if not encoded.rstrip(b"\0\xff").endswith(b"\xff\xd9"):  # the decoder would fill in the rest
        raise ValueError("the JPEG data is cut short")
    values: _Values = jpeg8_decode(encoded)
    return values


def _from_palette(values: _Values, dataset: Dataset) -> Image.Image:
    entries, first, _ = dataset.RedPaletteColorLookupTableDescriptor
    entries = entries or 2**16
    table = pixels.apply_color_lut(first + np.arange(entries), dataset)[:, :3]
    if table.dtype == np.uint8 and entries > 256:
        raise ImageFault("DICOM with a palette of over 256 8-bit colours, which pydicom misreads")
    # Some scanners put 8-bit colours in 16-bit entries.
    table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    return Image.fromarray(table[(values.astype(np.intp) - first).clip(0, entries - 1)])


def _from_grey(values: _Values, dataset: Dataset, index: int) -> Image.Image:
    check_finite(values)
    modality = _for_frame(dataset, index, "PixelValueTransformationSequence")
    if modality.get("ModalityLUTSequence"):
        values, _ = _looked_up(values, modality.ModalityLUTSequence[0], dataset)
    else:
        slope, intercept = (_first(modality, name) for name in ("RescaleSlope", "RescaleIntercept"))
        values = values * (slope or 1.0) + (intercept or 0.0)
    inverted = (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    view = _for_frame(dataset, index, "FrameVOILUTSequence")
    centre, width = _first(view, "WindowCenter"), _first(view, "WindowWidth")
    if centre is not None and width is not None and width > 0:
        shown, ends = _windowed(values, centre, width, view.get("VOILUTFunction"))
        return stretched(shown, ends, inverted=inverted)
    if view.get("VOILUTSequence"):
        shown, table = _looked_up(values, view.VOILUTSequence[0], dataset)
        return stretched(shown, (float(table.min()), float(table.max())), inverted=inverted)
    return stretched(values, inverted=inverted)


def _windowed(
    values: _Values, centre: float, width: float, function: str | None
) -> tuple[_Values, tuple[float, float]]:
    """The values, and those that are black and white, by DICOM PS3.3 C.11.2.1."""
    if function == "SIGMOID":
        return np.tanh(2 * (values - centre) / width), (-1, 1)
    low = centre - width / 2
    if function == "LINEAR_EXACT" or width < 1:
        return values, (low, low + width)
    return (values, (low, low + width - 1)) if width > 1 else (values > low, (0, 1))


def _for_frame(dataset: Dataset, index: int, sequence: str) -> Dataset:
    """An enhanced file keeps its rescaling and window with each frame, or with them all."""
    own = list(dataset.get("PerFrameFunctionalGroupsSequence") or ())[index : index + 1]
    for group in (*own, *(dataset.get("SharedFunctionalGroupsSequence") or ())):
        if group.get(sequence):
            item: Dataset = group.get(sequence)[0]
            return item
    return dataset


def _looked_up(values: _Values, item: Dataset, dataset: Dataset) -> tuple[_Values, _Values]:
    """Each value's entry, and the table. pydicom's own look-ups overflow their index."""
    entries, first, _ = item.LUTDescriptor
    entries = entries % 2**16 or 2**16
    # Without an explicit type, a negative first value is read as unsigned.
    if first >= 2**15 and (dataset.PixelRepresentation or values.min() < 0):
        first -= 2**16
    if isinstance(item.LUTData, bytes):
        word = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        table = np.frombuffer(item.LUTData, "u1" if len(item.LUTData) < 2 * entries else word)
    else:
        table = np.array(item.LUTData, ndmin=1)
    if len(table) < entries:
        raise ImageFault("damaged DICOM: a look-up table is shorter than it says")
    places = (values.astype(np.float64).round() - first).clip(0, entries - 1)
    return table[places.astype(np.intp)], table[:entries]


def _first(dataset: Dataset, name: str) -> float | None:
    value = dataset.get(name)
    value = next(iter(value), None) if isinstance(value, MultiValue) else value
    return None if value is None or value == "" else float(value)
