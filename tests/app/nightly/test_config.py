import inspect
import re

import pytest

from lexiscope import UsageError
from lexiscope.api import Lexiscope
from lexiscope.nightly import schema
from lexiscope.nightly.config import read_config
from lexiscope.source_options import AddOptions
from support.files import write
from support.nights import CONFIG

DATASET = '[[datasets]]\nname = "a"\nsource = "a"\n'
PREDICTION = '[[predictions]]\ndataset = "a"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DATASET + DATASET + 'lable_column = "x"', "datasets[2].lable_column: unknown key; did"),
        (DATASET + 'label-column = "x"', "did you mean label_column?"),
        ('model = "a/b"', "model: unknown key; did you mean models?"),
        ("[embed]\nworkers = '2'", "embed.workers: should be a valid integer"),
        ("[embed]\nengine = 'spark'", "embed.engine: should be 'local' or 'ray'"),
        ("[embed]\nworkers = 0", "embed: workers must be 1 or more"),
        (DATASET + "concepts = 3", "datasets[1].concepts: "),
        ('[[datasets]]\nname = "a"', "datasets[1].source: this key is needed"),
        ('[datasets]\nname = "a"', "write each as [[datasets]]"),
        (DATASET + DATASET, "twice"),
        (PREDICTION + 'output = "p.csv"', "predictions[1]: give either"),
        (PREDICTION + 'output = "p.csv"\nmethod = "knn"\nexplain = 2', "needs `classifier`"),
        (PREDICTION + 'output = "p.xlsx"\nmethod = "knn"', "`output` must end in"),
        (PREDICTION + 'output = "c.json"\nclassifier = "c.json"', "is also an input"),
        ('[[reports]]\ndataset = "a"\noutput = "r.pdf"', "must end in .html"),
        ("[compact]\nkeep_days = 99999", "compact.keep_days: "),
        ("store = ", "is not valid TOML"),
    ],
)
def test_a_mistake_names_its_key_before_any_work(store, tmp_path, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        store.run(write(tmp_path / "lexiscope.toml", text))
    assert not store.path.exists()


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    clean = read_config(write(tmp_path / "a.toml", CONFIG))
    assert read_config(write(tmp_path / "b.toml", "\ufeff" + CONFIG.replace("\n", "\r\n"))) == clean


def test_paths_start_at_the_file(tmp_path):
    text = """models = ["ViT-B-32/w.pt", "ViT-B-32/openai"]
    datasets = [{name = "a", source = "s3://b/a", concepts = ["c.csv"], root = "/r"}]
    sets = [{source = "builtin:bank"}]"""
    config = read_config(write(tmp_path / "a.toml", text))
    assert config.models == [f"ViT-B-32/{tmp_path}/w.pt", "ViT-B-32/openai"]
    assert config.datasets[0].options("name") == {
        "source": "s3://b/a",
        "concepts": [f"{tmp_path}/c.csv"],
        "root": "/r",
    }
    assert config.sets[0].source == "builtin:bank"


def test_the_keys_are_the_options_of_the_api():
    def options(verb):
        return set(inspect.signature(verb).parameters) - {"self"}

    assert set(schema.Dataset.model_fields) == {
        "name",
        "source",
        "prune",
        *AddOptions.__annotations__,
    }
    assert set(schema.DescriptorSet.model_fields) == options(Lexiscope.import_descriptors)
    assert set(schema.Generation.model_fields) == options(Lexiscope.generate_descriptors)
    assert set(schema.Embedding.model_fields) == options(Lexiscope.embed) - {"model", "reindex"}


def test_every_key_is_documented(repository):
    page = (repository / "docs/nightly.md").read_text()
    table = dict(re.findall(r"^\| `\[+(\w+)\]+` \| (.*) \|$", page, re.M))
    sections = {
        name: (*getattr(field.annotation, "__args__", ()), field.annotation)[0]
        for name, field in schema.Config.model_fields.items()
        if name not in ("store", "models")
    }
    assert {name: set(re.findall(r"`(\w+)`", keys)) for name, keys in table.items()} == {
        name: set(section.model_fields) for name, section in sections.items()
    }
