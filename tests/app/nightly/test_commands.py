"""The section [[commands]], which runs any verb."""

import shutil

import pytest

from support.files import write


@pytest.fixture
def night(cli, tmp_path, monkeypatch):
    """Runs these entries from another folder. Gives the exit status and each step's outcome."""

    def run(*entries, before=""):
        text = before + "".join(f"\n[[commands]]\n{entry}" for entry in entries)
        file = write(tmp_path / "study/night.toml", text)
        monkeypatch.chdir(tmp_path)
        outcome = cli("run", file, "--format", "csv")
        rows = [line.split(",") for line in outcome.out.splitlines()[1:]]
        return outcome.status, {row[0]: row[2] for row in rows}

    return run


def test_every_path_starts_at_the_file(embedded, night, tmp_path):
    write(tmp_path / "study/t.csv", "n\n5\n")
    query = 'command = "sql"\nquery = "FROM t"\ntables = ["t=t.csv"]\noutput = "n.csv"'
    assert night('command = "export"', query)[0] == 0
    assert (tmp_path / "study/lexiscope-export/export.json").is_file()
    assert (tmp_path / "study/n.csv").read_text() == "n\n5\n"


def test_an_analysis_may_read_what_an_earlier_one_wrote(embedded, night):
    status, steps = night(
        'command = "select"\ndataset = "scans"\nset = "signs"\nsave = "c.json"',
        'command = "predict"\ndataset = "scans"\nclassifier = "c.json"',
    )
    assert (status, steps["predict"]) == (0, "done")


def test_analyses_of_a_dataset_whose_add_failed_are_skipped(embedded, night, scans):
    shutil.rmtree(scans)
    status, steps = night(
        f'command = "add"\ndataset = "scans"\nsource = "{scans}"',
        'command = "audit"\ndataset = "scans"',
        'command = "export"\ndatasets = ["scans"]',
        'command = "verify"',
    )
    outcomes = [steps[name] for name in ("add", "audit", "export", "verify")]
    assert (status, outcomes) == (1, ["failed", "skipped", "skipped", "done"])


def test_a_new_failed_file_gives_the_status_3(embedded, night, scans):
    write(scans / "test/SICK/bad.png", "not a picture")
    add = f'command = "add"\ndataset = "scans"\nsource = "{scans}"'
    assert night(add, 'command = "embed"')[0] == 3


def test_the_store_is_checked_even_if_its_model_was_removed(embedded, night):
    embedded.remove("model", "tiny/a")
    assert night('command = "verify"')[1]["verify"] == "done"


def test_a_dry_compaction_is_not_called_done(embedded, night):
    assert night(before="[compact]\ndry_run = true\nkeep_days = 0")[1]["compact"] == "to do"


def test_a_prediction_as_text_has_every_column(embedded, night, tmp_path):
    embedded.select("scans", "signs", save=tmp_path / "c.json")
    night(before='[[predictions]]\ndataset = "scans"\nclassifier = "../c.json"\noutput = "p.txt"')
    header = (tmp_path / "study/p.txt").read_text().splitlines()[0]
    assert header.split() == embedded.predict("scans", tmp_path / "c.json").column_names
