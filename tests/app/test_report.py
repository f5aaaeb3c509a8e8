import base64
import html
import io
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.queries.findings import classification
from lexiscope.render.text import with_spread
from lexiscope.report.private import llm_without_path
from support.files import (
    DESCRIPTORS,
    TRIO,
    import_sets,
    make_lesions,
    noise,
    rows,
    save,
    write,
    write_descriptors,
)
from support.reports import cells

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("decoding_in_process")]

SCRIPT = "<script>alert(1)</script>"
ODD_TEXTS = [SCRIPT, "$x^$", '" onload="x', "{{ 7 * 7 }}", "_a & \\b", "丸い形"]
TESTED = ["Classification", "Methods compared", "Ablations"]
WEIGHTS = "Descriptor weights"
UNFITTED = ["t-SNE map"]
STUDY = [*TESTED, WEIGHTS, *UNFITTED]
ALWAYS = ["Methods", "Provenance"]


@pytest.fixture
def report(store, tmp_path):
    def written(dataset="scans", **options):
        store.report(dataset, tmp_path / "report.html", **{"runs": 3} | options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return written


def headings(page):
    """Of the sections on sets and after them; test_supplement.py is about those before."""
    start = re.search('<section id="(?!summary|images|audit|classifier")', page).start()
    return [html.unescape(text) for text in re.findall(r"<h[23]>(.*?)</h[23]>", page[start:])]


def embedded_files(page, kind):
    return [base64.b64decode(data) for data in re.findall(f'"data:{kind};base64,(.*?)"', page)]


def figure_texts(page):
    svgs = map(ElementTree.fromstring, embedded_files(page, r"image/svg\+xml"))
    return {node.text for svg in svgs for node in svg.iter("{http://www.w3.org/2000/svg}text")}


def test_a_full_report_has_every_section_and_the_commands_figures(lesions, report, llm, tmp_path):
    lesions.generate_descriptors("gpt", subject="lumps", classes="sick,well", sets=3, count=2)
    write(tmp_path / "lesions/train/sick/bad.png", "")
    lesions.add("lesions", tmp_path / "lesions")
    lesions.embed(workers=1)
    page = report("lesions", seed=5)
    assert headings(page) == [
        *("Descriptors: signs", *STUDY),
        *("Descriptors: gpt/*", "Variability between sets", *STUDY),
        *("Shape", "Failures", *ALWAYS),
    ]
    assert len(embedded_files(page, r"image/svg\+xml")) == 2 + 11 + 13 + 7
    for row in lesions.evaluate("lesions", "signs", shots="0,2,all", runs=3, seed=5).to_pylist():
        auc = re.escape(with_spread(row["auc"], row["auc_sd"]))
        assert re.search(rf'<td>{row["shots"]}\s*<td class="n">{auc}', page)
    mean_auc = lesions.variability("lesions", "gpt/*")["value"][0].as_py()
    assert f"<b>{mean_auc:.3f}</b>Mean AUC" in page
    assert f"{abs(lesions.shape('lesions')['spearman'][0].as_py()):.3f}" in page
    snapshot = lesions.shape("lesions")["snapshot"][0]
    for provenance in ("<code>original<", f"Snapshot<dd>{snapshot},", "Seed<dd>5", "served-llm"):
        assert provenance in page


def test_the_comparison_and_ablations_are_the_commands_own(embedded, report):
    for name in ("bank", "control"):
        embedded.import_descriptors(f"builtin:{name}")
    assert "phrases from “signs”" in report(shots=3)  # the bank awaits `embed`
    embedded.embed(workers=1)
    page = report(shots=3, phrases=4)
    assert "phrases from “bank”" in page
    options = {"method": "selection,sparse", "shots": 3, "runs": 3, "phrases": 4}
    compared = embedded.compare("scans", ["signs", "bank"], **options).to_pylist()
    (gap,) = (
        row
        for row in compared
        if (row["method"], row["set_name"], row["metric"]) == ("sparse", "bank", "auc")
    )
    cells = f'sparse (4)<td class="n">{gap["value"]:.3f}<td class="n">{gap["difference"]:+z.3f}'
    assert cells.replace("-", "−") in page
    control = embedded.ablate("scans", "signs", design="control", shots="all")["test_auc"]
    assert f"<b>{np.mean(control):.3f}</b>AUC, meaningless strings" in page
    step = embedded.ablate("scans", "signs", design="forward", shots="all").to_pylist()[0]
    assert f'{step["descriptor"]}<td class="n">{step["train_auc"]:.3f}' in page


def test_a_large_dataset_gets_fewer_draws_and_no_control(embedded, cli, monkeypatch, tmp_path):
    embedded.import_descriptors(write_descriptors(tmp_path / "control.json", list("abcdefghij")))
    embedded.embed(workers=1)
    for limit in ("MANY_TEST_IMAGES", "_MANY_IMAGES", "_MAX_CONTROL_SIMILARITIES"):
        monkeypatch.setattr(classification, limit, 1)
    page = tmp_path / "large.html"
    run = cli("report", "scans", "--shots", 2, "--method", "selection", "--output", page)
    assert run.status == 0
    for said in ("Drawing only 20 times", "only 100 subsets", "selection from the set 'control'"):
        assert run.err.count(said) == 1
    commands = re.sub("<.*?>", "", page.read_text())
    assert "--runs 20" in commands
    assert "--subsets 100" in commands
    assert "--design control" not in commands


def test_several_classes_and_sets_without_any_are_classified(three_classes, report, tmp_path):
    three_classes.import_descriptors(write_descriptors(tmp_path / "plain.json", ["even grey", "x"]))
    three_classes.embed(workers=1)
    for name in ("trio", "plain"):
        page = report("three", set=name, shots="0,2")
        assert headings(page) == [f"Descriptors: {name}", *STUDY, *ALWAYS]
        row = three_classes.evaluate("three", name, shots=2, runs=3).to_pylist()[0]
        assert with_spread(row["balanced_accuracy"], row["balanced_accuracy_sd"]) in page


@pytest.mark.slow
def test_sets_of_three_classes_get_variability_and_roc_curves(three_classes, report, tmp_path):
    import_sets(three_classes, tmp_path, "llm", [TRIO, dict(reversed(TRIO.items()))])
    page = report("three", set="llm/*", shots="0")
    assert "4 / 3 / 2" in page
    assert "ROC curves on the test split" in page


def test_thumbnails_are_of_the_best_and_worst_matches(embedded, report, scans):
    page = report(show_paths=True, thumbnails=True)
    block = page.split('<div class="matches">')[1]
    heaviest = embedded.select("scans", "signs")["descriptor"][0].as_py()
    assert f"<h4>{heaviest} " in block
    query = f"SELECT image_id FROM similarities WHERE descriptor = '{heaviest}' ORDER BY similarity"
    ranked = [image_id for (image_id,) in rows(embedded, query)]
    expected = ranked[:-5:-1] + ranked[:4]
    assert re.findall(r"<br>([^<]*\.png)", block) == expected

    def pixels(file):
        return np.asarray(Image.open(file).resize((8, 8)), float)

    for jpeg, image_id in zip(embedded_files(block, "image/jpeg"), expected, strict=True):
        errors = {
            id_: np.abs(pixels(io.BytesIO(jpeg)) - pixels(scans / id_)).sum() for id_ in ranked
        }
        assert min(errors, key=errors.get) == image_id

    save(scans / expected[0], noise("other pixels"))
    assert "File missing or changed" in report(thumbnails=True).split('<div class="matches">')[1]


def test_no_image_is_shown_unless_asked_for(embedded, cli, tmp_path):
    page, folder = tmp_path / "r.html", tmp_path / "figures"

    def shows_images(*flags):
        options = ["--shots", 0, "--output", page, "--figures", folder]
        assert cli("report", "scans", *options, *flags).status == 0
        return "image/jpeg" in page.read_text(), any(folder.glob("*matches*"))

    assert shows_images("--thumbnails") == (True, True)
    assert shows_images() == shows_images("--no-thumbnails") == (False, False)
    embedded.report("scans", page, shots=0)
    assert "image/jpeg" not in page.read_text()


def test_with_a_test_dataset_each_count_names_its_dataset(embedded, report, tmp_path):
    for label, count in (("SICK", 3), ("WELL", 4)):
        for number in range(count):
            save(tmp_path / f"outside/test/{label}/{number}.png")
    write(tmp_path / "outside/test/SICK/bad.png", "")
    write(tmp_path / "outside/train/SICK/unused.png", "")
    embedded.add("outside", tmp_path / "outside")
    embedded.embed(workers=1)
    page = report(test_dataset="outside", shots=2)
    tested, fitted = page.split('<details id="counts">')[1].split("The images of “scans”")
    assert cells(tested) == [["test", "SICK", "3", "1"], ["test", "WELL", "4", "0"]]
    assert ["train", "SICK", "9", "0"] in cells(fitted)
    assert "1 image could not be embedded" in fitted
    assert "the 7 images of split “test” of the dataset “outside”" in page
    assert "the 16 of split “train” of the dataset “scans”" in page
    assert "all 27 images of the dataset “scans”" in page


@pytest.mark.parametrize(("dataset", "name"), [("scans", "signs"), ("three", "trio")])
def test_a_picked_phrase_has_the_class_that_select_gives_it(
    embedded, three_classes, report, dataset, name
):
    table = report(dataset, set=name, shots=3).split("What sparse picked")[1].split("</details>")[0]
    picked = embedded.select(dataset, name, method="sparse", shots=3).to_pylist()
    assert any(row["weight"] < 0 for row in picked)
    assert [line[-3:-1] for line in cells(table)] == [
        [row["class"] or "the rest", row["descriptor"]] for row in picked
    ]


@pytest.mark.parametrize(
    ("source", "options", "sections"),
    [
        ("test", {"split": "test"}, ["Classification", "Ablations", *UNFITTED]),
        ("train", {"split": "train"}, [WEIGHTS, *UNFITTED]),
        ("train", {}, UNFITTED),
        ("train/SICK", {}, UNFITTED),
    ],
)
def test_what_does_not_apply_is_left_out(embedded, report, scans, source, options, sections):
    embedded.add("part", scans / source, **options)
    assert headings(report("part")) == ["Descriptors: signs", *sections, *ALWAYS]


def test_other_sets_and_tiny_datasets(embedded, report, tmp_path):
    embedded.import_descriptors(
        write_descriptors(tmp_path / "three.json", DESCRIPTORS | {"odd": ["hazy patch"]})
    )
    assert "three" not in report(shots=0)
    assert headings(report(set="three", shots="all")) == [
        *("Shots and methods", "Classification", "Methods compared"),
        *("Descriptors: three", *UNFITTED, *ALWAYS),
    ]
    embedded.add("one", save(tmp_path / "one/other/0.png").parents[1], layout="class")
    with pytest.raises(LexiscopeError, match="1 image not yet embedded"):
        report("one")
    embedded.embed(workers=1)
    assert headings(report("one")) == ALWAYS


def test_families_of_sets_stay_apart(embedded, report, tmp_path):
    for family in ("llm/a", "llm/b"):
        import_sets(embedded, tmp_path, family, [DESCRIPTORS] * 2)
    titles = [title for title in headings(report(shots=0)) if title.startswith("Descriptors")]
    assert titles == [f"Descriptors: {name}" for name in ("signs", "llm/a/*", "llm/b/*")]


def test_a_split_whose_class_failed_still_gets_its_failures_shown(embedded, report, scans):
    for path in scans.glob("test/WELL/*"):
        write(path, "")
    embedded.embed(workers=1)
    assert headings(report()) == ["Descriptors: signs", WEIGHTS, *UNFITTED, "Failures", *ALWAYS]
    assert WEIGHTS not in headings(report(shots=0, test_split="train"))


def test_an_ignored_label_still_counts_for_shape(lesions, report):
    assert "on all 12 masked images" in report("lesions", ignore_labels="well")


def test_no_path_or_file_name_is_shown_unless_asked_for(store, models, report, tmp_path):
    folder = make_lesions(tmp_path / "secret folder")
    for name in ("secret: a", "secret: copy"):
        save(folder / f"train/sick/{name}.png", noise("one picture"))
        save(folder / f"train/sick/{name}_mask.png", noise("too narrow", (9, 3)))
    store.add("lesions", folder)
    store.import_descriptors(write_descriptors(tmp_path / "secret.json"), "signs")
    store.embed("tiny//secret/weights.safetensors", workers=1)
    page = report("lesions")
    assert "its mask: the mask is 3 × 9" in page
    assert not re.search(
        r"secret|\.png|" + re.escape(str(tmp_path)), page + str(figure_texts(page))
    )
    page = report("lesions", show_paths=True)
    assert all(part in page for part in ("secret: copy.png", "secret.json", "/secret/weights"))


@pytest.mark.parametrize("name", ["/llm", "./llm", "me/llm.gguf", r"me\llm", "C:/me", "a/me/llm"])
def test_an_llm_named_by_its_path_is_not_named(name):
    assert llm_without_path(name) == "a local LLM"
    assert llm_without_path("owner/llm") == "owner/llm"


@pytest.fixture(scope="module")
def odd_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("odd")


@pytest.fixture(scope="module")
def odd_report(odd_folder, embed_tiny):
    """Odd text in every place that users' text can reach."""
    tmp_path, store = odd_folder, lexiscope.open(odd_folder / "store")
    labels = ["<i>$a^$", "_b"]
    lines = ["path,label,split,<i>site"]
    for number in range(12):
        path, site = save(tmp_path / f"x/{number}.png"), (SCRIPT, "bell\a")[number // 2 % 2]
        lines.append(f"{path},{labels[number % 2]},{'train' if number < 8 else 'test'},{site}")
    store.add(SCRIPT, write(tmp_path / "m.csv", "\n".join(lines)))
    # Each text is in both classes, so one of the two keeps it.
    classes = {labels[0]: [*ODD_TEXTS, "bell\a"], labels[1]: ODD_TEXTS}
    import_sets(store, tmp_path, SCRIPT.replace("/", ""), [classes, classes])
    embed_tiny(store)
    page, figures = (
        tmp_path / "report.html",
        {"figures": tmp_path / "figures", "figure_format": "png,pdf"},
    )
    with matplotlib.rc_context({"text.usetex": True}):
        store.report(SCRIPT, page, runs=3, thumbnails=True, by="<i>site", **figures)
    return page.read_text(encoding="utf-8")


def test_users_text_stays_text(odd_report, odd_folder):
    assert not re.search(r"<script|<i>|onload=\"|\a", odd_report)
    assert all(f">{text}<" in html.unescape(odd_report) for text in ODD_TEXTS)
    assert figure_texts(odd_report) >= {*ODD_TEXTS, "<i>$a^$ (6)", "_b (6)", "_b"}
    assert all(
        re.fullmatch(r"[\w-]+\.p..", file.name) for file in (odd_folder / "figures").iterdir()
    )


def test_the_page_refers_to_nothing_outside_itself(odd_report):
    targets = re.findall(r'(?:src|href)="(.)', odd_report)
    assert set(targets) == {"d", "#"}
    assert not re.search(r"url\(|@import|https?:", odd_report)
    for svg in embedded_files(odd_report, r"image/svg\+xml"):
        assert set(re.findall(rb'href="\s*(.)', svg)) <= {b"#", b"d"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_chromium_shows_users_text_as_typed(odd_report, odd_folder, tmp_path):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run(
        [*command, odd_folder / "report.html"], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<script" not in re.sub(r'"[^"]*"', "", dom)
    assert all(f">{html.escape(text, quote=False)}<" in dom for text in ODD_TEXTS)


def test_figures_are_saved_in_each_format(cli, embedded, tmp_path):
    folder = tmp_path / "new/figures"
    options = ["--output", tmp_path / "r.html", "--runs", 2, "--figures", folder, "--thumbnails"]
    assert cli("report", "scans", *options, "--figure-format", "PNG, svg,pdf").status == 0
    names = "accuracy auc differences kept matches methods roc single subsets tsne"
    names += " weights-1 weights-2"
    for ending, start in (("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")):
        files = sorted(folder.glob(f"*.{ending}"))
        of_set = [f"1-signs-{name}" for name in names.split()]
        assert [file.stem for file in files] == [*of_set, "calibration", "decisions"]
        assert all(file.read_bytes().startswith(start) for file in files)


def test_a_dataset_whose_images_all_failed_gets_its_failures_shown(embedded, report, tmp_path):
    write(tmp_path / "bad/a.png", "")
    embedded.add("bad", write(tmp_path / "bad/m.csv", "path,label,age\na.png,sick,40"))
    embedded.embed(workers=1)
    assert headings(report("bad"))[-3:] == ["Failures", *ALWAYS]
