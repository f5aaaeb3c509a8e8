"""The docs, checked against the real commands and views."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from lexiscope import reference
from lexiscope.render.text import by_statistic
from lexiscope.store.macros import MACROS
from support.files import (
    DESCRIPTORS,
    import_sets,
    lesion_mask,
    make_figures,
    make_lesions,
    make_scans,
    noise,
    save,
    write,
    write_table,
)


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.DOTALL)


def commands_in(script):
    """A line that is indented continues the one above it."""
    lines = re.findall(r"^lexiscope (.*(?:\n .*)*)", script, re.M)
    return [shlex.split(line) for line in lines]


def run_commands(cli, script):
    """Each must succeed, and print rows or write the file that it names."""
    commands = commands_in(script.replace("ViT-B-32-quickgelu/openai", "tiny/a"))
    for arguments in commands:
        fewer_draws = ["--shots", "0,2", "--runs", "2"] if arguments[0] == "report" else []
        outcome = cli(*arguments, *fewer_draws)
        assert outcome.status == 0, outcome
        if "--output" in arguments:
            assert Path(arguments[arguments.index("--output") + 1]).is_file()
        else:
            assert len(outcome.out.splitlines()) > 2 or arguments[0] == "audit", arguments
    return len(commands)


def script_of(page):
    return "".join(blocks(page, "sh"))


@pytest.fixture(scope="module")
def readme_study(tmp_path_factory):
    """A folder with synthetic images in place of the user's X-rays."""
    study = tmp_path_factory.mktemp("readme")
    make_scans(study / "xrays", train=(10, 10))
    for folder in list(study.glob("xrays/*/*")):
        folder.rename(folder.with_name({"SICK": "PNEUMONIA", "WELL": "NORMAL"}[folder.name]))
    return study


@pytest.fixture
def after_readme(readme_study, cli, store, models, repository, tmp_path, monkeypatch):
    """What the README's commands leave. The first test runs them, and the others get a copy."""
    (tmp_path / "xrays").symlink_to(readme_study / "xrays")
    monkeypatch.chdir(tmp_path)
    if (readme_study / "store").exists():
        shutil.copytree(readme_study / "store", store.path)
        shutil.copy(readme_study / "pneumonia.json", tmp_path)
    else:
        assert run_commands(cli, script_of(repository / "README.md")) > 4
        shutil.copy(tmp_path / "pneumonia.json", readme_study)
        shutil.copytree(store.path, readme_study / "store")
    return store


@pytest.fixture
def after_generation(after_readme, cli, llm, repository):
    llm.classes = ("pneumonia", "normal")
    run_commands(cli, blocks(repository / "docs/how-to/generate-descriptors.md", "sh")[0])
    return after_readme


def test_every_link_leads_to_a_file_and_its_heading(repository):
    for page in [*repository.glob("*.md"), *repository.glob("docs/**/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.is_file(), (page, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in ("", *slugs), (page, file, anchor)


def test_the_index_lists_every_page(repository):
    docs = repository / "docs"
    listed = re.findall(r"\]\(([\w/-]+\.md)\)", (docs / "README.md").read_text())
    assert {"README.md", *listed} == {str(page.relative_to(docs)) for page in docs.rglob("*.md")}


@pytest.mark.slow
def test_the_tutorial_runs(cli, store, models, repository, tmp_path, monkeypatch):
    cases = [("CaseID", "Image_filename", "Mask_tumor_filename", "Classification", "Age", "Shape")]
    for number in range(1, 13):
        image, mask = f"case{number:03d}.png", f"case{number:03d}_tumor.png"
        save(tmp_path / "breast-ultrasound/images" / image, noise(number, (48, 48)))
        save(tmp_path / "breast-ultrasound/images" / mask, lesion_mask(number))
        cases.append(
            (
                number,
                image,
                mask,
                ("benign", "malignant")[number % 2],
                44 + number,
                ("oval", "round")[number > 6],
            )
        )
    save(tmp_path / "breast-ultrasound/images/case013.png", noise(13, (48, 48)))
    normal = (13, "case013.png", None, "normal", None, None)
    write_table(tmp_path / "breast-ultrasound/clinical.xlsx", [*cases, normal])
    monkeypatch.chdir(tmp_path)
    page = repository / "docs/tutorial.md"
    (tmp_path / "lexiscope-store").symlink_to(store.path)
    write(tmp_path / "lexiscope.toml", re.sub("floor.*", "", blocks(page, "toml")[0]))
    script = re.sub("lexiscope explore.*", "", script_of(page))  # it runs until Ctrl-C
    assert run_commands(cli, script) > 11
    exec(blocks(page, "python")[0], {})
    assert (tmp_path / "preview.png").is_file()
    assert list(tmp_path.glob("figures/*.png"))


@pytest.mark.slow
def test_the_readmes_python_runs(after_readme, repository, tmp_path):
    after_readme.path.rename(tmp_path / "lexiscope-store")
    (code,), names = blocks(repository / "README.md", "python"), {}
    exec(code, names)
    assert names["figures"]["shots"].to_pylist() == ["0", "10"]


@pytest.mark.slow
def test_every_worked_query_gives_rows_and_agrees_with_its_command(
    after_generation, repository, tmp_path
):
    store = after_generation
    store.add("lesions", make_lesions(tmp_path / "lesions"))
    store.embed(workers=1)
    page = repository / "docs/how-to/query-with-sql.md"
    results = [store.sql(query) for query in blocks(page, "sql")]
    assert all(len(rows) and rows.drop_null().equals(rows) for rows in results)

    def column(name):
        (values,) = (rows[name].to_pylist() for rows in results if name in rows.column_names)
        return pytest.approx(values)

    assert store.evaluate("chest", "chest-xray", shots=0)["accuracy"].to_pylist() == column(
        "accuracy"
    )
    selected = store.select("chest", "chest-xray").sort_by([("score", "descending")])
    assert selected.filter(selected["kept"])["weight"].to_pylist() == column("weight")
    by_set = by_statistic(store.variability("chest", "gpt/*"))["auc"]
    assert [row["value"] for row in by_set] == column("auc")
    store.select("chest", "chest-xray", save="selection.json")
    exec(*blocks(page, "python"), {"store": store})


def test_the_views_have_the_documented_columns(embedded, repository):
    text = (repository / "docs/reference/sql.md").read_text()
    table = re.findall(r"^\| `(\w+)` \| (.*) \|$", text, re.M)
    views = embedded.sql("SHOW TABLES")["name"].to_pylist()
    assert {view: re.findall(r"`(\w+)`", columns) for view, columns in table} == {
        view: embedded.sql(f"FROM {view}").column_names for view in views
    }


def test_the_macros_have_the_documented_columns(embedded, repository):
    text = (repository / "docs/reference/sql.md").read_text()
    table = re.findall(r"^\| `(\w+)\(.*?\| (.*?) \|", text, re.M)
    assert {macro: re.findall(r"`(\w+)`", columns) for macro, columns in table} == {
        macro: embedded.sql(f"FROM {macro}('scans', 'signs')").column_names for macro in MACROS
    }


def test_the_reference_page_is_current(repository):
    written = (repository / "docs/reference/commands.md").read_text()
    assert written == reference.page() + "\n", "run `make docs`"


@pytest.mark.parametrize(
    "guide",
    [
        "add-images",
        "write-descriptors",
        "embed-images",
        "import-and-export",
        "find-copies",
        "check-labels",
        "search-images",
        "draw-pictures",
        "check-what-words-mean",
        "query-with-sql",
        "choose-images-to-label",
        "compare-methods",
        "run-ablations",
        "save-a-classifier",
        "validate-a-classifier",
        "detect-concepts",
    ],
)
@pytest.mark.slow
def test_a_guides_commands_run(after_readme, cli, repository, guide, tmp_path):
    page = repository / f"docs/how-to/{guide}.md"
    make_figures(tmp_path / "figures")
    for number, label in enumerate(["benign", "malignant", "normal"] * 5):
        save(tmp_path / f"scans/{label}/patient{number}.png")
    write(tmp_path / "lesions.json", "".join(blocks(page, "json")))
    assert run_commands(cli, script_of(page)) > 1


@pytest.mark.slow
def test_the_nightly_and_maintenance_guides_run(after_readme, cli, llm, repository, tmp_path):
    llm.classes = ("pneumonia", "normal")
    page = repository / "docs/how-to/run-nightly.md"
    text = blocks(page, "toml")[0].replace("ViT-B-32-quickgelu/openai", "tiny/a")
    text = text.replace("sets = 5", "sets = 2\ncount = 2")
    text = text.replace("auc = 0.8", "auc = 0.01")  # the test images are noise
    write(tmp_path / "lexiscope.toml", text.replace("[[reports]]", "[[reports]]\nshots = 0"))
    run_commands(cli, script_of(page) + script_of(page.with_name("maintain-a-store.md")))
    written = {path.name for path in tmp_path.glob("out/*")}
    assert written == {"predictions.csv", "report.html", "figures.csv"}
    assert after_readme.sql(blocks(page, "sql")[0])["outcome"].to_pylist() == ["done"]
    assert after_readme.sql(blocks(page, "sql")[1])["alarm"].to_pylist() == [False]


@pytest.mark.slow
def test_the_notebook_guide_runs(after_readme, repository, tmp_path):
    after_readme.path.rename(tmp_path / "lexiscope-store")
    (code,), names = blocks(repository / "docs/how-to/use-a-notebook.md", "python"), {}
    exec(code, names)
    assert all(0 <= figure <= 1 for figure in (*names["aucs"], names["accuracy"]))


def test_every_result_column_is_documented(lesions, repository, tmp_path):
    def documented(page):
        return set(re.findall(r"`(\w+)`", (repository / f"docs/{page}.md").read_text()))

    def columns(*results):
        return {re.sub("_(sd|low|high)$", "", name) for r in results for name in r.column_names}

    import_sets(lesions, tmp_path, "twice", [DESCRIPTORS] * 2)
    variability = lesions.variability("lesions", "twice/*")
    results = [
        lesions.evaluate("lesions", "signs", runs=1),
        lesions.select("lesions", "signs", save=tmp_path / "saved.json"),
        lesions.shape("lesions"),
        lesions.associate("lesions", "signs", columns="label"),
        lesions.tsne("lesions", "signs"),
        variability,
    ]
    methods = documented("reference/methods") | documented("reference/clinical-figures")
    assert columns(*results) | set(variability["statistic"].to_pylist()) <= methods
    compared = lesions.compare("lesions", "twice/*", runs=1)
    assert columns(compared) <= methods | documented("how-to/compare-methods")
    predicted = lesions.predict("lesions", tmp_path / "saved.json")
    assert columns(predicted) <= documented("how-to/save-a-classifier")
    ablations = (lesions.ablate("lesions", "signs", design="subsets", effects=e) for e in (0, 1))
    assert columns(*ablations) <= methods | documented("how-to/run-ablations")


@pytest.mark.slow
def test_the_columns_of_search_and_concepts_are_documented(annotated, repository, tmp_path):
    concepts = annotated.concepts
    annotated.add("bare", tmp_path / "figures", label_column="")
    for page, results in {
        "how-to/search-images": [annotated.neighbours("figures", "test0")],
        "reference/audit": [annotated.audit("figures")],
        "how-to/choose-images-to-label": [annotated.suggest("bare")],
        "reference/concepts": [concepts.evaluate("figures", per_concept=p) for p in (False, True)],
        "how-to/detect-concepts": [concepts.predict("figures", method="knn")],
    }.items():
        text = (repository / f"docs/{page}.md").read_text()
        documented = {*re.split("[`,]", text), "dataset", "model", "snapshot"}
        assert {name for result in results for name in result.column_names} <= documented


@pytest.mark.parametrize("page", ["architecture", "development"])
def test_the_files_that_a_page_names_exist(repository, page):
    text = (repository / f"docs/{page}.md").read_text()
    named = re.findall(r"`((?:app|store|jobs|queries|tests)/[a-z_/.]*)`", text)
    assert named
    assert [path for path in named if not (repository / path).exists()] == []
