"""The report as a study's supplement: its summary, its cohort, its classifier and its commands."""

import re
import shutil
from collections import Counter

import numpy as np
import pytest
from sklearn.calibration import calibration_curve

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.queries.evaluate import EvaluateOptions
from lexiscope.queries.findings.checks import Jobs
from lexiscope.queries.findings.gather import gather
from lexiscope.queries.findings.options import FindingsOptions
from lexiscope.queries.stats.curves import THRESHOLDS, net_benefits
from lexiscope.render.text import interval_of, with_spread
from lexiscope.store.common.command_lines import command_line
from lexiscope.store.common.reporting import SILENT
from lexiscope.store.folder import StoreFolder
from support.files import noise, save, write, write_descriptors, write_table
from support.reports import listed_commands, rows_of, section, shell_words, text_of
from support.simulated import import_patients, patients

slow = pytest.mark.slow
NAME, SET = "-it's $HOME", "my signs; true"
QUICK = {"runs": 3, "bootstrap": 100}
OPTIONS = QUICK | {"shots": "2,all", "ignore_labels": "not sure", "seed": 4, "phrases": 3}


@pytest.fixture(scope="module")
def study(tmp_path_factory, embed_tiny):
    """Images are lost in every way, and each kind of private text has the word `secret`."""
    folder = tmp_path_factory.mktemp("secret")
    records = [["path", "label", "split", "patient", "sex", "age", "surname", "site_contact"]]
    concepts = [["ID", "CUIs"]]

    def add(label, split, group=None):
        number = len(records)
        pixels = noise(number) // 2
        pixels[:8] += 12 * (label == "sick")
        pixels[:, :8] += 90 * (is_marked := (label == "sick") != (number % 11 == 0))
        save(folder / f"images/secret{number}.png", pixels)
        sex = "secret" if number == 1 else "FM"[number // 2 % 2]
        about = [sex, 30 + number * 7 % 41, f"secret {is_marked}", f"secret {number % 3}"]
        records.append([f"secret{number}.png", label, split, group or f"secret{number}", *about])
        concepts.append([f"secret{number}", "scan;marked" if is_marked else "scan"])

    for number in range(70):
        add(("sick", "well")[number % 2], "train" if number < 44 else "test")
    for label, split in [("", "train")] * 2 + [
        ("not sure", "test"),
        ("sick", ""),
        ("sick", "valid"),
    ]:
        add(label, split)
    add("well", "train", group="secret70")
    write(folder / "images/secret5.png", "")
    store = lexiscope.open(folder / "store")
    manifest = write_table(folder / "images/m.csv", records)
    store.add(NAME, manifest, concepts=write_table(folder / "c.csv", concepts))
    store.import_descriptors(write_descriptors(folder / "signs.json"), SET)
    for name in ("control", "bank"):
        texts = [f"{name} {number}" for number in range(12)]
        store.import_descriptors(write_descriptors(folder / f"{name}.json", texts))
    embed_tiny(store)
    return store


def written(store, dataset, **options):
    path = store.path.parent / "report.html"
    store.report(dataset, path, **options)
    return path.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def page(study):
    return written(study, NAME, by="age:50", prevalence=0.2, replace=True, **OPTIONS)


def shown(row, name, form=".3f"):
    return (
        f"{row[name]:{form}} {interval_of(row, name, form)}".strip()
        if row[name] is not None
        else "–"
    )


def figures_of(words, rows):
    """The section that a command's rows are for, and texts that must stand in it."""
    first = rows[0]
    match words[0]:
        case "evaluate" if "--per-class" in words:
            texts = [f"{first['brier']:.3f}Brier score {interval_of(first, 'brier')}"]
            for row in rows[1:]:
                if row["by"] and not row["class"]:
                    gap = shown(row, "auc_gap", "+z.3f")
                    texts.append(
                        f"{row['subgroup']} {row['test_images']} {shown(row, 'auc')} {gap}"
                    )
                elif not row["by"]:
                    counts = (f"{count:.0f}" for count in row["predicted_as"].values())
                    texts.append(" ".join([row["class"], *counts]))
            return texts
        case "evaluate":
            return [
                f"{r['shots']} {with_spread(r['auc'], r['auc_sd'])} {interval_of(r, 'auc')}"
                for r in rows
            ]
        case "compare" if first["baseline_set"] == "control":
            (row,) = (r for r in rows if r["metric"] == "auc")
            gap = f"{row['difference']:+z.3f} ({interval_of(row, 'difference', '+z.3f')})"
            return [f"AUC of {row['baseline_value']:.3f}, and the difference is {gap}"]
        case "compare":
            return [
                f"{r['value']:.3f} {shown(r, 'difference', '+z.3f')} {r['p_value']:.2g}"
                for r in rows
                if r["metric"] == "auc"
                and (r["set_name"] == "bank") == (r["method"] in ("sparse", "propagated"))
            ]
        case "select" if "--save" not in words:
            form = "{descriptor} {weight:+.3g}" if first["phrases"] else "{score:.5f} {weight:.4f}"
            return [form.format(**row) for row in rows]
        case "predict":
            wrong = [r for r in rows if r["label"] in r["probabilities"].keys() - {r["prediction"]}]
            return [
                f"{r['label']} {r['prediction']} {r['probabilities'][r['label']]:.2g}"
                for r in sorted(wrong, key=lambda r: r["probabilities"][r["label"]])[:1]
            ]
        case "ablate" if first["design"] == "control":
            return [f"{np.mean([r['test_auc'] for r in rows]):.3f}AUC, meaningless"]
        case "ablate" if first["design"] in ("single", "forward"):
            form = "{descriptor} " + "{train_auc:.3f} " * (first["design"] == "forward")
            return [(form + "{test_auc:.3f}").format(**row) for row in rows]
        case "audit":
            shortcuts = (r for r in rows if r["finding"] == "shortcut")
            return [
                "{share_in_label:.0%} {share_in_rest:.0%} {auc:.2f}".format(**r) for r in shortcuts
            ]
        case "associate":
            best = max((r for r in rows if r["value"] == "F"), key=lambda r: r["auc"])
            return [f"{shown(best, 'auc')} {best['q_value']:.2g} {best['control_rank']}"]
        case "concepts":
            return [shown(r, "average_precision" if "concept" in r else "f1") for r in rows]
    return []


def check_commands(store, page):
    """Returns how many figures each verb gave, all of which are in the page."""
    text, checked = text_of(page.split('<section id="methods">')[0]), Counter()
    own, *others = listed_commands(page)
    assert own[0] == "report"
    for words in others:
        rows = rows_of(store, words)
        for figure in figures_of(words, rows) if rows else ():
            assert figure in text, words
            checked[words[0]] += 1
    return checked


@slow
def test_the_listed_commands_give_the_numbers_after_the_store_changes(
    study, page, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    store = lexiscope.open(shutil.copytree(study.path, tmp_path / "store"))
    store.add(NAME, study.path.parent / "images/m.csv", relabel={"sick": "well", "well": "sick"})
    verbs = {"evaluate", "compare", "select", "predict", "ablate", "audit", "associate", "concepts"}
    assert check_commands(store, page).keys() == verbs


@slow
def test_the_summary_names_the_best_method_and_says_how_it_was_picked(study, page):
    options = QUICK | {"shots": "all", "ignore_labels": "not sure", "seed": 4}
    rows = study.evaluate(NAME, SET, method="selection,discriminant,probe", **options).to_pylist()
    rows += study.evaluate(
        NAME, "bank", method="sparse,propagated", phrases=3, **options
    ).to_pylist()
    best, summary = max(rows, key=lambda row: row["auc"]), text_of(section(page, "summary"))
    assert summary.startswith(f"The best of 5 classifiers was {best['method']}")
    assert f"AUC of {best['auc']:.3f} (95% interval {interval_of(best, 'auc')})" in summary
    assert "picked by its AUC on these same images" in summary
    low, high = map(float, re.search(r"difference is \S+ \((\S+) to (\S+)\)", summary).groups())
    assert ("It beats" in summary, "does not clearly" in summary) == (low > 0, low <= 0 <= high)
    assert "The audit found 1 group in several splits" in summary
    assert not re.search(r"[a-z]{2}\.[A-Z\d]", text_of(page))


@slow
def test_the_flow_adds_up_and_the_cohort_is_of_the_analysed_images(page):
    text = text_of(section(page, "images"))
    assert (
        f"76 found in “{NAME}” Left out: 1 in no split 1 in other splits "
        "47 in split “train” Left out: 2 unlabelled 1 failed 1 sharing a file or a group with a "
        "test image, or a copy of one 43 training images "
        "27 in split “test” Left out: 1 with an ignored label 26 test images"
    ) in text
    assert "Label sick 21 (49%) 13 (50%) well 22 (51%) 13 (50%)" in text
    assert "sex F 20 (47%) 13 (50%) M 22 (51%) 13 (50%) (other) 1 (2%) 0 (0%)" in text


@slow
def test_names_ids_and_rare_values_are_shown_only_when_asked_for(study, page):
    assert "secret" not in page
    assert "surname not shown" in text_of(section(page, "audit"))
    options = QUICK | {"shots": 2, "method": "probe", "ignore_labels": "not sure", "sample": 4}
    told = written(study, NAME, columns="surname", show_paths=True, thumbnails=True, **options)
    assert "secret True" in section(told, "images")
    assert "sex" not in section(told, "images")
    assert "positive class is sick" in text_of(told)  # as in the set, which the probe does not use
    errors = section(told, "classifier").split("Worst errors")[1]
    assert errors.count("image/jpeg") == len(re.findall(r"secret\d+\.png", errors)) > 0


@slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"by": "sx"}, "unknown column 'sx'"),
        ({"columns": "source"}, "holds paths"),
        ({"method": "prob"}, "unknown method"),
        ({"classifier": "a.json", "shots": 2}, "--shots has no effect with --classifier"),
    ],
)
def test_a_wrong_option_is_refused(study, options, cause):
    with pytest.raises(LexiscopeError, match=cause):
        written(study, NAME, **options)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """Vectors that no text goes with, and a classifier for each dataset."""
    store = lexiscope.open(tmp_path_factory.mktemp("simulated") / "store")
    for name, count, classes in (("two", 90, 2), ("four", 100, 4)):
        import_patients(store, name, patients(count, classes, prefix=name))
        store.select(name, save=store.path.parent / f"secret {name}.json")
    return store


@slow
def test_with_no_set_the_probe_gives_a_whole_report(simulated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = written(simulated, "four", shots="all", by="centre", **QUICK)
    for title in ("Confusion matrix", "Calibration and decision", "Subgroups", "Worst errors"):
        assert f"<h3>{title}" in page
    assert not re.search(r"[a-z]{2}\.[A-Z\d]", text_of(page))  # sentences stand apart
    assert "could not look for near copies" in text_of(section(page, "summary"))
    assert check_commands(simulated, page).keys() >= {"evaluate", "compare", "predict"}


@slow
def test_a_saved_classifier_is_tested_on_the_images_that_it_has_not_seen(
    simulated, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    saved = shutil.copy(simulated.path.parent / "secret two.json", "CLASSIFIER.json")
    page = written(simulated, "two", classifier=simulated.path.parent / "secret two.json")
    row = simulated.evaluate("two", classifier=saved).to_pylist()[0]
    assert "secret" not in page
    assert "picked" not in section(page, "summary")
    seen, tested = row["leaked_images"], row["test_images"]
    assert f"{seen + tested} found in “two” Left out: {seen} sharing" in text_of(page)
    assert check_commands(simulated, page)["evaluate"] == 3


@slow
@pytest.mark.parametrize("dataset", ["two", "four"])
def test_the_curves_are_of_the_probabilities_that_predict_gives(simulated, dataset):
    saved, folder = simulated.path.parent / f"secret {dataset}.json", StoreFolder(simulated.path)
    options = FindingsOptions(dataset, classifier=saved, bootstrap=0)
    found = gather(folder.latest(), options, Jobs(None, None, folder), SILENT).validation
    rows = simulated.predict(dataset, saved, splits="test").to_pylist()
    labels = np.array([row["label"] for row in rows])
    for curve in found.decisions:
        own = labels == curve.scored_class
        chances = np.array([dict(row["probabilities"])[curve.scored_class] for row in rows])
        benefits = [np.mean((chances >= t) * np.where(own, 1, -t / (1 - t))) for t in THRESHOLDS]
        assert curve.classifier == pytest.approx(benefits)
        assert curve.everyone == pytest.approx(1 - (1 - own.mean()) / (1 - THRESHOLDS))
    if dataset == "two":
        expected = calibration_curve(own, chances, n_bins=5, strategy="quantile")[::-1]
        assert np.transpose(found.calibration) == pytest.approx(np.array(expected), abs=0.06)
    else:
        sizes = list(map(len, np.array_split(labels, 5)))
        error = np.average(np.abs(np.diff(found.calibration)).ravel(), weights=sizes)
        assert error == pytest.approx(found.overall["calibration_error"])


def test_a_probability_that_equals_the_threshold_counts_and_weights_act_as_copies():
    chances, positive = np.array([0.5, 0.5, 0.2, 0, 1]), np.array([1, 0, 1, 0, 0], bool)
    weights = np.array([3, 1, 1, 2, 1])
    benefits = net_benefits(chances, positive, weights)
    assert benefits[49] == pytest.approx((3 - 2) / 8)
    copies = net_benefits(chances.repeat(weights), positive.repeat(weights), np.ones(8))
    assert benefits == pytest.approx(copies)


@pytest.mark.parametrize("text", ["-a", "it's", "$(true) `true` *", "a\r\n\tb\a", "丸 \u202e", "#"])
def test_a_shell_reads_a_command_back_exactly(text):
    values = vars(EvaluateOptions(text, by=[text, "b"], shots="1,all", per_class=True))
    (words,) = shell_words(command_line("evaluate", EvaluateOptions, values))
    flags = ["--by", text, "--by", "b", "--per-class", "--shots", "1,all"]
    assert words[1:] == ([*flags, "--", text] if text == "-a" else [text, *flags])
