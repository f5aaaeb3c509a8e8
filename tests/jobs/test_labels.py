import shutil

import pytest

from lexiscope import LexiscopeError
from support.files import rows, save

LABELS = "SELECT label, metadata['original_label'], count(*) FROM images GROUP BY ALL ORDER BY ALL"


@pytest.fixture
def tree(tmp_path):
    for label in ("benign", "malignant", "Normal"):
        for number in range(2):
            save(tmp_path / f"tree/{label}/{number}.png")
    return tmp_path / "tree"


def test_a_class_is_left_out_without_prune_and_can_come_back(store, cli, tree):
    store.add("d", tree)
    assert "Left out by label: 2 images" in cli("add", "d", tree, "--ignore-label", "normal").err
    store.add("d", tree)
    assert rows(store, LABELS) == [("benign", None, 2), ("malignant", None, 2)]
    cli("add", "d", tree, "--ignore-label", "")
    assert len(rows(store, LABELS)) == 3


def test_classes_are_merged_and_keep_what_they_were(store, cli, tree):
    assert cli("add", "d", tree, "--relabel", "normal=Benign").status == 0
    assert [(label.lower(), *rest) for label, *rest in rows(store, LABELS)] == [
        ("benign", "Normal", 2),
        ("benign", "benign", 2),
        ("malignant", "malignant", 2),
    ]
    shutil.rmtree(tree / "Normal")
    assert sum(store.add("d", tree, prune=True)["images"].to_pylist()) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ignore_labels": "nromal"}, "unknown label 'nromal'"),
        ({"relabel": "nromal=benign"}, "unknown label 'nromal'"),
        ({"relabel": "normal"}, "OLD=NEW"),
        ({"relabel": ["normal=a", "Normal=b"]}, "once for each old label"),
        (
            {"ignore_labels": ["benign", "malignant", "normal"]},
            "--ignore-label leaves out every image",
        ),
    ],
)
def test_a_slip_is_refused(store, tree, options, cause):
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", tree, **options)
