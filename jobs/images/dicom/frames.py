"""One frame of a DICOM file as a viewer would show it, in 8 bits."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import pixels
from pydicom.dataset import Dataset

from lexiscope.jobs.images.bit_depth import (
    Curve,
    Window,
    apply_curve,
    check_finite,
    from_colours,
    grey_levels,
    used_bits,
)
from lexiscope.jobs.images.dicom import parsing, pixel_data
from lexiscope.jobs.images.dicom.pixel_data import Values, stored_values
from lexiscope.jobs.images.faults import ImageFault, frame_index
from lexiscope.jobs.images.formats import Frame
from lexiscope.jobs.images.masks import mask_image

_COLOURS = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
_GREYS = ("MONOCHROME1", "MONOCHROME2")
_PALETTE = "PALETTE COLOR"
# Each gives a pixel's height and then its width.
_PIXEL_SIZES = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)
_PADDING_TAGS = [
    (f"{kind}PixelPaddingValue", f"{kind}PixelPaddingRangeLimit")
    for kind in ("", "Float", "DoubleFloat")
]


def read_frame(
    content: bytes, frame: int | None, is_mask: bool, window: Window | None = None
) -> Frame:
    reused = frame or is_mask
    dataset = parsing.cached_dicom(content) if reused else parsing.read_dicom(io.BytesIO(content))
    if parsing.is_segmentation(dataset):
        raise ImageFault("a DICOM segmentation, which is a mask and not an image")
    pixel_data.check_has_pixels(dataset)
    frames = parsing.count_frames(dataset)
    index = frame_index(frame, frames, is_mask=is_mask)
    colours = dataset.get("PhotometricInterpretation")
    if colours not in (*_GREYS, *_COLOURS, _PALETTE):
        raise ImageFault("DICOM in a colour space other than grey, RGB, full-range YBR or palette")
    values = stored_values(dataset, index)
    if (values.ndim == 3) != (colours in _COLOURS):
        raise ImageFault(f"damaged DICOM: its Samples per Pixel do not fit {colours}")
    if is_mask:
        is_jpeg = dataset.file_meta.TransferSyntaxUID in pixel_data.LOSSY_JPEG
        return Frame(mask_image(values), frames, is_jpeg=is_jpeg)
    if colours == _PALETTE:
        picture = _from_palette(values, dataset)
    elif colours not in _COLOURS:
        grey = _GreyFrame(dataset, index, values)
        picture = grey.in_window(window) if window else _from_grey(content, grey)
    elif dataset.BitsStored < 16:
        picture = from_colours(values, dataset.BitsStored)
    else:
        picture = from_colours(values, _colour_bits(content) if frames > 1 else None)
    return Frame(picture, frames, pixel_aspect=_pixel_aspect(dataset, index))


def grey_range(content: bytes, frame: int | None) -> Window:
    dataset = parsing.cached_dicom(content)
    pixel_data.check_has_pixels(dataset)
    index = frame_index(frame, parsing.count_frames(dataset), is_mask=False)
    return _GreyFrame(dataset, index, stored_values(dataset, index)).grey_range()


@lru_cache(1)
def _colour_bits(content: bytes) -> int:
    """One depth for the whole file, so that a dark frame stays dark."""
    dataset = parsing.cached_dicom(content)
    frames = range(parsing.count_frames(dataset))
    return used_bits(max(int(stored_values(dataset, index).max()) for index in frames))


def _pixel_aspect(dataset: Dataset, index: int) -> float:
    for holder in (parsing.for_frame(dataset, index, "PixelMeasuresSequence"), dataset):
        for name in _PIXEL_SIZES:
            size = parsing.numbers(holder, name)
            if len(size) == 2 and min(size) > 0:
                return size[0] / size[1]
    return 1.0


def _from_palette(values: Values, dataset: Dataset) -> Image.Image:
    entries, first, _ = dataset.RedPaletteColorLookupTableDescriptor
    entries = entries or 2**16
    table = pixels.apply_color_lut(first + np.arange(entries), dataset)[:, :3]
    if table.dtype == np.uint8 and entries > 256:
        raise ImageFault("DICOM with a palette of over 256 8-bit colours, which pydicom misreads")
    # Some scanners put 8-bit colours in 16-bit entries.
    table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    return Image.fromarray(table[(values.astype(np.intp) - first).clip(0, entries - 1)])


class _GreyFrame:
    def __init__(self, dataset: Dataset, index: int, stored: Values) -> None:
        check_finite(stored)
        self._dataset = dataset
        self._stored = stored
        self._modality = parsing.for_frame(dataset, index, "PixelValueTransformationSequence")
        self._view = parsing.for_frame(dataset, index, "FrameVOILUTSequence")
        # These are rescaled only as they are shown, which needs no floats for each pixel.
        self._values, self._line = stored, None
        if self._modality.get("ModalityLUTSequence"):
            item = self._modality.ModalityLUTSequence[0]
            self._values = apply_curve(_look_up(item, dataset, stored.min())[0], stored)
        else:
            self._line = self._rescaling("Slope") or 1.0, self._rescaling("Intercept")
        self._tagged_padding = self._padding = _padding(stored, dataset)
        if self._padding is not None:
            rest = _without(self._padding, stored)
            if not rest.size or rest.min() == rest.max():  # alone, the frame would show nothing
                self._padding = None

    def by_window(self) -> Image.Image | None:
        if (window := parsing.window_of(self._view)) is None:
            return None
        black, white = window
        if parsing.text(self._view, "VOILUTFunction") == "SIGMOID":
            return self._shown(
                (-1, 1), lambda x: np.tanh((2 * x - black - white) / (white - black))
            )
        return self._shown((0, 1), lambda x: x > black) if black == white else self._shown(window)

    def by_voi_lut(self) -> Image.Image | None:
        if not self._view.get("VOILUTSequence"):
            return None
        item = self._view.VOILUTSequence[0]
        curve, table = _look_up(item, self._dataset, self._range(self._values)[0])
        bits = max(min(item.LUTDescriptor[2], 16), int(table.max()).bit_length())
        return self._shown((0, 2**bits - 1), curve)

    def by_range(self) -> Image.Image:
        if ends := self._range_of_bytes():
            return self._shown(ends)
        ends = self._range(_without(self._padding, self._values))
        return self._blanked(self._shown(ends), self._padding)

    def in_window(self, window: Window) -> Image.Image:
        return self._blanked(self._shown(window), self._tagged_padding)

    def grey_range(self) -> Window:
        """As part of a volume. A frame of padding alone gives infinities, which change nothing."""
        visible = _without(self._tagged_padding, self._values)
        return self._range_of_bytes() or (
            self._range(visible) if visible.size else (np.inf, -np.inf)
        )

    def _range(self, values: Values) -> Window:
        ends = self._rescaled(np.array([values.min(), values.max()]))
        return float(ends.min()), float(ends.max())

    def _range_of_bytes(self) -> Window | None:
        """Unsigned values of up to 8 bits are ready to be shown, as a PNG is."""
        bits = self._dataset.get("BitsStored") or 16
        if bits > 8 or self._stored.dtype.kind != "u" or not self._line:
            return None
        return self._range(np.array([0, 2**bits - 1]))

    @staticmethod
    def _blanked(picture: Image.Image, padding: NDArray[np.bool_] | None) -> Image.Image:
        return picture if padding is None else Image.fromarray(np.asarray(picture) * ~padding)

    def varies(self, picture: Image.Image | None = None) -> bool:
        """Whether the values, or a picture made of them, differ outside the padding."""
        visible = _without(self._padding, self._values if picture is None else np.asarray(picture))
        return bool(visible.min() != visible.max())

    def _shown(self, ends: Window, curve: Curve = np.asarray) -> Image.Image:
        """The `ends` are those of the curve's results."""
        inverted = (
            self._dataset.PhotometricInterpretation == "MONOCHROME1"
            or parsing.text(self._dataset, "PresentationLUTShape") == "INVERSE"
        )

        def shown(values: Values) -> Values:
            return grey_levels(curve(self._rescaled(values)), ends, inverted)

        return Image.fromarray(apply_curve(shown, self._values))

    def _rescaled(self, values: Values) -> Values:
        return values * self._line[0] + self._line[1] if self._line else values

    def _rescaling(self, part: str) -> float:
        found = parsing.numbers(self._modality, f"Rescale{part}")
        if not found and parsing.text(self._modality, f"Rescale{part}"):
            raise ImageFault(f"damaged DICOM: its Rescale {part} is not a number")
        return found[0] if found else 0.0


_View = Callable[[_GreyFrame], Image.Image | None]


def _from_grey(content: bytes, frame: _GreyFrame) -> Image.Image:
    """`content` is the whole file, as one blank slice of a volume must keep its window."""
    for view in (_GreyFrame.by_window, _GreyFrame.by_voi_lut):
        picture = view(frame)
        if picture is not None and (frame.varies(picture) or not _hides_all(content, view)):
            return picture
    return frame.by_range()


@lru_cache(2)  # it is called for each blank frame of a file
def _hides_all(content: bytes, view: _View) -> bool:
    dataset, has_detail = parsing.cached_dicom(content), False
    for index in range(parsing.count_frames(dataset)):
        frame = _GreyFrame(dataset, index, stored_values(dataset, index))
        if (picture := view(frame)) is not None and frame.varies(picture):
            return False
        has_detail = has_detail or frame.varies()
    return has_detail


def _padding(stored: Values, dataset: Dataset) -> NDArray[np.bool_] | None:
    """The pixels that only fill out the rectangle."""
    for names in _PADDING_TAGS:
        ends = [end for end in map(dataset.get, names) if isinstance(end, int | float)]
        if stored.dtype == np.int16:  # a negative value is often written as an unsigned one
            ends = [end - 2**16 if end >= 2**15 else end for end in ends]
        if ends:
            return np.asarray((stored >= min(ends)) & (stored <= max(ends)))
    return None


def _without(padding: NDArray[np.bool_] | None, values: Values) -> Values:
    return values if padding is None else values[~padding]


def _look_up(item: Dataset, dataset: Dataset, lowest: float) -> tuple[Curve, Values]:
    """What gives each value's entry, and the table. pydicom's own look-ups overflow their index."""
    entries, first, _ = item.LUTDescriptor
    entries = entries % 2**16 or 2**16
    # Without an explicit type, a negative first value is read as unsigned.
    if first >= 2**15 and (dataset.PixelRepresentation or lowest < 0):
        first -= 2**16
    if isinstance(item.LUTData, bytes):
        word = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        table = np.frombuffer(item.LUTData, "u1" if len(item.LUTData) < 2 * entries else word)
    else:
        table = np.array(item.LUTData, ndmin=1)
    if len(table) < entries:
        raise ImageFault("damaged DICOM: a look-up table is shorter than it says")

    def entry_of(values: Values) -> Values:
        positions = (values.astype(np.float64).round() - first).clip(0, entries - 1)
        return np.asarray(table[positions.astype(np.intp)])

    return entry_of, table[:entries]
