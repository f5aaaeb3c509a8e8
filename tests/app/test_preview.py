import numpy as np
import pytest
from PIL import Image

from lexiscope.jobs.images.sheets import GAP, LINE
from support.files import noise, rows, save, write

WIDE = noise(0, (32, 96))


@pytest.mark.parametrize("pad", ["--pad", "--no-pad"])
def test_a_tile_is_exactly_what_the_model_sees(embedded, cli, models, tmp_path, pad):
    save(tmp_path / "wide/a.png", WIDE)
    write(tmp_path / "wide/b.png", "")
    assert cli("add", "d", tmp_path / "wide", pad, "--preview", tmp_path / "p.png").status == 0
    assert models.loads == []
    embedded.embed(workers=1)
    ((seen,),) = models.images
    sheet = np.asarray(Image.open(tmp_path / "p.png"))
    np.testing.assert_array_equal(sheet[2 * LINE :, GAP:][:8, :8, 0], seen)
    assert (seen[:2] == 0).all() == (seen[-2:] == 0).all() == (pad == "--pad")


def test_padding_is_part_of_the_key_and_is_remembered(store, models, tmp_path):
    folder = save(tmp_path / "wide/a.png", WIDE).parent
    embedded = []
    for options in ({}, {"pad": True}, {}, {"pad": False}):
        store.add("d", folder, **options)
        count = store.embed(workers=1)["images"][0].as_py()
        embedded += rows(
            store, f"SELECT {count}, pad, vector FROM images NATURAL JOIN image_vectors"
        )
    assert [row[:2] for row in embedded] == [(1, False), (1, True), (0, True), (0, False)]
    assert embedded[0][2] == embedded[3][2] != embedded[1][2]


@pytest.mark.parametrize("target", ["scans/p.png", "p.jpg"])
def test_a_wrong_place_is_refused_before_anything_is_added(store, cli, scans, tmp_path, target):
    assert cli("add", "d", scans, "--preview", tmp_path / target).status == 2
    assert not store.path.exists()


def test_a_count_with_no_preview_and_a_snapshot_with_no_new_pin_are_refused(cli, catalogued, scans):
    catalogued.pin("paper")
    assert cli("add", "scans", scans, "--preview-count", 4).status == 2
    assert cli("pin", "paper", "--remove", "--snapshot", 1).status == 2
