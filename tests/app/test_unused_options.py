"""An option is used or refused."""

import pytest

from lexiscope import UsageError
from lexiscope.cli import app


def commands(group, path=()):
    for name in group.list_commands(None):
        if hasattr(command := group.get_command(None, name), "commands"):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


def test_the_first_of_two_test_datasets_is_not_dropped(cli, embedded, scans):
    embedded.add("other", scans)
    twice = ["--test-dataset", "absent", "--test-dataset=other"]
    outcome = cli("evaluate", "scans", "--set", "signs", "--shots", 0, *twice)
    assert outcome[:2] == (1, "")
    assert "unknown dataset 'absent'" in outcome.err


def test_no_command_takes_an_option_of_one_value_twice(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tried = [
        (path, option.opts[0])
        for path, command in commands(app)
        for option in command.params
        if option.param_type_name == "option" and not (option.multiple or option.is_flag)
    ]
    assert len(tried) > 200
    # The parser is built anew for each call, so every command is tried, but not every option.
    for path, name in {path: name for path, name in tried if name != "--store"}.items():
        outcome = cli(*path, name, "1", name, "2")
        assert (outcome.status, f"{name} takes one value" in outcome.err) == (2, True), path


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--store", "other", "status"], "--store takes one value"),
        (["status", "--store", "other"], "--store takes one value"),
        (["add", "scans", "scans", "--pad", "--no-pad"], "give --pad or --no-pad"),
    ],
)
def test_options_that_contradict_each_other_are_refused(cli, catalogued, arguments, message):
    outcome = cli(*arguments)
    assert (outcome.status, message in outcome.err) == (2, True)


def test_a_value_that_looks_like_an_option_is_no_repeat(cli, embedded):
    outcome = cli("search", "scans", "--top", 1, "--store", embedded.path, "--", "--top")
    assert outcome.status == 0, outcome


@pytest.mark.parametrize(
    ("verb", "options", "cause"),
    [
        ("ablate", {"design": "single", "sensitivity": 0.9}, "sensitivity is an unknown option"),
        ("ablate", {"design": "single", "specificity": 0.9}, "specificity is an unknown option"),
        ("ablate", {"design": "single", "runs": 5}, "--runs has no effect with --shots 0"),
        ("ablate", {"design": "single", "control_set": ""}, "is for the design control"),
        ("ablate", {"design": "single", "replace": True}, "--replace has no effect"),
        ("evaluate", {"shots": "0,all", "replace": True}, "--replace has no effect"),
        ("select", {"replace": True}, "--replace has no effect"),
        ("report", {"shots": "all", "replace": True}, "--replace has no effect"),
        ("report", {"shots": 0, "phrases": 3}, "cannot use --phrases"),
        ("evaluate", {"set": None, "method": "discriminant", "pool": True}, "--pool needs --set"),
        ("evaluate", {"positive": ""}, "--positive is empty"),
        ("neighbours", {"image_id": "test/SICK/00.png", "set": ""}, "need a name"),
    ],
)
def test_an_option_with_no_effect_is_refused(embedded, tmp_path, monkeypatch, verb, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=cause):
        getattr(embedded, verb)("scans", **{"set": "signs"} | options)


def test_of_three_classes_none_is_positive(three_classes):
    with pytest.raises(UsageError, match="--positive needs two classes"):
        three_classes.evaluate("three", "trio", shots=0, positive="odd")


@pytest.mark.parametrize(
    "option", [{"test_dataset": "scans"}, {"sensitivity": 0.8}, {"shots": 2}, {"positive": "sick"}]
)
def test_a_report_that_classifies_nothing_takes_no_options_for_it(
    embedded, scans, tmp_path, option
):
    embedded.add("unlabelled", scans / "train/SICK")
    with pytest.raises(UsageError, match=r"cannot use --.*no set classifies 'unlabelled'"):
        embedded.report("unlabelled", tmp_path / "report.html", **option)


def test_the_views_of_an_export_cannot_be_narrowed(embedded, tmp_path):
    with pytest.raises(UsageError, match="no effect with --only sql"):
        embedded.export(tmp_path / "out", only="sql", datasets="scans")
