"""A NIfTI file's header and voxels, whether or not it is compressed."""

import gzip
import io
import logging
import math
import zlib
from typing import IO, Any, NamedTuple

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from numpy.typing import NDArray

from lexiscope.jobs.images.anatomy import Matrix
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.io.archives import MAX_FILE_BYTES

# NIfTI's x runs to the patient's right, and its y to the front.
_TO_DICOM_AXES = np.diag([-1.0, -1.0, 1.0, 1.0])
# nibabel would print each small fault of a header that it mends.
_QUIET = logging.Logger(__name__, logging.CRITICAL)


class Grid(NamedTuple):
    """What the header says."""

    shape: tuple[int, ...]  # three axes in space, and then the number of volumes
    affine: Matrix  # from a voxel's indexes to its place in the patient
    has_orientation: bool  # if not, the affine is only a guess
    dtype: np.dtype[Any]
    offset: int
    slope: float
    intercept: float

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def rescaled(self, stored: NDArray[Any]) -> NDArray[np.float64]:
        return stored.astype(np.float64) * self.slope + self.intercept


def read_grid(stream: IO[bytes]) -> Grid:
    header = _read_header(_inflating(stream).read(Nifti2Header.sizeof_hdr))
    stated = [int(length) for length in header.get_data_shape()]
    if len(stated) < 2 or min(stated) < 1:
        raise ImageFault(f"a NIfTI file of shape {tuple(stated)}, which holds no picture")
    if sum(length > 1 for length in stated[3:]) > 1:
        raise ImageFault(f"a NIfTI file of {len(stated)} dimensions; save it with 3 or 4")
    if (dtype := header.get_data_dtype()).kind not in "iuf":
        raise ImageFault("a NIfTI file of colours or complex numbers; save it with grey values")
    affine = _TO_DICOM_AXES @ header.get_best_affine()
    if len(stated) == 2 and not affine[:3, 2].any():
        affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise ImageFault("damaged NIfTI: its affine does not give three directions")
    slope, intercept = header.get_slope_inter()
    grid = Grid(
        (*[*stated, 1][:3], math.prod(stated[3:])),
        affine,
        bool(header["sform_code"] or header["qform_code"]),
        dtype,
        header.get_data_offset() or header.single_vox_offset,
        slope or 1.0,
        intercept or 0.0,
    )
    if grid.end > MAX_FILE_BYTES:
        raise ImageFault(f"inflates to {grid.end:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    return grid


def read_voxels(content: bytes, grid: Grid) -> NDArray[Any]:
    """As they are stored. No more is inflated than the header announces."""
    stream = _inflating(io.BytesIO(content))
    if isinstance(stream, gzip.GzipFile):
        try:
            content = stream.read(grid.end)
            stream.read(1)  # at its end, gzip checks the CRC
        except (OSError, EOFError, zlib.error) as error:
            raise ImageFault(f"damaged NIfTI: {error}") from None
    if len(content) < grid.end:
        raise ImageFault("damaged NIfTI: its voxels are cut short")
    return np.ndarray(grid.shape, grid.dtype, content, grid.offset, order="F")


def _inflating(stream: IO[bytes]) -> IO[bytes] | gzip.GzipFile:
    is_compressed = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    return gzip.GzipFile(fileobj=stream, mode="rb") if is_compressed else stream


def _read_header(start: bytes) -> Any:
    kind: Any
    for kind in (Nifti1Header, Nifti2Header):
        if kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr], check=False)
            if header["magic"] == kind.single_magic:
                header.check_fix(_QUIET)
                return header
    raise ImageFault("not a whole NIfTI file; if it is another compressed image, unpack it")
