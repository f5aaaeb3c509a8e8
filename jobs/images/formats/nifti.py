"""NIfTI 1 and 2. The work is done in `images/nifti`, which imports nibabel."""

from typing import IO

from lexiscope.jobs.images.bit_depth import Window
from lexiscope.jobs.images.faults import MAX_FRAMES
from lexiscope.jobs.images.formats import Format, Frame, Header, Place
from lexiscope.jobs.images.formats.dicom import is_dicom


def _is_nifti(start: bytes) -> bool:
    """No other format is compressed with gzip."""
    return start.startswith(b"\x1f\x8b") or start[344:348] == b"n+1\0" or start[4:8] == b"n+2\0"


def _read_header(stream: IO[bytes]) -> Header:
    from lexiscope.jobs.images.nifti.parsing import read_grid
    from lexiscope.jobs.images.nifti.slices import Slicing

    slicing = Slicing.of(read_grid(stream))
    positions = [at % slicing.shape[0] for at in range(min(slicing.frames, MAX_FRAMES))]
    return Header(frames=slicing.frames, place=Place(positions, may_be_ct=True))


def _read_frame(content: bytes, frame: int | None, window: Window | None) -> Frame:
    from lexiscope.jobs.images.nifti.slices import read_slice

    return read_slice(content, frame, window)


def _read_mask(content: bytes, frame: int | None, image_content: bytes) -> Frame:
    from lexiscope.jobs.images.nifti import masks

    if is_dicom(image_content):
        from lexiscope.jobs.images.dicom.series import frame_in_patient

        return masks.on_plane(content, *frame_in_patient(image_content, frame))
    if _is_nifti(image_content):
        return masks.on_nifti(content, frame, image_content)
    return masks.by_slice(content, frame)


FORMAT = Format(
    names=["NIfTI"],
    endings=[".nii", ".nii.gz"],
    recognises=_is_nifti,
    read_frame=lambda content, frame, _: _read_frame(content, frame, None),
    read_in_window=_read_frame,
    read_header=_read_header,
    read_segmentation=_read_mask,
    describe_damage="damaged NIfTI: {}".format,
)
