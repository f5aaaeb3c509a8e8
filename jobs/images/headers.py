"""What `add` must know of a file before any pixel is decoded."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from PIL import UnidentifiedImageError

from lexiscope.jobs.images.faults import MAX_FRAMES
from lexiscope.jobs.images.files import SIGNATURE_BYTES, is_dicom, is_tiff
from lexiscope.jobs.images.formats.raster import count_frames, open_lazily


class Header(NamedTuple):
    is_dicom: bool = False
    frames: int = 1  # none for a segmentation, which is no image
    patient: bytes = b""
    # If not, the cause may be a transient one, such as a lost connection.
    is_whole: bool = True


@contextmanager
def without_warnings() -> Iterator[None]:
    """To go around all the threads that read headers: the filters are the whole process's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def read_header(stream: IO[bytes]) -> Header:
    """A bad file counts as one picture, so that `embed` gives it one failure, with the cause."""
    start = stream.read(SIGNATURE_BYTES)
    stream.seek(0)
    header = Header(is_dicom(start))
    try:
        if header.is_dicom:
            from lexiscope.jobs.images.dicom import parsing as dicom_file

            dataset = dicom_file.read_dicom(stream, header_only=True)
            header = header._replace(patient=dicom_file.patient_id(dataset))
            if dicom_file.is_segmentation(dataset):
                return header._replace(frames=0)
            frames = dicom_file.count_frames(dataset) if dataset.get("Rows") else 1
        elif is_tiff(start):
            from lexiscope.jobs.images.formats.tiff import list_frames

            frames = len(list_frames(stream))
        else:
            frames = count_frames(open_lazily(stream))
    except UnidentifiedImageError:
        return header
    except Exception:  # the readers raise many kinds
        return header._replace(is_whole=False)
    return header._replace(frames=frames if frames <= MAX_FRAMES else 1)
