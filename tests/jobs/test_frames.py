import io

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin
from pydicom import uid

from lexiscope import LexiscopeError
from lexiscope.jobs.images import loader
from lexiscope.jobs.images.faults import ImageFault
from support.files import noise, rows, save, value, vectors, write
from support.pictures import decoded, dicom, encoded, stack

FRAMES = np.stack([noise(number) for number in range(3)])
FRAMES[:, 0, :2] = 0, 255
FILES = {
    "a.tif": stack(FRAMES),
    "b.tiff": stack(FRAMES.astype(np.uint16) * 16),
    "c.gif": stack(FRAMES, "GIF"),
    "d.dcm": dicom(FRAMES),
    "e": dicom(FRAMES, syntax=uid.RLELossless),
}


@pytest.fixture
def films(tmp_path):
    for name, content in FILES.items():
        write(tmp_path / "films" / name, content)
    return tmp_path / "films"


def test_each_frame_is_an_image_with_the_vector_of_its_own_picture(store, models, films):
    for number, frame in enumerate(FRAMES, start=1):
        save(films / f"{number}.png", frame)
    store.add("d", films)
    store.embed(workers=1)
    found = vectors(store, "d")
    assert len(found) == 3 * 6
    for name in FILES:
        assert [found[f"{name}#{n}"] for n in (1, 2, 3)] == [found[f"{n}.png"] for n in (1, 2, 3)]
    assert value(store, "SELECT frame FROM images WHERE image_id = 'e#2'") == 2
    assert "identical" not in store.audit("d")["finding"].to_pylist()


def test_a_file_is_not_read_once_for_each_frame(store, films, monkeypatch):
    read, contents = [], loader.Loader.read
    monkeypatch.setattr(loader.Loader, "read", lambda s, i: read.append(i) or contents(s, i))
    store.add("d", films)
    assert len(read) == len(FILES)


def test_a_tiffs_preview_is_not_a_frame():
    with TiffImagePlugin.AppendingTiffWriter(buffer := io.BytesIO()) as pages:
        for pixels, kind in ((FRAMES[0, ::4, ::4], 1), (FRAMES[1], 0)):
            Image.fromarray(pixels).save(pages, "TIFF", tiffinfo={254: kind})
            pages.newFrame()
    np.testing.assert_array_equal(decoded(buffer.getvalue()), FRAMES[1])


def test_a_mask_has_one_frame_or_as_many_as_its_image():
    masks = np.zeros_like(FRAMES)
    for number, mask in enumerate(masks):
        mask[number : number + 4, :5] = 1
    film = FILES["d.dcm"]
    np.testing.assert_array_equal(decoded(film, stack(masks), frame=3), FRAMES[2, 2:6, :5])
    np.testing.assert_array_equal(decoded(film, encoded(masks[0]), frame=3), FRAMES[2, :4, :5])
    with pytest.raises(ImageFault, match="the mask has 2 frames and the image 3"):
        decoded(film, stack(masks[:2]), frame=1)
    with pytest.raises(ImageFault, match="has 3 frames, and its image has one"):
        decoded(encoded(FRAMES[0]), stack(masks))


def test_a_file_that_gains_or_loses_frames_fails_until_it_is_added_again(store, models, films):
    write(films / "f.tif", stack(FRAMES[:1]))
    store.add("d", films)
    write(films / "f.tif", stack(FRAMES[1:]))
    write(films / "a.tif", stack(FRAMES[:2]))
    store.embed(workers=1)
    assert rows(store, "SELECT image_id, left(reason, 14) FROM failures ORDER BY 1") == [
        ("a.tif#3", "has no frame 3"),
        ("f.tif", "has 2 frames; "),
    ]
    store.add("d", films)
    assert store.embed(workers=1)["failed"].to_pylist() == [0]
    assert {"f.tif#1", "f.tif#2"} <= vectors(store, "d").keys()


def test_what_is_said_of_a_file_holds_for_its_frames(store, films, tmp_path):
    store.add(
        "d",
        write(films / "m.csv", "id,path,label\nx,a.tif,sick\ny,d.dcm,well\n"),
        metadata=write(tmp_path / "more.csv", "file,site\na.tif,north\n"),
        concepts=write(tmp_path / "concepts.csv", "ID,CUIs\nx,C1\ny#2,C2\n"),
    )
    assert rows(
        store,
        """SELECT image_id, label, metadata['site'], concept
        FROM images JOIN concepts USING (image_id) ORDER BY 1""",
    ) == [*((f"x#{n}", "sick", "north", "C1") for n in (1, 2, 3)), ("y#2", "well", None, "C2")]


def test_rows_for_single_frames_need_their_column_named(store, films):
    manifest = write(films / "m.csv", "id,path,slice,label\nx,a.tif,1,sick\ny,a.tif,3,well\n")
    with pytest.raises(LexiscopeError, match=r"3 frames and 2 rows.*--frame-column"):
        store.add("d", manifest)
    store.add("d", manifest, frame_column="slice")
    assert rows(store, "SELECT frame, label FROM images ORDER BY 1") == [(1, "sick"), (3, "well")]
    with pytest.raises(LexiscopeError, match="line 2: the frame must be a whole number from 1"):
        store.add("d", write(manifest, "path,slice\na.tif,0\n"))
