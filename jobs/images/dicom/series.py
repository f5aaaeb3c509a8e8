"""Whether a DICOM file holds slices of a volume, and where in the patient they lie."""

import numpy as np
from pydicom.dataset import Dataset

from lexiscope.jobs.images.anatomy import Matrix, nearest_axes, viewing_axes
from lexiscope.jobs.images.dicom import parsing
from lexiscope.jobs.images.dicom.parsing import Plane
from lexiscope.jobs.images.faults import MAX_FRAMES, ImageFault, check_pixels, frame_index
from lexiscope.jobs.images.formats import Place

_TOMOGRAPHIC = ("CT", "MR", "PT")
_UNSTATED = ("", "OT")
# EXIF's orientation, by whether the stored picture is transposed, then flipped down and across.
_ORIENTATIONS = {
    (False, False, False): None,
    (False, False, True): 2,
    (False, True, True): 3,
    (False, True, False): 4,
    (True, False, False): 5,
    (True, False, True): 6,
    (True, True, True): 7,
    (True, True, False): 8,
}


def find_place(dataset: Dataset) -> tuple[bytes, Place]:
    """What the files of one volume have in common, and this file's place among them."""
    modality, frames = parsing.text(dataset, "Modality"), parsing.count_frames(dataset)
    is_grey = parsing.text(dataset, "PhotometricInterpretation").startswith("MONOCHROME")
    is_localiser = "LOCALIZER" in parsing.text(dataset, "ImageType").upper()
    if not is_grey or is_localiser or frames > MAX_FRAMES:
        return b"", Place()
    alone = Place(may_be_ct=modality in ("CT", *_UNSTATED))
    if modality not in _TOMOGRAPHIC + _UNSTATED:
        return b"", alone
    planes = [parsing.plane_of(dataset, index, frames) for index in range(frames)]
    views = {_view(plane) for plane in planes}
    has_positions = all(plane.position for plane in planes)
    if len(views) > 1 or not (has_positions or (frames == 1 and modality in _TOMOGRAPHIC)):
        return b"", alone
    series, ((across, orientation),) = parsing.text(dataset, "SeriesInstanceUID"), views
    if not (series or has_positions or parsing.patient_id(dataset)):
        return b"", alone
    if has_positions:
        positions = [float(_normal(plane, across) @ plane.position) for plane in planes]
    else:
        location, number = (
            parsing.numbers(dataset, n) for n in ("SliceLocation", "InstanceNumber")
        )
        positions = (location or number)[:1]
    windows = {_own_window(dataset, index) for index in range(frames)}
    window = windows.pop() if len(windows) == 1 else None
    # A series may hold scouts in another plane or size, which their type does not mark.
    common = f"{series} {modality} {across} {dataset.Rows} {dataset.Columns} {has_positions}"
    return common.encode(), Place(positions, orientation, window, alone.may_be_ct)


def _steps(plane: Plane) -> Matrix | None:
    """Down, to the right, and out of the stored picture."""
    if not plane.orientation:
        return None
    right, down = np.reshape(plane.orientation, (2, 3))
    normal = np.cross(right, down)
    return np.column_stack([down, right, normal]) if normal.any() else None


def _view(plane: Plane) -> tuple[int | None, int | None]:
    """The patient's axis that crosses the slice, and the orientation that sets it upright."""
    if (steps := _steps(plane)) is None:
        return None, None
    across = nearest_axes(steps).index(2)
    _, down, right = viewing_axes(steps, across)
    return across, _ORIENTATIONS[down.number == 1, down.is_reversed, right.is_reversed]


def _normal(plane: Plane, across: int | None) -> Matrix:
    if (steps := _steps(plane)) is None:
        return np.array([0.0, 0.0, 1.0])
    return np.asarray(steps[:, 2] * np.sign(steps[across, 2]))


def _own_window(dataset: Dataset, index: int) -> tuple[float, ...] | None:
    view = parsing.for_frame(dataset, index, "FrameVOILUTSequence")
    window = parsing.window_of(view)
    if window is None:
        return () if view.get("VOILUTSequence") else None
    return () if parsing.text(view, "VOILUTFunction") == "SIGMOID" else window


def frame_in_patient(content: bytes, frame: int | None) -> tuple[Matrix, tuple[int, int]]:
    """The affine from a stored pixel's row and column to its place, and the frame's shape."""
    dataset = parsing.cached_dicom(content)
    frames = parsing.count_frames(dataset)
    plane = parsing.plane_of(dataset, frame_index(frame, frames, is_mask=False), frames)
    if (steps := _steps(plane)) is None or not all(plane):
        raise ImageFault("the image lacks the position tags that are needed to align them")
    check_pixels(dataset.Columns, dataset.Rows)
    affine = np.column_stack([steps[:, :2] * plane.spacing, plane.position])
    return np.vstack([affine, [0, 0, 1]]), (dataset.Rows, dataset.Columns)
