"""The file that we lay out by hand, against FAISS's own writer and against numpy."""

import faiss
import numpy as np
import pytest

from lexiscope.store import data_files
from lexiscope.store.common.files import hash_file
from lexiscope.store.data_files import DataFile
from lexiscope.store.index_file import IndexFile, write_index_file


def made(folder, count, dimensions=5):
    generator = np.random.default_rng(count)
    vectors = generator.standard_normal((count, dimensions), np.float32)
    keys = generator.permutation(3 * count)[:count].astype(np.int32)
    lists = np.unique(generator.integers(0, 9, count), return_inverse=True)[1]
    path = folder / "index.faiss"
    write_index_file(path, dimensions, keys, lists, np.array_split(vectors, min(3, count)))
    file = DataFile("index_files", "m", path.name, count, path.stat().st_size, hash_file(path))
    return file, keys, vectors


def search(index, query, wanted, count, shortlist):
    flags = np.isin(np.arange(index.keys.max() + 1), wanted)
    bitmap = np.packbits(flags, bitorder="little")
    return index.search(query, count, count, bitmap, index.counts(flags), shortlist)


@pytest.mark.parametrize("count", [1, 2, 200])
def test_it_is_what_faiss_would_write_and_holds_each_vector(tmp_path, count):
    file, keys, vectors = made(tmp_path, count)
    theirs = faiss.read_index(str(tmp_path / file.path))
    assert faiss.serialize_index(theirs).tobytes() == (tmp_path / file.path).read_bytes()
    assert theirs.search(vectors[:1], 1)[1] == keys[np.argmax(vectors @ vectors[0])]
    ours = IndexFile(tmp_path, file, 5)
    assert np.array_equal(ours.vectors(keys), vectors)
    assert [key for key in range(4 * count) if key in ours] == sorted(keys)


@pytest.mark.parametrize("share", [0.02, 0.3, 1])
def test_a_filter_never_shortens_the_results(tmp_path, share):
    file, keys, vectors = made(tmp_path, 200)
    index, size = IndexFile(tmp_path, file, 5), int(200 * share)
    for query in vectors[-5:]:
        found, is_exact = search(index, query, keys[:size], 10, shortlist=size)
        assert (list(found), is_exact) == (
            list(keys[np.argsort(-vectors[:size] @ query)[:10]]),
            True,
        )
        found, _ = search(index, query, keys[:size], 10, shortlist=1)
        assert len(set(found) & set(keys[:size])) == min(10, size)


def test_a_flipped_bit_is_an_error_or_was_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "_BLOCK_BYTES", 16)
    file, keys, vectors = made(tmp_path, 200)
    path = tmp_path / file.path
    data_files.crc_path(path).write_bytes(data_files.running_crcs(path, file.sha256))

    def answer():
        index = IndexFile(tmp_path, file, 5)
        found, _ = search(index, vectors[0], keys, 1, shortlist=1)
        return found.tolist(), index.vectors(found).tolist()

    expected, content, refused = answer(), path.read_bytes(), 0
    for place in range(0, len(content), 97):
        path.write_bytes(content[:place] + bytes([content[place] ^ 64]) + content[place + 1 :])
        try:
            assert answer() == expected
        except OSError:
            refused += 1
    assert 0 < refused < len(content) / 97
    path.write_bytes(content[:-1])
    with pytest.raises(OSError, match="checksum is wrong"):
        answer()
