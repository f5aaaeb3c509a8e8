"""One file of the index: a FAISS IndexIVFFlat, which holds the true vectors in lists of like ones.

FAISS maps the file into memory, and checks nothing. So this module knows where each list lies, and
checks a list before FAISS first reads it.
"""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lexiscope.store.data_files import CheckedFile, DataFile
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import Keys, Vectors

Numbers = NDArray[np.int64]

_VALUE_BYTES, _ID_BYTES = 4, 8
_CHECKED_AT_ONCE = 2**18
# A search goes on until it has compared this many times as many vectors as found its results.
_PATIENCE = 2


def _faiss() -> Any:
    """It is slow to import, and its type stubs lack much that is used here."""
    import faiss

    return faiss


def bytes_of(vectors: int, dimensions: int) -> int:
    return vectors * (_VALUE_BYTES * dimensions + _ID_BYTES)


def write_index_file(
    path: Path, dimensions: int, keys: Keys, lists: Numbers, parts: Iterable[Vectors]
) -> None:
    """Put each key in its list. `parts` gives the vectors, in the order of the keys.

    `faiss.write_index` would need all the vectors in memory. Here each goes straight to its place.
    """
    sizes = np.bincount(lists)
    sums = np.zeros((len(sizes), dimensions), np.float32)
    places = len(_header(sums, sizes)) + bytes_of(1, dimensions) * (sizes.cumsum() - sizes)
    with path.open("wb") as stream:
        done = 0
        for vectors in parts:
            for number, members in _by_list(lists[done : done + len(vectors)]):
                stream.seek(places[number])
                places[number] += stream.write((some := vectors[members]).data)
                sums[number] += some.sum(axis=0)
            done += len(vectors)
        for number, members in _by_list(lists):
            stream.seek(places[number])
            stream.write(keys[members].astype(np.int64).data)
        stream.seek(0)
        stream.write(_header(sums, sizes))


def _by_list(lists: Numbers) -> Iterable[tuple[int, Numbers]]:
    order = np.argsort(lists, kind="stable")
    numbers, starts = np.unique(lists[order], return_index=True)
    return zip(numbers.tolist(), np.split(order, starts[1:]), strict=True)


def _header(sums: Vectors, sizes: Numbers) -> bytes:
    """All that comes before the lists. A list is its vectors, followed by their ids."""
    faiss = _faiss()
    # With centroids of unit length, a text finds its images in half as many lists as with means.
    centroids, dimensions = sums.copy(), sums.shape[1]
    faiss.normalize_L2(centroids)
    quantizer = faiss.IndexFlatIP(dimensions)
    quantizer.add(centroids)
    index = faiss.IndexIVFFlat(quantizer, dimensions, len(sizes), faiss.METRIC_INNER_PRODUCT)
    index.ntotal, index.nprobe = int(sizes.sum()), len(sizes)  # exact, until a user lowers nprobe
    index.replace_invlists(None)
    without_lists: bytes = faiss.serialize_index(index).tobytes().removesuffix(b"il00")
    lists = struct.pack("<4sQQ4sQ", b"ilar", len(sizes), index.code_size, b"full", len(sizes))
    return without_lists + lists + sizes.astype(np.int64).tobytes()


class IndexFile:
    """Get one from `opened_index`."""

    def __init__(self, root: Path, file: DataFile, dimensions: int) -> None:
        faiss = _faiss()
        self._bytes = CheckedFile(root, file)
        header_size = file.size - bytes_of(file.rows, dimensions)
        self._check(0, header_size)
        self._check(file.size - 1, file.size)  # reading past the end of a map would be a crash
        flags = faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY
        self._index = faiss.read_index(str(root / file.path), flags)
        self._centroids: Vectors = self._index.quantizer.reconstruct_n()
        self._sizes = np.array([self._index.get_list_size(n) for n in range(self._index.nlist)])
        self._starts = self._sizes.cumsum() - self._sizes
        self._places = header_size + bytes_of(1, dimensions) * np.append(0, self._sizes.cumsum())
        self._is_checked = np.zeros(len(self._sizes), bool)
        ids = map(self._read, self._places[1:] - _ID_BYTES * self._sizes, self._places[1:])
        self.keys: Keys = np.frombuffer(b"".join(ids), np.int64).astype(np.int32)
        self._positions = np.zeros(self.keys.max() + 1, np.int32)
        self._positions[self.keys] = np.arange(file.rows)

    def __contains__(self, key: int) -> bool:
        return key < len(self._positions) and bool(self.keys[self._positions[key]] == key)

    def vectors(self, keys: Keys) -> Vectors:
        self._check_lists(lists := self._lists_of(keys))
        offsets = self._positions[keys] - self._starts[lists]
        vectors = np.empty((len(keys), self._index.d), np.float32)
        for number, offset, row in zip(lists.tolist(), offsets.tolist(), vectors, strict=True):
            self._index.reconstruct_from_offset(number, offset, _faiss().swig_ptr(row))
        return vectors

    def counts(self, is_wanted: NDArray[np.bool_]) -> Numbers:
        """How many wanted vectors each list has. The flags are by key."""
        return np.add.reduceat(is_wanted[self.keys], self._starts, dtype=np.int64)

    def depths(self, query: Vectors, keys: Keys) -> Numbers:
        """How many vectors a search has compared once it has met each of these keys."""
        return self._depths(self._order(query), keys, self._sizes)

    def search(
        self,
        query: Vectors,
        count: int,
        top: int,
        bitmap: NDArray[np.uint8],
        counts: Numbers,
        shortlist: int,
    ) -> tuple[Keys, bool]:
        """The best `count` of the keys in the bitmap, and whether all of those were compared.

        At least `shortlist` of them are compared, and more if any of the `top` best came late.
        """
        faiss = _faiss()
        order = self._order(query)
        order = order[counts[order] > 0]
        compared, shortlist = counts[order].cumsum(), max(shortlist, count)
        best, done = faiss.ResultHeap(1, min(count, int(counts.sum())), keep_max=True), 0
        selector = faiss.IDSelectorBitmap(bitmap)
        query, keys = np.ascontiguousarray(query, np.float32), self.keys[:0]
        while done < len(lists := order[: np.searchsorted(compared, shortlist) + 1]):
            new, done = lists[done:], len(lists)
            self._check_lists(new)
            similarities, ids, unused = best.D.copy(), best.I.copy(), np.zeros(len(new), np.float32)
            self._index.search_preassigned_c(
                1,
                faiss.swig_ptr(query),
                best.k,
                *map(faiss.swig_ptr, (new, unused, similarities, ids)),
                False,
                faiss.SearchParametersIVF(sel=selector, nprobe=len(new)),
            )
            best.add_result(similarities, ids)
            keys = best.I[0, np.argsort(-best.D[0])].astype(np.int32)
            shortlist = _PATIENCE * self._depths(order, keys[:top], counts).max()
        return keys, done == len(order)

    def _order(self, query: Vectors) -> Numbers:
        """The lists, the likeliest first."""
        return np.argsort(-(self._centroids @ query.ravel()))

    def _depths(self, order: Numbers, keys: Keys, counts: Numbers) -> Numbers:
        depths = np.zeros_like(counts)
        depths[order] = counts[order].cumsum()
        return depths[self._lists_of(keys)]

    def _lists_of(self, keys: Keys) -> Numbers:
        return np.searchsorted(self._starts, self._positions[keys], side="right") - 1

    def _check_lists(self, lists: Numbers) -> None:
        for number in np.unique(lists[~self._is_checked[lists]]):
            self._check(self._places[number], self._places[number + 1])
            self._is_checked[number] = True

    def _check(self, start: int, stop: int) -> None:
        for at in range(start, stop, _CHECKED_AT_ONCE):
            self._read(at, min(stop, at + _CHECKED_AT_ONCE))

    def _read(self, start: int, stop: int) -> bytes:
        self._bytes.seek(int(start))
        return self._bytes.read(int(stop - start))


@contextmanager
def opened_index(snapshot: Snapshot, file: DataFile, dimensions: int) -> Iterator[IndexFile]:
    """It stays open for later searches, unless something writes to it or replaces it."""
    with snapshot.reading(file):
        status = (snapshot.root / file.path).stat()
        stamp = status.st_ino, status.st_size, status.st_mtime_ns
        yield _kept_open(snapshot.root, file, dimensions, stamp)


@lru_cache(16)
def _kept_open(root: Path, file: DataFile, dimensions: int, stamp: tuple[int, ...]) -> IndexFile:
    return IndexFile(root, file, dimensions)
