"""A study with a lexiscope.toml, and what a store must hold whatever befell it."""

import pytest

from support.files import rows, write

CONFIG = """
store = "store"
[[datasets]]
name = "scans"
source = "scans"
[[sets]]
source = "signs.json"
[embed]
workers = 1
"""
_VIEWS = (
    "FROM images",
    "SELECT * EXCLUDE (created_at) FROM descriptors",
    "FROM image_vectors",
    "FROM layer_features",
    "FROM text_vectors",
    "FROM mask_features",
    "SELECT dataset, image_id, reason FROM failures",
    "SELECT dataset, image_id, descriptor FROM similarities",
)
_SIMILARITIES = "SELECT similarity FROM similarities ORDER BY dataset, image_id, descriptor"


def write_config(folder, more="", base=CONFIG):
    return write(folder / "lexiscope.toml", base + more)


def outcomes(steps):
    return [(row["step"], row["outcome"]) for row in steps.to_pylist()]


def contents(store, tolerance=1e-6):
    """Comparable with ==. A similarity's last bit depends on the shape of its tile."""
    with store.connect() as connection:
        exact = [connection.sql(f"{view} ORDER BY ALL").fetchall() for view in _VIEWS]
        values = [similarity for (similarity,) in connection.sql(_SIMILARITIES).fetchall()]
    return exact, _Near(values, tolerance)


class _Near:
    def __init__(self, values, tolerance):
        self.values, self.tolerance = values, tolerance

    def __eq__(self, other):
        return self.values == pytest.approx(other.values, abs=self.tolerance, rel=0)


def assert_sound(store):
    checks = store.verify()
    assert set(checks["outcome"].to_pylist()) == {"ok"}, checks.to_pylist()


def image_ids(store, **options):
    return {image_id for (image_id,) in rows(store, "SELECT image_id FROM images", **options)}
