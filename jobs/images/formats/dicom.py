"""DICOM. The work is done in `images/dicom`, which imports pydicom."""

from typing import IO

from lexiscope.jobs.images.bit_depth import Window
from lexiscope.jobs.images.formats import Format, Frame, Header

# An old DICOM file has no preamble, and starts with an element of group 2 or 8.
_NO_PREAMBLE = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", b"\x08\x00", b"\x00\x08\x00")


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM" or (
        start.startswith(_NO_PREAMBLE) and b"1.2.840.10008." in start[:132]
    )


def _read_header(stream: IO[bytes]) -> Header:
    header = Header(is_dicom=True)
    try:
        from lexiscope.jobs.images.dicom import parsing, series

        dataset = parsing.read_dicom(stream, header_only=True)
        header = header._replace(patient=parsing.patient_id(dataset))
        if parsing.is_segmentation(dataset):
            return header._replace(frames=0)
        if not dataset.get("Rows"):
            return header
        header = header._replace(frames=parsing.count_frames(dataset))
        common, place = series.find_place(dataset)
        return header._replace(series=common, place=place)
    except Exception:  # a damaged file is still DICOM, and may still belong to a patient
        return header._replace(is_whole=False)


def _read_frame(content: bytes, frame: int | None, is_mask: bool) -> Frame:
    from lexiscope.jobs.images.dicom.frames import read_frame

    return read_frame(content, frame, is_mask)


def _read_in_window(content: bytes, frame: int | None, window: Window) -> Frame:
    from lexiscope.jobs.images.dicom.frames import read_frame

    return read_frame(content, frame, False, window)


def _read_segmentation(content: bytes, frame: int | None, image_content: bytes) -> Frame | None:
    from lexiscope.jobs.images.dicom.segmentation import read_segmentation

    return read_segmentation(content, frame, image_content if is_dicom(image_content) else None)


def _describe_damage(error: Exception) -> str:
    """pydicom's own message may quote a tag's value, such as a patient's name."""
    if isinstance(error, OSError):
        return f"damaged image: {error}"
    return f"damaged DICOM: a tag is malformed ({type(error).__name__})"


FORMAT = Format(
    names=["DICOM"],
    endings=[".dcm", ".dicom", ".ima"],
    recognises=is_dicom,
    read_frame=_read_frame,
    read_in_window=_read_in_window,
    read_header=_read_header,
    read_segmentation=_read_segmentation,
    describe_damage=_describe_damage,
)
