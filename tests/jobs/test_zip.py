import io
import struct
import tracemalloc
import zipfile
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.jobs.io import containers, paths
from lexiscope.jobs.io.archives import Reader
from lexiscope.jobs.io.containers import zip as zips
from support.files import manifest_of, noise, rows, value, vectors, write, write_zip
from support.pictures import dicom, encoded

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
CONTENTS = "SELECT image_id, split, label, content_hash FROM images WHERE dataset = '{}' ORDER BY 1"
# Where a field lies in a member's entry of the index.
FLAGS, METHOD, SIZE = (8, "<H"), (10, "<H"), (24, "<I")


def packed(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return stream.getvalue()


def claiming(content, field, number):
    """With that number for the first member."""
    changed = bytearray(content)
    struct.pack_into(field[1], changed, content.index(b"PK\1\2") + field[0], number)
    return bytes(changed)


def unpacked(content):
    index = zips.read_index(stream := io.BytesIO(content))
    return {name: span and zips.read_member(stream, span) for name, span in index.items()}


def test_a_zip_is_the_same_dataset_as_its_folder(store, models, embed_quickly, scans, tmp_path):
    write(scans / "test/WELL/no ending", dicom(noise(1), PatientID="p"))
    write(scans / "__MACOSX/test/WELL/._00.png", "clutter")
    store.add("zip", write_zip(tmp_path / "Scans.ZIP", scans))
    embed_quickly(store)
    store.add("folder", scans)
    assert rows(store, CONTENTS.format("zip")) == rows(store, CONTENTS.format("folder"))
    assert len(vectors(store, "folder")) == 28


def test_a_zip_holds_a_source_a_manifest_or_a_root(store, scans, tmp_path):
    manifest = manifest_of(scans)
    archive = write_zip(tmp_path / "a.zip", scans)
    store.add("local", manifest)
    store.add("inside", archive / "manifest.csv")
    store.add("rooted", manifest, root=archive)
    for name in ("inside", "rooted"):
        assert rows(store, CONTENTS.format(name)) == rows(store, CONTENTS.format("local"))
    assert store.add("part", f"{archive}/test/")["images"].to_pylist() == [6, 5]
    with pytest.raises(LexiscopeError, match="does not exist"):
        store.add("part", archive / "tes")


@pytest.mark.slow
def test_decoding_processes_are_told_where_members_lie(store, models, scans, tmp_path, monkeypatch):
    archive = write_zip(tmp_path / "a.zip", scans)
    readings, read_index = [], zips.read_index
    monkeypatch.setattr(zips, "read_index", lambda file: readings.append(1) or read_index(file))
    store.add("d", archive)
    store.embed(workers=2)
    assert (len(vectors(store, "d")), len(readings)) == (27, 1)
    with Reader() as job, Reader() as worker:
        path = f"{archive}/test/SICK/00.png"
        worker.spans = {path: list(job.span(path))}
        monkeypatch.delattr(paths, "index")
        assert worker.read(path) == (scans / "test/SICK/00.png").read_bytes()


def test_a_zip_on_s3_is_read_in_place(store, models, embed_quickly, scans, bucket, tmp_path):
    manifest_of(scans)
    source = bucket.put("a.zip", write_zip(tmp_path / "a.zip", scans).read_bytes())
    store.add("whole", source)
    store.add("listed", f"{source}/manifest.csv")
    store.add("part", f"{source}/test")
    embed_quickly(store)
    store.add("local", scans)
    assert vectors(store, "whole") == vectors(store, "listed") == vectors(store, "local")
    assert len(vectors(store, "part")) == 11


def test_a_new_download_is_noticed(store, tmp_path):
    archive = write_zip(tmp_path / "a.zip", {"x/a.png": encoded(noise(0))})
    store.add("d", archive / "x")
    write_zip(archive, {"x/b.png": encoded(noise(1)), "x/a.png": encoded(noise(0))})
    assert store.add("d", archive / "x")["images"].to_pylist() == [2]


def test_an_archive_inside_an_archive_is_read(tmp_path):
    outer = write_zip(tmp_path / "a.zip", {"in/b.zip": packed([("x/c.txt", "text")])})
    assert paths.names_below(f"{outer}/in/b.zip/x") == ["c.txt"]
    with Reader() as reader:
        assert reader.read(f"{outer}/in/b.zip/x/c.txt") == b"text"
        assert reader.stamp(f"{outer}/in/b.zip/x/c.txt") == paths.stamp(str(outer))


@settings(max_examples=40)
@given(st.dictionaries(st.text("aé中 ", min_size=1), st.binary()), st.sampled_from(METHODS))
def test_members_come_back_as_they_were_packed(members, method):
    assert unpacked(b"a program that unpacks it" + packed(members.items(), method)) == members


@settings(max_examples=200)
@given(st.data(), st.sampled_from(METHODS))
def test_a_changed_byte_never_gives_other_content_or_fewer_members(data, method):
    content = bytearray(packed([("a", b"first" * 9), ("b", b"second")], method))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        found = unpacked(bytes(content))
    except OSError:
        return
    assert list(found.values()) == [b"first" * 9, b"second"]


def test_zip64_is_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 4)
        patch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
        content = packed([("a", b"first"), ("b", b"second")])
    assert b"PK\6\6" in content
    assert unpacked(content) == {"a": b"first", "b": b"second"}


def test_names_are_as_if_unpacked():
    link, named = zipfile.ZipInfo("x/link"), zipfile.ZipInfo("??")
    link.external_attr = 0o120777 << 16
    named.extra = struct.pack("<HHBI", 0x7075, 8, 1, 0) + "良".encode()
    members = [("x\\a", "1"), ("../../b", "2"), ("/c", "3"), ("./c", "3"), ("d/", "")]
    content = packed([*members, (link, "../b"), (named, "4"), ("b!!nin", "5"), ("b*s", "6")])
    for placeholder, name in ((b"??", "良".encode("gbk")), (b"b!!", "bé".encode())):
        content = content.replace(placeholder, name)
    expected = {"x/a": b"1", "b": b"2", "c": b"3", "x/link": b"2", "良": b"4", "bénin": b"5"}
    assert unpacked(content.replace(b"b*s", "bös".encode("cp437"))) == expected | {"bös": b"6"}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-30], "cut short; download it again"),
        (lambda data: b"<html>Please sign in", "not a zip file"),
        (lambda data: claiming(data, FLAGS, 1), "a zip file with a password"),
        (lambda data: claiming(data, METHOD, 9), "compressed with deflate64; unpack it first"),
        (lambda data: claiming(data, SIZE, 2**32 - 2), "inflates to .* limit is 2,147,483,648"),
        (lambda data: data.replace(b"b.png", b"a.png"), "two different files named 'a.png'"),
    ],
)
def test_a_bad_zip_is_refused_with_its_cause(store, tmp_path, spoil, cause):
    content = packed([("a.png", encoded(noise(0))), ("b.png", encoded(noise(1)))])
    with pytest.raises(LexiscopeError, match=f"cannot read .*a.zip: .*{cause}"):
        store.add("d", write(tmp_path / "a.zip", spoil(content)))


def test_too_many_members_are_refused_before_they_are_parsed(monkeypatch):
    content = packed([(name, "") for name in "abc"])
    monkeypatch.setattr(containers, "MAX_MEMBERS", 2)
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(OSError, match="more than the limit of 2 members"):
        unpacked(content)


@pytest.mark.parametrize("method", METHODS[1:3])
def test_a_member_is_never_inflated_beyond_its_claim(method):
    content = claiming(packed([("a", bytes(10**7))], method), SIZE, 10**4)
    tracemalloc.start()
    with pytest.raises(OSError, match="damaged"):
        unpacked(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 10**6


@pytest.mark.slow
def test_a_bad_member_is_one_failure(store, models, embed_quickly, tmp_path):
    pictures = [encoded(noise(seed, (2000 if seed == 2 else 16, 2000))) for seed in range(3)]
    content = packed(zip(("huge.png", "crc.png", "a.png"), pictures, strict=True), 0)
    content = claiming(content, SIZE, 2**31 + 1)
    crc = struct.pack("<I", zlib.crc32(pictures[1]))
    store.add("d", write(tmp_path / "a.zip", content.replace(crc, b"1234")))
    embed_quickly(store)
    assert rows(store, "SELECT image_id, reason FROM failures ORDER BY 1") == [
        ("crc.png", "cannot be read: damaged in its zip file; download the zip file again"),
        ("huge.png", "cannot be read: it has 2,147,483,649 bytes; the limit is 2,147,483,648"),
    ]
    assert value(store, "SELECT image_id FROM image_vectors") == "a.png"
