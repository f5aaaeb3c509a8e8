import shutil

import numpy as np
import pytest
from PIL import Image

from lexiscope import UsageError
from lexiscope.jobs.images import sheets
from lexiscope.render import pictures


@pytest.fixture
def drawn(monkeypatch):
    """The title and the captions of the last sheet, in their groups."""
    seen = {}

    def write_sheet(title, groups, path):
        seen.update(title=title, captions=[[tile.caption for tile in group] for group in groups])
        seen["ids"] = [tile.caption[0] for group in groups for tile in group]
        sheets.write_sheet(title, groups, path)

    monkeypatch.setattr(pictures, "write_sheet", write_sheet)
    return seen


def test_neighbours_follow_their_image_as_the_model_saw_them(catalogued, models, drawn, tmp_path):
    catalogued.embed(workers=1)
    rows = catalogued.neighbours("scans", "test/SICK/00", top=3, pictures=tmp_path / "p.png")
    assert drawn["ids"] == ["test/SICK/00.png", *rows["image_id"].to_pylist()]
    assert drawn["captions"][1][0][2:] == [
        "rank 1",
        f"similarity {rows['similarity'][0].as_py():.3f}",
    ]
    tile = np.asarray(Image.open(tmp_path / "p.png"))[2 * sheets.LINE :, sheets.GAP :][:8, :8, 0]
    assert any((tile == seen).all() for batch in models.images for seen in batch)


def test_copies_stand_side_by_side(embedded, scans, drawn, tmp_path):
    embedded.audit("scans", pictures=tmp_path / "p.png")
    assert drawn == {"title": "audit scans: 0 images", "captions": [], "ids": []}
    pair = ["test/SICK/00.png", "train/WELL/copy.png"]
    shutil.copy(*(scans / name for name in pair))
    embedded.add("scans", scans)
    embedded.embed(workers=1)
    embedded.audit("scans", copies_only=True, pictures=tmp_path / "p.png")
    assert [[caption[0] for caption in group] for group in drawn["captions"]] == [pair]
    embedded.search("scans", "any", top=30, pictures=tmp_path / "p.png")
    assert [[c[0] for c in group] for group in drawn["captions"] if len(group) > 1] == [pair]


def test_a_group_is_not_broken_at_the_end_of_a_line():
    places = sheets._places([[0] * size for size in (1, 2, 2, 5, 1)], columns=4)
    assert [place for place, _ in places] == [0, 1, 2, 4, 5, 8, 9, 10, 11, 12, 13]


def test_the_limit_is_stated_and_hides_no_error(embedded, cli, drawn, tmp_path, monkeypatch):
    saved = tmp_path / "saved.json"
    embedded.select("scans", "signs", save=saved)
    rows = embedded.predict("scans", saved).to_pylist()
    errors = [row["image_id"] for row in rows if row["label"] != row["prediction"]]
    assert errors
    monkeypatch.setattr(pictures, "MAX_PICTURES", len(errors))
    outcome = cli("predict", "scans", "--classifier", saved, "--pictures", tmp_path / "p.png")
    assert drawn["ids"] == errors
    assert f"{len(errors)} of 27 images, errors first" in drawn["title"]
    assert f"Drew {len(errors)} of 27 images" in outcome.err


def test_a_groups_images_carry_its_prediction(embedded, scans, drawn, tmp_path):
    embedded.select("scans", "signs", save=(saved := tmp_path / "saved.json"))
    embedded.add("patients", scans, group_pattern=r"(test/\w+)/")
    rows = embedded.predict(
        "patients", saved, unit="group", splits="test", pictures=tmp_path / "p.png"
    )
    assert {group[0][2]: [caption[0] for caption in group] for group in drawn["captions"]} == {
        f"group {row['group_id']} · predicted {row['prediction']}": row["image_ids"]
        for row in rows.to_pylist()
    }


def test_a_file_that_has_gone_is_a_tile_too(embedded, scans, drawn, tmp_path):
    embedded.add("bare", scans, label_column="")
    shutil.rmtree(scans)
    rows = embedded.suggest("bare", count=2, pictures=tmp_path / "p.png")
    assert drawn["ids"] == rows["image_id"].to_pylist()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("p.jpg", {}, "takes a .png file"),
        ("scans/test/SICK/01.png", {}, "inside a source"),
        ("p.png", {"set": "signs"}, "not descriptors"),
    ],
)
def test_a_wrong_request_is_refused(embedded, tmp_path, name, options, message):
    with pytest.raises(UsageError, match=message):
        embedded.neighbours("scans", "test/SICK/00", pictures=tmp_path / name, **options)
