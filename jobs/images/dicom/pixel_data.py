"""The values that one frame of a DICOM file stores, with its colours as RGB."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import JpegImagePlugin
from pydicom import pixels, uid
from pydicom.dataset import Dataset
from pydicom.encaps import get_frame

from lexiscope.jobs.images.dicom.parsing import count_frames
from lexiscope.jobs.images.faults import ImageFault, check_pixels

LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
# Lossy decoders differ in their last bits, so the pixels must not depend on what is installed.
_PLUGINS = {
    **dict.fromkeys(LOSSY_JPEG, "pillow"),
    **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1), "gdcm"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
}
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")

Values = NDArray[Any]


def check_has_pixels(dataset: Dataset) -> None:
    if not any(name in dataset for name in _PIXEL_ELEMENTS):
        raise ImageFault(_without_picture(dataset))
    if not (dataset.get("Rows") and dataset.get("Columns")):
        raise ImageFault("damaged DICOM: it does not give its Rows and Columns")
    check_pixels(dataset.Columns, dataset.Rows)


def _without_picture(dataset: Dataset) -> str:
    stated = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    kind = uid.UID(str(stated or ""))
    if dataset.get("Rows"):
        return "DICOM whose pixel data is missing or cut short"
    return f"DICOM that holds no picture{f' ({kind.name})' if kind.keyword else ''}"


def stored_values(dataset: Dataset, index: int) -> Values:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        pixels.get_decoder(syntax)
    except NotImplementedError:
        name = syntax.name if syntax.keyword else "a private transfer syntax"
        raise ImageFault(f"DICOM compressed as {name}, which cannot be decoded") from None
    try:
        return _decoded(dataset, index, syntax)
    except (AttributeError, RuntimeError, SyntaxError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise ImageFault(f"damaged DICOM ({syntax.name}): {cause}") from error


def _decoded(dataset: Dataset, index: int, syntax: uid.UID) -> Values:
    is_colour = dataset.get("SamplesPerPixel") == 3
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8:
        # pydicom's only plugin for it is under the GPL.
        if dataset.PixelRepresentation:
            raise ImageFault("DICOM with signed values in lossy JPEG, which does not allow them")
        return _from_jpeg(_stream(dataset, index))
    if syntax in LOSSY_JPEG and is_colour:
        return _from_colour_jpeg(_stream(dataset, index), dataset)
    if dataset.get("BitsAllocated") == 1 and syntax.is_little_endian and not syntax.is_compressed:
        return _from_bits(dataset, index)
    is_rgb_already = (
        is_colour
        and syntax in uid.JPEG2000TransferSyntaxes
        and _transforms_colours(_stream(dataset, index))
    )
    bits_below = _bits_below(dataset)
    options: dict[str, Any] = {"correct_unused_bits": False} if bits_below else {}
    values = pixels.pixel_array(
        dataset,
        index=index,
        raw=is_rgb_already,
        decoding_plugin=_PLUGINS.get(syntax, ""),
        **options,
    )
    return _moved_down(values, dataset.BitsStored, bits_below) if bits_below else values


def _stream(dataset: Dataset, index: int) -> bytes:
    return get_frame(dataset.PixelData, index, number_of_frames=count_frames(dataset))


def _from_jpeg(stream: bytes, colours: str | None = None) -> Values:
    from imagecodecs import jpeg8_decode

    if not stream.rstrip(b"\0\xff").endswith(b"\xff\xd9"):  # the decoder would fill in the rest
        raise ValueError("the JPEG data is truncated")
    values: Values = jpeg8_decode(stream, colorspace=colours, outcolorspace=colours)
    return values


def _from_colour_jpeg(stream: bytes, dataset: Dataset) -> Values:
    """Decoded with no conversion and then converted, so that it cannot happen twice."""
    jpeg = JpegImagePlugin.JpegImageFile(io.BytesIO(stream))
    if (*jpeg.size, len(jpeg.layer)) != (dataset.Columns, dataset.Rows, 3):
        raise ValueError("the JPEG data has another size, or other colours, than the header gives")
    samples = _from_jpeg(stream, "RGB")
    if _holds_ybr(jpeg, is_tagged_ybr=dataset.PhotometricInterpretation != "RGB"):
        return pixels.convert_color_space(samples, "YBR_FULL", "RGB")
    return samples


def _holds_ybr(jpeg: JpegImagePlugin.JpegImageFile, *, is_tagged_ybr: bool) -> bool:
    """The encoder wrote the stream, whereas any later program may have written the tag."""
    if bytes(component[0] for component in jpeg.layer).upper() == b"RGB":
        return False
    is_subsampled = len({component[1:3] for component in jpeg.layer}) > 1
    if is_subsampled or "jfif" in jpeg.info:
        return True
    return bool(jpeg.info.get("adobe_transform", is_tagged_ybr))


def _transforms_colours(jpeg_2000: bytes) -> bool:
    """If so, the decoder gives RGB whatever the tag says. The coding style segment tells."""
    at = jpeg_2000.find(b"\xff\x4f\xff\x51") + 2
    while jpeg_2000[at : at + 2] not in (b"\xff\x52", b""):
        at += 2 + int.from_bytes(jpeg_2000[at + 2 : at + 4])
    return jpeg_2000[at + 8 : at + 9] == b"\x01"


def _from_bits(dataset: Dataset, index: int) -> Values:
    """pydicom fails on some frames that start within a byte."""
    count = dataset.Rows * dataset.Columns
    first_byte, skipped = divmod(index * count, 8)
    packed = np.frombuffer(dataset.PixelData, np.uint8)[first_byte : first_byte + count // 8 + 2]
    bits = np.unpackbits(packed, bitorder="little")[skipped : skipped + count]
    if len(bits) < count:
        raise ValueError("the pixel data is cut short")
    return bits.reshape(dataset.Rows, dataset.Columns)


def _bits_below(dataset: Dataset) -> int:
    """How many unused bits High Bit leaves under the stored ones. pydicom ignores that tag."""
    high, stored = dataset.get("HighBit"), dataset.get("BitsStored")
    is_raised = high and stored and stored <= high < dataset.BitsAllocated
    return int(high + 1 - stored) if is_raised else 0


def _moved_down(words: Values, stored: int, below: int) -> Values:
    # Some writers set High Bit to the top of the word, and leave the values at the bottom.
    if max(int(words.max()), -int(words.min())) < 2**stored and (words & (2**below - 1)).any():
        below = 0
    unused = 8 * words.itemsize - stored
    moved: Values = words << (unused - below) >> unused
    return moved
