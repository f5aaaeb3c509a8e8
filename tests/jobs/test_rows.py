"""Work that goes a batch at a time gives the same as if it were done at once."""

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from lexiscope.jobs.ingest.catalogue import hashing, rows
from lexiscope.jobs.ingest.tables import sheet
from support.files import save

cells = st.none() | st.lists(st.sampled_from("ab"), max_size=2)


@settings(max_examples=30)
@given(st.lists(st.tuples(cells, cells), max_size=8))
def test_lists_and_nulls_are_compared_row_by_row(pairs):
    first, second = (
        pa.chunked_array([[pair[side]] for pair in pairs], pa.list_(pa.string())) for side in (0, 1)
    )
    assert rows.differing(first, second).tolist() == [one != other for one, other in pairs]


def test_the_size_of_a_batch_changes_nothing(store, tmp_path, monkeypatch):
    lines = ["path,label,remark"]
    for number in range(11):
        save(tmp_path / f"{number}.png")
        lines.append(f'{number}.png,{"ab"[number % 2]},"two\nlines, {number}"')
    lines.insert(6, "missing.png,a,")
    (tmp_path / "m.csv").write_text("\n".join(lines))
    store.add("whole", tmp_path / "m.csv", test_fraction=0.3)
    monkeypatch.setattr(sheet, "_CHARACTERS_PER_PIECE", 5)
    monkeypatch.setattr(sheet, "_ROWS_PER_BATCH", 5)
    monkeypatch.setattr(rows, "ROWS_PER_BATCH", 4)
    monkeypatch.setattr(hashing, "_FILES_PER_HASHING_TASK", 2)
    monkeypatch.setattr(hashing, "_TASKS_AT_ONCE", 2)
    store.add("batches", tmp_path / "m.csv", test_fraction=0.3)
    whole, batches = (
        store.sql(
            f"SELECT * EXCLUDE dataset FROM images WHERE dataset = '{name}' ORDER BY image_id"
        )
        for name in ("whole", "batches")
    )
    assert len(whole) == 12
    assert whole.equals(batches)
