"""The command line, Python and the nightly file are three ways to the same verbs."""

import ast
import doctest
import inspect
import json
import re
import shutil
from functools import reduce
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lexiscope
from lexiscope import UsageError, api, reference
from lexiscope.nightly.config import read_config
from lexiscope.store.common.options import listed
from lexiscope.verbs import VERBS
from lexiscope.wrapper import Verb
from support.files import make_figures, make_lesions, make_scans, write
from support.llm_server import phrases, says

# Values that an option's type does not suggest, by verb and name or by name alone.
VALUES = {
    ("concepts evaluate", "method"): ["knn", "cnn"],
    ("concepts predict", "method"): "knn",
    ("select", "method"): "sparse",
    ("remove", "kind"): "set",
    ("ablate", "design"): "subsets",
    ("export", "format"): "npy",
    "method": ["sparse"],
    "shots": 5,
    "sizes": 3,
    "bootstrap": 200,
    "input_size": 64,
    "device": "cpu",
    "only": ["vectors"],
    "figure_format": ["svg"],
    "relabel": {"a": "b"},
    "window": "-500,1400",
    "slices": "middle",
    "layout": "class-group",
    "tables": {"t": "/data/t.csv"},
    "split_list": {"test": "/data/t.txt"},
    "preview": "/data/preview.png",
    "pictures": "/data/pictures.png",
    "output": "/data/page.html",
    "classes": "a,b",
    "count": 7,
    "snapshot": 7,
    "prevalence": {"a": 0.25},
}
# What an option needs beside it.
NEEDS = {
    "preview_count": {"preview": "/data/preview.png"},
    "ray_address": {"engine": "ray"},
    "separate_groups": {"test_dataset": "other"},
    "figure_format": {"figures": "/data/figures"},
    "control_set": {"design": "control"},
    "members": {"kind": "images"},
    ("remove", "table"): {"kind": "images"},
    **{(verb, "pool"): {"set": ["s"]} for verb in ("evaluate", "compare", "select")},
    **{(verb, "phrases"): {"method": "sparse"} for verb in ("evaluate", "select")},
    **{(verb, "replace"): {"shots": 5} for verb in ("select", "ablate")},
    **{(verb, "splits"): {"folds": 3} for verb in ("evaluate", "compare")},
    ("ablate", "runs"): {"shots": 5},
    **{("associate", name): {"set": "s"} for name in VERBS["associate"].parameters},
    ("neighbours", "image_id"): {"dataset": "d"},
    **{("pin", name): {"name": "paper"} for name in ("snapshot", "remove")},
    **{
        (verb, name): {"method": "cnn"}
        for verb in ("concepts evaluate", "concepts predict")
        for name in ("input_size", "epochs", "feature_maps")
    },
}


def looked_up(table, verb, name, otherwise):
    return table.get((verb.command, name), table.get(name, otherwise))


def unusual_value(verb, parameter):
    text = f"/data/{parameter.name}" if parameter.is_path else parameter.name
    by_type = {bool: not parameter.default, int: 7, float: 1.5}
    if parameter.option.below or parameter.option.maximum == 1:
        by_type[float] = 0.5
    value = by_type.get(parameter.type, [text, f"{text}2"] if parameter.is_repeatable else text)
    value = parameter.choices[-1] if parameter.choices else value
    return looked_up(VALUES, verb, parameter.name, value)


def required(verb):
    return {n: unusual_value(verb, p) for n, p in verb.parameters.items() if p.is_required}


def as_words(verb, given):
    words = verb.command.split()
    for name, parameter in verb.parameters.items():
        if name not in given:
            continue
        value = given[name]
        values = (
            [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else listed(value)
        )
        if parameter.option.is_argument:
            words += values
        elif parameter.type is bool:
            words.append(parameter.flags[0].split("/")[0 if value else -1])
        else:
            words += chain.from_iterable((parameter.spelling, one) for one in values)
    return words


def as_toml(verb, given):
    def written(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {written(item)}" for key, item in value.items()) + "}"
        return json.dumps(value)

    keys = {"command": verb.command} | given
    return "\n".join(["[[commands]]", *(f"{key} = {written(keys[key])}" for key in keys), ""])


def method_of(store, verb):
    return reduce(getattr, verb.method.split("."), store)


class Called(Exception):
    pass


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_every_option_means_the_same_in_all_three(verb, store, cli, tmp_path, monkeypatch):
    def call(called, _, options):
        assert called is verb
        raise Called(options)

    def received(front_end, *arguments, **keywords):
        with pytest.raises(Called) as called:
            front_end(*arguments, **keywords)
        # The command line has only text where an option takes a number or a word.
        return {n: str(v) if n == "snapshot" else v for n, v in vars(*called.value.args).items()}

    monkeypatch.setattr(Verb, "call", call)
    for name, parameter in verb.parameters.items():
        given = required(verb) | looked_up(NEEDS, verb, name, {})
        given[name] = unusual_value(verb, parameter)
        # The nightly file would start a default path at its own folder.
        given = {
            n: unusual_value(verb, p)
            for n, p in verb.parameters.items()
            if p.is_path and isinstance(p.default, str)
        } | given
        in_python = received(method_of(store, verb), **given)
        assert in_python[name] != parameter.default
        assert received(cli, *as_words(verb, given)) == in_python
        if verb.command not in ("run", "explore"):
            config = read_config(write(tmp_path / "night.toml", as_toml(verb, given)))
            (entry,) = config.sections["commands"]
            assert received(entry.verb.call, None, entry.options) == in_python


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_an_unknown_option_is_refused_alike(verb, store, cli, tmp_path):
    given = required(verb)
    with pytest.raises(UsageError, match=r"^zzz is an unknown option; choose from: "):
        method_of(store, verb)(**given, zzz=1)
    outcome = cli(*as_words(verb, given), "--zzz", 1)
    assert outcome.status == 2
    assert outcome.err.startswith("error: --zzz is an unknown option; choose from: ")
    if verb.command not in ("run", "explore"):
        night = write(tmp_path / "night.toml", as_toml(verb, given | {"zzz": 1}))
        with pytest.raises(UsageError, match=r"commands\[1\].zzz is an unknown option; choose"):
            store.run(night)
    assert not store.path.exists()


def test_a_misspelt_option_gets_the_right_spelling(store, cli):
    with pytest.raises(TypeError, match="did you mean test_split"):  # as for any Python function
        store.evaluate("scans", tset_split="a")
    assert "did you mean --test-split?" in cli("evaluate", "scans", "--tset-split", "a").err
    assert "did you mean evaluate?" in cli("evalute", "scans").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 2.5}, "--runs must be a whole number, not 2.5"),
        ({"runs": True}, "--runs must be a whole number"),
        ({"replace": "no"}, "--replace must be true or false"),
        ({"sensitivity": "0.9"}, "--sensitivity must be a number"),
        ({"sensitivity": float("nan")}, "--sensitivity must be above 0 and below 1"),
        ({"positive": 1}, "--positive must be text"),
        ({"set": {"a": False}}, "--set must be text or a list"),
        ({"set": [["a"]]}, "--set must be text or a list"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(store, options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        store.evaluate("scans", **options)


def test_numpy_values_and_none_are_taken(embedded):
    plain = embedded.evaluate("scans", "signs", shots=[1, 2], runs=2, replace=True)
    numpy = {"shots": np.arange(1, 3), "runs": np.int64(2), "replace": np.True_}
    assert embedded.evaluate("scans", np.array(["signs"]), ignore_labels=None, **numpy) == plain


def test_an_option_needs_its_value(cli):
    assert cli("evaluate", "scans", "--shots").status == 2


def test_all_three_give_the_same_rows(embedded, cli, tmp_path):
    asked = {
        "evaluate": {"dataset": "scans", "set": ["signs"], "shots": 2, "runs": 3, "seed": 4},
        "ablate": {"dataset": "scans", "set": ["signs"], "design": "single"},
        "sql": {"query": "FROM similarities ORDER BY ALL"},
    }
    night = "".join(
        as_toml(VERBS[name], given | {"output": f"out/{name}.parquet"})
        for name, given in asked.items()
    )
    steps = embedded.run(write(tmp_path / "night.toml", night)).to_pylist()
    assert [step["outcome"] for step in steps if step["step"] in asked] == ["done"] * 3
    for name, given in asked.items():
        typed = tmp_path / "typed.parquet"
        assert cli(*as_words(VERBS[name], given), "--output", typed).status == 0
        tables = [pq.read_table(path) for path in (typed, tmp_path / f"out/{name}.parquet")]
        tables.append(getattr(embedded, name)(**given))
        first, *others = ([row | {"snapshot": 0} for row in one.to_pylist()] for one in tables)
        assert first
        assert others == [first, first]


def test_an_editor_is_told_of_every_verb():
    hints = ast.parse(inspect.getsource(api))
    told = {
        (owner.name, node.targets[0].id): node.value.args[0].id
        for owner in hints.body
        if getattr(owner, "name", "") in ("Lexiscope", "Concepts")
        for node in ast.walk(owner)
        if isinstance(node, ast.Assign) and ast.unparse(node.value).startswith("_gives_table")
    }
    assert told == {
        ("Concepts" if group else "Lexiscope", name): verb.model.__name__
        for verb in VERBS.values()
        for group, _, name in [verb.method.rpartition(".")]
    }


def test_a_method_has_a_real_signature(store):
    shown = str(inspect.signature(store.audit))
    assert shown.startswith("(dataset: str, *, similarity: float | None = None, copies_only: ")
    assert "similarity : float, default=None" in store.audit.__doc__
    with pytest.raises(TypeError, match="multiple values"):
        store.audit("scans", dataset="scans")
    with pytest.raises(TypeError, match="too many positional"):
        store.audit("scans", 0.9)


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    root = tmp_path_factory.mktemp("examples")
    make_scans(root / "xrays")
    for folder in list(root.glob("xrays/*/*")):
        folder.rename(folder.with_name({"SICK": "PNEUMONIA", "WELL": "NORMAL"}[folder.name]))
    make_figures(root / "figures/images")
    make_lesions(root / "lesions")
    return root


@pytest.fixture
def example_store(example_files, store, models, llm, embed_quickly, tmp_path, monkeypatch):
    """What the docstrings' examples take for granted. It has only the datasets that one names."""

    def build(example):
        monkeypatch.chdir(tmp_path)
        for name in ("xrays", "figures"):
            shutil.copytree(example_files / name, name)
        write(tmp_path / "lexiscope.toml", '[[datasets]]\nname = "chest"\nsource = "xrays"')
        store.add("chest", "xrays")
        store.import_descriptors("builtin:chest-xray")
        if '"figures' in example:
            store.add(
                "figures", "figures/images", concepts=["figures/train.csv", "figures/test.csv"]
            )
        if '"lesions' in example:
            store.add("lesions", example_files / "lesions")
        if '"unlabelled' in example:
            store.add("unlabelled", "xrays", label_column="")
        llm.classes = ("pneumonia", "normal")
        llm.otherwise = says(json.dumps(phrases(0, 20, llm.classes)))
        if "gpt/*" in example:
            store.generate_descriptors("gpt", classes=llm.classes, subject="chest X-rays", sets=2)
        embed_quickly(store)
        return store

    return build


def run_example(method, store):
    test = doctest.DocTestParser().get_doctest(method.__doc__, {"store": store}, "", None, None)
    assert test.examples
    assert not doctest.DocTestRunner().run(test).failed


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
@pytest.mark.usefixtures("explorer_is_closed")
@pytest.mark.slow
def test_the_example_runs_and_returns_the_documented_columns(verb, example_store, monkeypatch):
    sections, returned = reference.sections(verb), []
    store = example_store(sections["Examples"])

    def call(called, *arguments, real=Verb.call):
        result = real(called, *arguments)
        if called is verb and isinstance(result, pa.Table | pa.RecordBatchReader):
            returned.extend(result.schema.names)
        return result

    monkeypatch.setattr(Verb, "call", call)
    run_example(method_of(store, verb), store)
    if verb.command != "sql":
        documented = ", ".join(re.findall(r"^\S.*", sections["Returns"], re.M)).split(", ")
        assert set(documented) <= set(returned)


def test_the_example_of_connect_runs(example_store):
    run_example(lexiscope.open().connect, example_store(""))


def test_the_example_of_the_estimator_runs(example_store):
    run_example(lexiscope.DescriptorClassifier, example_store(""))
