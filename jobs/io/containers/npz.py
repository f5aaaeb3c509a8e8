"""NumPy's .npz files. An item is named as `train_images/12`."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from numpy.lib import format as npy

from lexiscope.jobs.io.containers import check_size


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise OSError(f"a damaged .npz file ({error})") from error


def array_names(stream: IO[bytes]) -> list[str]:
    with _as_os_errors(), zipfile.ZipFile(stream) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


class ArrayStream:
    """An .npz array, read item by item, as it may exceed memory. Reading backwards is slow."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        if name not in array_names(stream):
            raise FileNotFoundError(name)
        with _as_os_errors():
            self._data = zipfile.ZipFile(stream).open(f"{name}.npy")  # noqa: SIM115 - holds no file
            old = npy.read_magic(self._data) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            self.shape, by_column, self.dtype = read_header(self._data)
        if self.dtype.hasobject:
            raise OSError(f"{name} holds pickled objects, which are never loaded")
        self.by_column = by_column and sum(length > 1 for length in self.shape) > 1
        self.item_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._start = self._data.tell()

    def item(self, index: int) -> bytes:
        """As an `.npy` file of its own, so that its hash covers its shape and type."""
        check_size(self.item_bytes)
        if self.by_column:
            raise OSError("an array in Fortran order; save it after numpy.ascontiguousarray")
        if not self.shape or index >= self.shape[0]:
            raise FileNotFoundError(index)
        return self._npy(self.shape[1:], self._start + index * self.item_bytes, by_column=False)

    def whole(self) -> bytes:
        return self._npy(self.shape, self._start, by_column=self.by_column)

    def _npy(self, shape: tuple[int, ...], start: int, *, by_column: bool) -> bytes:
        size = math.prod(shape) * self.dtype.itemsize
        with _as_os_errors():
            self._data.seek(start)
            data = self._data.read(size)
            if len(data) < size:
                raise EOFError("it is cut short")
        header = io.BytesIO()
        npy.write_array_header_1_0(
            header, {"descr": self.dtype.str, "fortran_order": by_column, "shape": shape}
        )
        return header.getvalue() + data
