import json
import os
import shutil
import subprocess
import sys

import pytest

import lexiscope
from support.files import make_scans, save, write, write_descriptors

EVALUATE = ("evaluate", "scans", "--set", "signs")


def test_the_whole_pipeline_with_results_alone_on_standard_output(cli, models, scans, tmp_path):
    def rows(*arguments):
        outcome = cli(*arguments, "--format", "json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    assert len(rows("add", "scans", scans)) == 4
    assert rows("descriptors", "import", write_descriptors(tmp_path / "s.json"), "--name", "signs")
    assert [row["pending"] for row in rows("status")] == [27, 7]
    assert rows("embed")[0]["similarities"] == 189
    assert [row["embedded"] for row in rows("status")] == [27, 7]
    assert rows("sql", "SELECT count(*) AS n FROM similarities") == [{"n": 189}]
    assert [row["runs"] for row in rows(*EVALUATE, "--shots", "0,2,all", "--runs", 3)] == [1, 3, 1]
    assert len(rows("select", "scans", "--set", "signs")) == 7


def test_tables_state_the_positive_class_and_what_was_left_out(cli, embedded, scans):
    write(scans / "test/SICK/bad.png", "")
    cli("add", "scans", scans)
    assert [cli("embed").status, cli("embed").status] == [3, 0]
    out = cli(*EVALUATE, "--positive", "well").out
    assert "positive class: well" in out
    assert "16 in train, 11 in test; left out: 1 failed" in out
    assert "Positive above a score of" in cli("select", "scans", "--set", "signs").out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (
            ("evaluate", "scan", "--set", "signs"),
            1,
            "unknown dataset 'scan'; choose from: lone, scans",
        ),
        (
            ("select", "scans", "--set", "x*"),
            1,
            "unknown set 'x*'; choose from: other, signs, three",
        ),
        ((*EVALUATE, "--positive", "ill"), 1, "unknown class 'ill'; choose from: sick, well"),
        ((*EVALUATE, "--model", "big"), 1, "unknown model 'big'; choose from: tiny/a"),
        (("sql", "SELECT 1", "--model", "big"), 1, "unknown model 'big'; choose from: tiny/a"),
        (
            (*EVALUATE, "--shots", "1,8"),
            1,
            "has only these images: 9 sick, 7 well; choose from 0 to 7",
        ),
        ((*EVALUATE, "--train-split", "fit"), 1, "unknown split 'fit'; choose from: test, train"),
        (("select", *EVALUATE[1:], "--test-split", "tst"), 1, "unknown split 'tst'"),
        ((*EVALUATE, "--ignore-label", "x"), 1, "unknown label 'x'; choose from: SICK, WELL"),
        (("evaluate", "lone", "--set", "signs"), 1, "no usable image of class 'well'"),
        (("evaluate", "scans", "--set", "other"), 1, "(SICK, WELL) that are not among the classes"),
        (("evaluate", "scans", "--set", "three"), 1, "not among the classes (a, b, c)"),
        ((*EVALUATE, "--shots", "1", "--train-split", "test"), 2, "nothing may be fitted"),
        (
            (*EVALUATE, "--method", "magic"),
            2,
            "unknown method 'magic'; choose from: discriminant, ",
        ),
        ((*EVALUATE, "--shots", "-1"), 2, "--shots takes whole numbers"),
        ((*EVALUATE, "--runs", "0"), 2, "--runs must be 1 or more"),
        ((*EVALUATE, "--seed", "-1"), 2, "--seed must be"),
        ((*EVALUATE, "--sensitivity", "90"), 2, "below 1"),
        (("embed", "--device", "tpu"), 2, "unknown device 'tpu'; choose from: cpu, cuda"),
        (("status", "--output", "x.tsv"), 2, "give --format, one of: table, json, csv, parquet"),
        (("embed", "--batch-size", "0"), 2, "--batch-size must be 1 or more"),
        (
            ("descriptors", "import", "builtin:x"),
            1,
            "choose from: bank, bank-2, breast-ultrasound, chest-xray",
        ),
        (("variability", *EVALUATE[1:]), 1, "two or more sets, and 'signs' matches only"),
        (("variability", "scans", "--set", "[os]*"), 1, "'other' and 'signs' have different"),
        (("shape", "scans"), 1, "a mask that is not empty, and 'scans' has 0"),
        (("tsne", *EVALUATE[1:], "--split", "fit"), 1, "unknown split 'fit'"),
        (("tsne", *EVALUATE[1:], "--perplexity", "27"), 1, "below the number of images, 27"),
        (("tsne", *EVALUATE[1:], "--sample", "3"), 2, "--sample must be 4 or more"),
        (("report", "scans", "--output", "no/such/r.html"), 1, "cannot write"),
        (("report", "scans", "--output", "r.pdf"), 2, "a report is HTML"),
        (("report", "scans", "--figure-format", "pdf"), 2, "needs --figures DIR"),
        (("report", "scans", "--figures", "f", "--figure-format", "gif"), 2, "png, svg, pdf"),
        (("report", "scans", "--set", "other"), 1, "(SICK, WELL) that are not among the classes"),
        (("report", "scans", "--test-split", "tst"), 1, "unknown split 'tst'"),
        (("sql", "SELECT nothing FROM images"), 1, '"nothing" not found'),
        (("sql", "SELECT label::INT FROM images"), 1, "Could not convert"),
        (("sql", " -- "), 2, "the query is empty"),
        (("sql", "SELECT 1", "--table", "x"), 2, "NAME=FILE"),
        (("status", "--output", "no/such/folder.csv"), 1, "cannot write"),
    ],
)
def test_a_mistake_gets_one_line_with_the_cause_and_choices(
    cli, catalogued, models, embed_quickly, tmp_path, arguments, status, message
):
    catalogued.add("lone", make_scans(tmp_path / "lone", train=(1, 1), test=(2, 0)))
    for name, classes in (("other", "ab"), ("three", "abc")):
        catalogued.import_descriptors(
            write_descriptors(tmp_path / f"{name}.json", {c: [c] for c in classes})
        )
    embed_quickly(catalogued)
    outcome = cli(*arguments)
    assert (outcome.status, outcome.out) == (status, "")
    (line,) = outcome.err.splitlines()
    assert message in line


def test_the_store_is_named_by_option_then_environment(cli, catalogued, tmp_path, monkeypatch):
    monkeypatch.setenv("LEXISCOPE_STORE", str(tmp_path / "other"))
    assert cli("status").status == 0
    monkeypatch.setenv("LEXISCOPE_STORE", str(catalogued.path))
    assert lexiscope.open().path == catalogued.path
    monkeypatch.delenv("LEXISCOPE_STORE")
    monkeypatch.chdir(tmp_path)
    assert lexiscope.open().path == tmp_path / "lexiscope-store"


def test_sql_says_when_work_is_pending(cli, embedded, scans):
    assert cli("sql", "FROM set_similarities").err == ""
    save(scans / "test/SICK/new.png")
    embedded.add("scans", scans)
    assert "1 image and 0 descriptors" in cli("sql", "FROM set_similarities").err


def test_sql_joins_the_users_own_files(cli, embedded, tmp_path):
    path = write(tmp_path / "it's [1].csv", "image_id,code\ntest/SICK/00.png,007\n")
    query = 'SELECT label, code FROM images JOIN "my table" USING (image_id)'
    assert cli("sql", query, "--table", f"my table={path}", "--format", "csv").out == (
        "label,code\nSICK,007\n"
    )


def test_a_users_csv_loses_no_row_and_has_no_date_guessed(catalogued, tmp_path):
    path = write(tmp_path / "t.csv", "id,seen,ok\na,01/02/2024,no\n#b,03/04/2024,yes\n")
    assert catalogued.sql("FROM t", tables={"t": path}).to_pydict() == {
        "id": ["a", "#b"],
        "seen": ["01/02/2024", "03/04/2024"],
        "ok": ["no", "yes"],
    }


def test_a_late_fraction_in_a_users_csv_is_not_rounded(catalogued, tmp_path):
    path = write(tmp_path / "t.csv", "a,b\n" + "1,2\n" * 30_000 + "7,2.5\n")
    assert catalogued.sql("SELECT max(b) AS b FROM t", tables={"t": path})["b"][0].as_py() == 2.5


def test_an_error_part_way_through_a_result_is_ours(catalogued):
    query = "SELECT if(i < 2900000, '1', 'x')::INT FROM range(3000000) t(i)"
    with pytest.raises(lexiscope.LexiscopeError, match=r"Could not convert[^\n]*$"):
        catalogued.sql(query)


def test_output_is_utf8_in_any_locale(catalogued):
    command = [sys.executable, "-m", "lexiscope", "sql", "SELECT chr(233) AS a", "--format", "csv"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii", "LEXISCOPE_STORE": str(catalogued.path)}
    assert subprocess.check_output(command, env=ascii_only) == "a\né\n".encode()


@pytest.mark.parametrize(
    "arguments",
    [
        ("sql", "FROM set_similarities"),
        EVALUATE,
        ("select", *EVALUATE[1:]),
        ("tsne", *EVALUATE[1:]),
        ("report", "scans"),
        ("status",),
        ("embed",),
    ],
    ids=lambda arguments: arguments[0],
)
@pytest.mark.slow
def test_no_torch_is_imported_and_no_image_is_needed(embedded, scans, arguments):
    shutil.rmtree(scans)
    command = [sys.executable, "-X", "importtime", "-m", "lexiscope", *arguments]
    done = subprocess.run(
        [*command, "--store", embedded.path], capture_output=True, text=True, cwd=scans.parent
    )
    assert done.returncode == 0, done.stderr
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"torch", "open_clip", "openai"}
    assert done.stdout or (scans.parent / "report.html").exists()
