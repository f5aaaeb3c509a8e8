"""Public datasets go in with their findings, groups and metadata. No model is needed."""

import csv

import pytest

from support.files import rows

pytestmark = pytest.mark.real_data

QUERY = """SELECT label, split, group_id, metadata,
        (SELECT list(concept) FROM concepts WHERE concepts.image_id = images.image_id)
    FROM images ORDER BY image_id"""


@pytest.mark.parametrize("as_labels", [False, True])
@pytest.mark.parametrize(
    ("name", "count", "group", "others"),
    [
        ("chest-findings", 1860, "patient_id", ["view"]),
        ("skin-lesions", 1477, "group", ["age", "sex", "body_site", "centre"]),
        ("knee-xray", 1318, "patient_id", []),
    ],
)
def test_every_row_reaches_its_image(store, real_data, name, count, group, others, as_labels):
    table = real_data / name / "manifest.csv"
    store.add("d", **{"source": table.parent, "labels": table} if as_labels else {"source": table})
    with table.open() as file:
        records = sorted(csv.DictReader(file), key=lambda record: record["path"])
    assert len(records) == count
    for record, (*roles, metadata, concepts) in zip(records, rows(store, QUERY), strict=True):
        label = record.get("label") or record["findings"]
        assert roles == [None if "|" in label else label, record["split"], record[group] or None]
        assert [dict(metadata)[key] or "" for key in others] == [record[key] for key in others]
        assert set(concepts or ()) == set(record.get("findings", "").split("|")) - {""}
