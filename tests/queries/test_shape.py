import numpy as np
import pytest

from lexiscope import LexiscopeError
from support.files import lesion_mask, make_lesions, rows, save, write

RANK_CORRELATION = """
    SELECT corr(a, b) FROM (
        SELECT rank() OVER (ORDER BY {feature}) AS a, rank() OVER (ORDER BY similarity) AS b
        FROM mask_features JOIN similarities USING (dataset, image_id)
        WHERE descriptor = '{descriptor}')"""


def test_correlations_are_those_of_the_ranks(lesions):
    found = lesions.shape("lesions").to_pylist()
    assert [row["feature"] for row in found] == ["roundness"] * 6 + ["rectangularity"]
    for row in found:
        assert rows(lesions, RANK_CORRELATION.format(**row)) == [(pytest.approx(row["spearman"]),)]


def test_named_phrases_meet_both_features(lesions):
    found = lesions.shape("lesions", descriptors=" hazy patch")
    assert found["feature"].to_pylist() == ["roundness", "rectangularity"]
    assert found.to_pylist()[0] in lesions.shape("lesions", "signs").to_pylist()
    with pytest.raises(
        LexiscopeError,
        match="such as 'oval'; give a file of them to `lexiscope descriptors import`",
    ):
        lesions.shape("lesions", descriptors=["oval"])


def test_every_masked_image_counts_and_no_other(lesions, tmp_path):
    folder = tmp_path / "loose"
    for name, mask in (("good", lesion_mask(20)), ("empty", lesion_mask(0) & False)):
        save(folder / f"{name}.png", np.full((48, 48), len(name), np.uint8))
        save(folder / f"{name}_mask.png", mask)
    save(folder / "plain.png")
    save(folder / "bad.png")
    write(folder / "bad_mask.png", "no image")
    lesions.add("lesions", folder)
    with pytest.raises(LexiscopeError, match="3 images not yet embedded"):
        lesions.shape("lesions")
    lesions.embed(workers=1)
    row = lesions.shape("lesions").to_pylist()[0]
    assert (row["images"], row["empty_masks"], row["failed_images"]) == (13, 1, 1)


def test_masks_of_one_shape_correlate_with_nothing(store, models, tmp_path):
    for mask in make_lesions(tmp_path / "same", 4).rglob("*_mask.png"):
        save(mask, lesion_mask(0))
    store.add("same", tmp_path / "same")
    store.embed(workers=1)
    spearman = store.shape("same")["spearman"]
    assert (spearman.null_count, spearman.type) == (7, "double")


def test_a_glob_passes_over_the_shape_set(lesions):
    assert lesions.evaluate("lesions", "s*", shots=0)["set_name"].to_pylist() == ["signs"]
