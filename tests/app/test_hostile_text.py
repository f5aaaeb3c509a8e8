"""Users' text stays text, from a manifest through every kind of output."""

import csv
import html
import io
import json

import duckdb
import pytest

import lexiscope
from support.files import rows, save, write_descriptors, write_table

TEXTS = [
    "'); DROP VIEW images; --",
    '"quoted" $x^$ {0} %s',
    "=cmd|' /C calc'!A0",
    "[bold]<script>x</script>[/bold]",
    "../../escaped",
]


@pytest.fixture
def store(tmp_path):
    return lexiscope.open(tmp_path / "a/b/label=x [1] 'é*/store")


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.slow
def test_as_ids_labels_groups_and_names(store, cli, models, tmp_path, monkeypatch, text):
    work = tmp_path / "a/b/work"
    lines = [("id", "path", "label", "group", text)]
    for number in range(16):
        name = save(work / f"{number}.png").name
        lines.append((f"{text}{number}", name, (text, "well")[number % 2], f"{text}{number}", text))
    monkeypatch.chdir(work)
    name = text.replace("[", "(")  # a set's name cannot hold a pattern
    descriptors = write_descriptors(work / "d.json", {text: [text, "hazy"], "well": ["clear"]})
    concepts = [("ID", "CUIs"), *((line[0], "a;b") for line in lines[1:])]
    write_table(work / "c.csv", concepts)
    source = write_table(work / "m.csv", lines)
    for arguments in (
        ("add", text, source, "--test-fraction", "0.25", "--preview=p.png", "--concepts=c.csv"),
        ("descriptors", "import", descriptors, "--name", name),
        ("embed", "--workers", "1"),
        ("select", text, "--set", name, "--save", "saved.json"),
        ("concepts", "predict", text, "--method", "frequent", "--output", "submission.csv"),
        ("report", text, "--shots=1", "--runs=2", "--bootstrap=0", "--figures=f", "--show-paths"),
        ("export", "out"),
    ):
        outcome = cli(*arguments)
        assert outcome.status == 0, outcome

    query = "SELECT dataset, image_id, label, group_id, metadata FROM images ORDER BY 2 LIMIT 1"
    assert rows(store, query) == [(text, f"{text}0", text, f"{text}0", [(text, text)])]
    plain = duckdb.connect().execute((work / "out/views.sql").read_text())
    assert plain.execute(query).fetchone()[:3] == (text, f"{text}0", text)
    for command in (("status",), ("predict", text, "--classifier", "saved.json"), ("sql", query)):
        assert text in cli(*command).out
        assert json.dumps(text) in cli(*command, "--format", "json").out
        cells = [
            c for row in csv.reader(io.StringIO(cli(*command, "--format=csv").out)) for c in row
        ]
        assert text in cells or f"'{text}" in cells
        assert not any(cell.startswith("=") for cell in cells)
    assert "\n=" not in (work / "submission.csv").read_text()
    page = (work / "report.html").read_text()
    assert text in html.unescape(page)
    assert "<script>" not in page
    outside = [p for p in tmp_path.rglob("*") if p.is_file() and work not in p.parents]
    assert all(store.path in path.parents for path in outside)
