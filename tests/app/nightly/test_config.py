import re

import pytest

from lexiscope import UsageError
from lexiscope.nightly.config import read_config
from support.files import write
from support.nights import CONFIG

DATASET = '[[datasets]]\nname = "a"\nsource = "a"\n'
SELECT = '[[commands]]\ncommand = "select"\ndataset = "a"\n'
EVALUATION = '[[evaluations]]\ndataset = "a"\nclassifier = "c.json"\n'
PREDICTION = '[[predictions]]\ndataset = "a"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            DATASET + DATASET + 'lable_column = "x"',
            "datasets[2].lable_column is an unknown option; did",
        ),
        (DATASET + 'label-column = "x"', "did you mean label_column?"),
        ('model = "a/b"', "model is an unknown option; did you mean models?"),
        ("[embed]\nworkers = '2'", "embed.workers must be a whole number"),
        ("[embed]\nengine = 'spark'", "embed: unknown engine 'spark'; choose from: local, ray"),
        ("[embed]\nworkers = 0", "embed.workers must be 1 or more"),
        (DATASET + "concepts = 3", "datasets[1].concepts cannot be 3"),
        ('[[datasets]]\nname = "a"', "datasets[1].source is required"),
        ('[datasets]\nname = "a"', "write each as [[datasets]]"),
        (DATASET + DATASET, "twice"),
        (PREDICTION + 'output = "p.csv"', "predictions[1]: give either"),
        (PREDICTION + 'output = "p.csv"\nmethod = "knn"\nexplain = 2', "needs `classifier`"),
        (PREDICTION + 'output = "p.xlsx"\nmethod = "knn"', "`output` must end in"),
        (PREDICTION + 'output = "c.json"\nclassifier = "c.json"', "is also an input"),
        ('[[reports]]\ndataset = "a"\noutput = "r.pdf"', "must end in .html"),
        ("[compact]\nkeep_days = 99999", "compact.keep_days must be from 0"),
        ('[[reports]]\ndataset = "a"\noutput = "r"', "must end in .html"),
        ('[[reports]]\ndataset = "a"', "reports[1].output is required"),
        (DATASET + "ignore_labels = {WELL = false}", "ignore_labels must be text or a list"),
        (DATASET + 'relabel = {WELL = ["a", "b"]}', "relabel cannot be"),
        (DATASET + "prune = 1.0", "prune must be true or false"),
        ('[[commands]]\ncommand = "run"', "commands[1].command must be one of: add, "),
        (SELECT + 'save = "lexiscope.toml"', "is also an input"),
        ('[[sets]]\nsource = "s.json"\n' + SELECT + 'save = "s.json"', "is also an input"),
        ((SELECT + 'save = "c.json"\n') * 2, "or another output"),
        ('[[generations]]\nname = "g"\nclasses = "a,b"\ncount = 2.5', "count takes a number"),
        ('[[evaluations]]\ndataset = "a"', "evaluations[1].classifier is required"),
        (EVALUATION + "floor = 0.9", "`floor` must name its figure"),
        (EVALUATION + "floor = {brier = 0.1}", "`floor` takes accuracy, "),
        (EVALUATION + "floor = {auc = 90}", "floor of auc must be above 0 and at most 1"),
        (EVALUATION * 2, "two checks named 'c.json'"),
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
    assert config.sections["datasets"][0].given == {
        "dataset": "a",
        "source": "s3://b/a",
        "concepts": [f"{tmp_path}/c.csv"],
        "root": "/r",
    }
    assert config.sections["sets"][0].options.source == "builtin:bank"
