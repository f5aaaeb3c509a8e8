import numpy as np
import pytest

from lexiscope import LexiscopeError
from support.files import manifest_of, noise, rows, save, value, vectors, write, write_tar
from support.pictures import dicom, encoded
from support.volumes import body, lesion, write_nifti, write_series

CONTENTS = "SELECT image_id, split, label, content_hash FROM images WHERE dataset = '{}' ORDER BY 1"


def test_a_prefix_is_read_in_place_and_kept_up(store, models, scans, bucket, tmp_path):
    save(scans / "test/WELL/a [b] é+%20#?.png")
    write(scans / "test/WELL/IM01", dicom(np.stack([noise(1), noise(2)])))
    write(scans / "test/.DS_Store", "clutter")
    source = bucket.upload(scans, "some scans")
    bucket.put("some scans 2/train/SICK/x.png", b"under another prefix")
    store.add("d", f"{source}/")
    store.embed(workers=2)
    local = type(store)(tmp_path / "local")
    local.add("d", scans)
    local.embed(workers=1)
    assert rows(store, CONTENTS.format("d")) == rows(local, CONTENTS.format("d"))
    assert len(vectors(store, "d")) == 30
    assert vectors(store, "d") == vectors(local, "d")

    bucket.put("some scans/test/SICK/00.png", encoded(noise("other", (17, 17))))
    assert store.embed(workers=1)["images"].to_pylist() == [1]
    bucket.delete("some scans/test/SICK/01.png")
    store.add("d", source)
    assert value(store, "SELECT count(*) FROM images WHERE status = 'embedded'") == 29


def test_manifests_and_archives_are_read_there_too(store, models, scans, bucket, tmp_path):
    manifest = manifest_of(scans)
    source = bucket.upload(scans, "scans")
    store.add("remote", f"{source}/manifest.csv")
    store.add("rooted", manifest, root=source)
    store.add("local", manifest)
    expected = rows(store, CONTENTS.format("local"))
    assert rows(store, CONTENTS.format("remote")) == rows(store, CONTENTS.format("rooted"))
    assert rows(store, CONTENTS.format("remote")) == expected

    shard = write_tar(tmp_path / "s.tar", {"a.png": encoded(noise(0)), "a.cls": "1"})
    np.savez_compressed(tmp_path / "a.npz", images=[noise(1), noise(0)])
    bucket.put("shards/s.tar", shard.read_bytes())
    store.add("tar", f"{bucket.url}/shards")
    store.add("npz", bucket.put("a.npz", (tmp_path / "a.npz").read_bytes()))
    store.embed(workers=1)
    assert vectors(store, "tar")["s.tar/a.png"] == vectors(store, "npz")["images/0000001"]


def test_a_missing_object_fails_and_an_emptied_prefix_changes_nothing(store, models, bucket):
    bucket.put("x/a.png", encoded(noise(0)))
    store.add("d", f"{bucket.url}/x")
    store.add("m", bucket.put("m.csv", b"path\nx/a.png\nx/gone.png\n"))
    store.embed(workers=1)
    assert rows(store, "SELECT image_id, reason FROM failures") == [
        ("x/gone.png", "file not found")
    ]
    bucket.delete("x/a.png")
    with pytest.raises(LexiscopeError, match="does not exist or cannot be reached"):
        store.add("d", f"{bucket.url}/x", prune=True)
    assert len(vectors(store, "d")) == 1


def test_volumes_are_read_as_they_are_on_disk(store, bucket, tmp_path, decoding_in_process):
    write_series(tmp_path / "x/series", body())
    write_nifti(tmp_path / "x/a.nii.gz", body())
    write_nifti(tmp_path / "x/mask.nii.gz", lesion())
    write(tmp_path / "x/m.csv", "path,mask\nseries,mask.nii.gz\na.nii.gz,mask.nii.gz\n")
    for dataset, folder in (
        ("local", tmp_path / "x"),
        ("remote", bucket.upload(tmp_path / "x", "x")),
    ):
        store.add(dataset, f"{folder}/m.csv", slices="largest")
    query = "SELECT count(*), min(slice) FROM stored.images GROUP BY image_key"
    assert rows(store, query) == [(2, 4), (2, 4)]


def test_labels_and_a_split_list_on_s3(store, bucket, tmp_path):
    for name in ("a1", "b2"):
        save(tmp_path / f"study/part/{name}.png")
    write(tmp_path / "study/labels.csv", "image,dx\na1,p\nb2,q")
    write(tmp_path / "study/test.txt", "b2")
    top = bucket.upload(tmp_path / "study", "study")
    store.add("d", top, labels=f"{top}/labels.csv", split_list={"test": f"{top}/test.txt"})
    store.add("m", f"{top}/labels.csv", split_list=f"test={top}/test.txt")
    found = rows(store, "SELECT label, split FROM images ORDER BY dataset, image_id")
    assert found == [("p", None), ("q", "test")] * 2
