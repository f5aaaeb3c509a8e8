"""The same SigLIP weights, through transformers and through open_clip. They are 1.6 GB in all."""

import os

import numpy as np
import pytest

from support.files import rows, write_descriptors

pytestmark = [
    pytest.mark.real_data,
    pytest.mark.skipif(
        os.environ.get("LEXISCOPE_TEST_FULL") != "1", reason="LEXISCOPE_TEST_FULL=1"
    ),
]

TWINS = ("transformers:google/siglip-base-patch16-224", "ViT-B-16-SigLIP/webli")
FOLDERS = ("chest-xray-fullsize", "skin-lesions", "blood-cells", "knee-xray")
TEXTS = ["round", "An ILL-defined, dark_mass (2.5 cm)!", "Café-au-lait spots", "patchy haze " * 40]


def test_the_twins_agree(real_data, store, tmp_path):
    for name in FOLDERS:
        pictures = (
            p for p in (real_data / name).rglob("*") if p.suffix in (".png", ".jpg", ".jpeg")
        )
        for path in sorted(pictures)[-2:]:
            (tmp_path / "images").mkdir(exist_ok=True)
            (tmp_path / "images" / f"{name}-{path.name}").write_bytes(path.read_bytes())
    store.add("images", tmp_path / "images")
    store.import_descriptors(write_descriptors(tmp_path / "signs.json", {"sign": TEXTS}))
    for model in TWINS:
        assert store.embed(model, fp32=True)["truncated"].to_pylist() == [1]
    for query, count in (
        ("SELECT vector FROM image_vectors ORDER BY image_id", 2 * len(FOLDERS)),
        ("SELECT vector FROM text_vectors ORDER BY descriptor", len(TEXTS)),
    ):
        ours, theirs = (np.array(rows(store, query, model=model))[:, 0] for model in TWINS)
        cosines = (ours * theirs).sum(axis=1)
        print(cosines)
        assert len(cosines) == count
        assert cosines.min() >= 0.999
