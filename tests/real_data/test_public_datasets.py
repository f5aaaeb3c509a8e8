"""The commands of the how-to page, on the likenesses that lie beside the public data."""

import re
import runpy
import shlex
import sys
from itertools import product
from pathlib import Path

import pytest

from support.files import rows, value

pytestmark = pytest.mark.real_data

COUNTS = "SELECT split, label, count(*) FROM images GROUP BY ALL"


def each(count, splits, labels):
    return dict.fromkeys(product(splits, labels), count)


SPLITS = ["train", "valid", "test"]
FINDINGS = ["No Finding", "Effusion", "Mass", None]  # an image with two findings has no label
NIH = each(2, ["train"], FINDINGS) | each(1, ["test"], FINDINGS)
MIMIC = each(2, ["train"], "10") | each(2, ["valid"], ["-1", "1"]) | each(2, ["test"], ["0", "-1"])
# The page's name, the likeness and a folder in it, the counts, the groups and the masked images.
CASES = [
    ("nih", "nih", NIH, 6, 0),
    (
        "chexpert",
        "chexpert",
        each(4, ["valid"], "01") | {("train", "0"): 8, ("train", "1"): 4},
        12,
        0,
    ),
    ("mimic", "mimic", MIMIC, 3, 0),
    ("rsna", "rsna_boxes", each(3, [None], "01"), 6, 0),
    ("kermany", "kaggle_zip", each(1, SPLITS, ["NORMAL", "PNEUMONIA"]), 0, 0),
    ("covid", "covid_radiography", each(2, [None], ["COVID", "Normal"]), 0, 4),
    ("tbx", "tbx_layout", each(3, [None], ["health", "sick", "tb"]) | {("test", None): 3}, 0, 0),
    (
        "ham",
        "ham10000",
        each(8, ["train"], ["nv", "mel"]) | each(2, ["test"], ["nv", "mel"]),
        10,
        0,
    ),
    ("isic2019", "isic_onehot", each(3, [None], ["MEL", "NV", "BCC"]), 0, 0),
    ("isic2018", "isic_task1/2018", {(None, None): 4}, 0, 4),
    ("cbis", "cbis_ddsm", each(2, [None], ["BENIGN", "MALIGNANT"]), 3, 4),
    ("series", "ct_series", each(4, [None], ["benign", "malignant"]), 2, 0),
    ("decathlon", "nifti", {(None, None): 1}, 1, 1),
    ("export", "coco", each(2, SPLITS, ["benign"]) | each(1, SPLITS, ["malignant"]), 0, 0),
    ("export", "hf_imagefolder/csv", each(2, ["train", "test"], ["normal", "pneumonia"]), 0, 0),
    ("export", "hf_imagefolder/jsonl", each(2, ["train", "test"], ["normal", "pneumonia"]), 0, 0),
    ("export", "hf_parquet", each(2, ["train"], ["normal", "pneumonia"]), 0, 0),
]


@pytest.mark.parametrize(("name", "likeness", "counts", "groups", "masked"), CASES)
def test_the_documented_command_gives_the_labels_splits_and_groups(
    cli, store, real_data, repository, tmp_path, monkeypatch, name, likeness, counts, groups, masked
):
    script, _, inside = likeness.partition("/")
    cases = real_data.parent / "cases"
    if not cases.is_dir():
        pytest.skip("there are no likenesses beside the data")
    monkeypatch.syspath_prepend(cases)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "download")])
    runpy.run_path(str(cases / f"{script}.py"))
    del sys.modules["_files"]  # it has read the folder's name
    monkeypatch.chdir(tmp_path / "download" / inside)
    if Path("LIDC-like").exists():
        Path("LIDC-like").rename("LIDC-IDRI")

    page = (repository / "docs/how-to/add-public-datasets.md").read_text()
    (command,) = re.findall(f"^lexiscope (add {name} .*)", page, re.M)
    dry_run = cli(*shlex.split(command), "--dry-run")
    assert not store.path.exists()
    outcome = cli(*shlex.split(command))
    assert (outcome.status, outcome.out) == (0, dry_run.out), outcome.err
    assert {(split, label): n for split, label, n in rows(store, COUNTS)} == counts
    assert value(store, "SELECT count(DISTINCT group_id) FROM images") == groups
    assert value(store, "SELECT count(*) FROM images WHERE len(masks) > 0") == masked
    leaks = "SELECT group_id FROM images GROUP BY 1 HAVING count(DISTINCT split) > 1"
    assert rows(store, leaks) in ([], [(None,)])
