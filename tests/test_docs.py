"""The docs, checked against the real commands and views."""

import re
import shlex

import pytest
import typer

from lexiscope.cli.main import app
from support.files import make_scans


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.DOTALL)


@pytest.fixture
def after_readme(cli, store, models, repository, tmp_path, monkeypatch):
    """The README's commands, run on a stand-in for the user's X-rays."""
    make_scans(tmp_path / "xrays", train=(10, 10))
    for folder in list(tmp_path.glob("xrays/*/*")):
        folder.rename(folder.with_name({"SICK": "PNEUMONIA", "WELL": "NORMAL"}[folder.name]))
    monkeypatch.chdir(tmp_path)
    lines = "".join(blocks(repository / "README.md", "sh")).splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("lexiscope ")]
    assert len(commands) > 4
    for arguments in commands:
        outcome = cli(*arguments)
        assert (outcome.status, len(outcome.out.splitlines()) > 2) == (0, True), outcome
    return store


def test_the_readmes_python_runs(after_readme, repository, tmp_path):
    after_readme.path.rename(tmp_path / "lexiscope-store")
    (code,), names = blocks(repository / "README.md", "python"), {}
    exec(code, names)
    assert names["figures"]["shots"].to_pylist() == ["0", "10"]


def test_every_worked_query_gives_rows(after_readme, repository):
    results = [after_readme.sql(query) for query in blocks(repository / "docs/sql.md", "sql")]
    assert results
    assert all(len(rows) and rows.drop_null().equals(rows) for rows in results)


def test_the_views_have_the_documented_columns(embedded, repository):
    table = re.findall(r"^\| `(\w+)` \| (.*) \|$", (repository / "docs/sql.md").read_text(), re.M)
    views = embedded.sql("SHOW TABLES")["name"].to_pylist()
    assert {view: re.findall(r"`(\w+)`", columns) for view, columns in table} == {
        view: embedded.sql(f"FROM {view}").column_names for view in views
    }


def test_the_documented_options_are_the_real_ones(repository):
    def options(command):
        yield from (name for p in command.params for name in p.opts if name.startswith("--"))
        for subcommand in getattr(command, "commands", {}).values():
            yield from options(subcommand)

    documented = re.findall(r"--[a-z][\w-]+", (repository / "docs/commands.md").read_text())
    assert set(documented) == set(options(typer.main.get_command(app)))


def test_every_result_column_is_documented(embedded, repository):
    documented = set(re.findall(r"`(\w+)`", (repository / "docs/methods.md").read_text()))
    results = embedded.evaluate("scans", "signs", runs=1), embedded.select("scans", "signs")
    assert {
        name.removesuffix("_sd") for rows in results for name in rows.column_names
    } <= documented
