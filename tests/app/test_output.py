import csv
import io
import json
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from lexiscope.render import console
from lexiscope.store.scan import literal

HOSTILE = [
    "=cmd|' /C calc'!A0",
    "+1+1",
    "-2+3",
    "@SUM(A1)",
    " =1",
    "[bold]x",
    "\x1b[2Jx",
    'a,"b"\nc',
]
HOSTILE_QUERY = f"SELECT unnest([{', '.join(map(literal, HOSTILE))}]) AS text"


@pytest.fixture
def sql(cli, catalogued):
    return lambda *arguments: cli("sql", *arguments)


def test_json_is_one_strict_list_of_rows(sql):
    query = """SELECT 'nan'::FLOAT AS a, sum(i) AS a, 1.5 AS d, DATE '2024-01-02' AS day,
        MAP {'k': [1]} AS m, TIMESTAMPTZ '2024-01-02 00:00Z' IS NULL AS t FROM range(3) r(i)"""
    assert json.loads(sql(query, "--format", "json").out) == [
        {"a": None, "a_1": 3, "d": 1.5, "day": "2024-01-02", "m": {"k": [1]}, "t": False}
    ]
    odd = json.loads(sql("SELECT MAP([[1]], [2]) m, INTERVAL 90 SECOND i", "--format", "json").out)
    assert odd == [{"m": [[[1], 2]], "i": {"months": 0, "days": 0, "seconds": 90}}]
    assert json.loads(sql("SELECT 1 WHERE false", "--format", "json").out) == []


@pytest.mark.parametrize("row_format", ["table", "json", "csv", "parquet"])
@pytest.mark.slow
def test_every_view_can_be_written_in_every_format(cli, embedded, tmp_path, row_format):
    path = tmp_path / "out"
    for view in embedded.sql("SHOW TABLES")["name"].to_pylist():
        outcome = cli("sql", f"FROM {view}", "--format", row_format, "--output", path)
        assert (outcome.status, outcome.out) == (0, "")
        assert path.stat().st_size


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers(sql):
    cells = [row[0] for row in csv.reader(io.StringIO(sql(HOSTILE_QUERY, "--format", "csv").out))]
    assert cells[1:] == ["'" + text for text in HOSTILE[:5]] + HOSTILE[5:]
    assert sql("SELECT -0.5 AS a, '-1' AS b", "--format", "csv").out == "a,b\n-0.5,-1\n"


def test_text_stays_text_in_a_terminal(sql):
    lines = sql(HOSTILE_QUERY).out.splitlines()[2:]
    assert lines == [*HOSTILE[:6], "\\x1b[2Jx", 'a,"b"\\nc']


def test_a_plan_keeps_its_lines(sql):
    assert len(sql("EXPLAIN FROM images").out.splitlines()) > 10


def test_json_and_parquet_keep_text_exactly(sql, tmp_path):
    assert [
        row["text"] for row in json.loads(sql(HOSTILE_QUERY, "--format", "json").out)
    ] == HOSTILE
    sql(HOSTILE_QUERY, "--output", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["text"].to_pylist() == HOSTILE


def test_only_a_table_on_the_screen_is_cut_and_it_says_so(sql):
    assert sql("FROM range(5000)").out.endswith("999\n… only the first 1,000 rows are shown\n")
    assert len(sql("FROM range(70000)", "--format", "csv").out.splitlines()) == 70_001


def test_a_query_that_fails_part_way_spares_the_old_file(sql, tmp_path):
    path = tmp_path / "results" / "out.parquet"
    path.parent.mkdir()
    path.write_text("yesterday")
    query = "SELECT CASE WHEN i < 3000000 THEN i ELSE error('late') END FROM range(3000001) t(i)"
    outcome = sql(query, "--output", path)
    assert outcome.status == 1
    assert "late" in outcome.err
    assert [file.read_text() for file in path.parent.iterdir()] == ["yesterday"]


def test_progress_gives_a_rate_and_the_time_left(monkeypatch, capsys):
    clock = iter([0, 0.5, 20, 21, 40, 40])
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with console.ConsoleReporter().progress("Working", 400) as advance:
        for count in (10, 90, 10, 290):
            advance(count)
    assert capsys.readouterr().err.splitlines() == [
        "Working: 100 of 400 (25%), 5.0/s, 0:01:00 left",
        "Working: 400 of 400 (100%), 10.0/s, took 0:00:40",
    ]
