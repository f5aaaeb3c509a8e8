"""The docs, checked against the real commands and views."""

import re
import shlex

import pytest

from lexiscope import reference
from lexiscope.render.wording import by_statistic
from lexiscope.store.macros import MACROS
from support.files import DESCRIPTORS, import_sets, make_figures, make_lesions, make_scans, save


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.DOTALL)


def commands_in(script):
    return [shlex.split(line)[1:] for line in script.splitlines() if line.startswith("lexiscope ")]


@pytest.fixture
def after_readme(cli, store, models, repository, tmp_path, monkeypatch):
    """The README's commands, run on a stand-in for the user's X-rays."""
    make_scans(tmp_path / "xrays", train=(10, 10))
    for folder in list(tmp_path.glob("xrays/*/*")):
        folder.rename(folder.with_name({"SICK": "PNEUMONIA", "WELL": "NORMAL"}[folder.name]))
    monkeypatch.chdir(tmp_path)
    commands = commands_in("".join(blocks(repository / "README.md", "sh")))
    assert len(commands) > 4
    for arguments in commands:
        outcome = cli(*arguments)
        assert outcome.status == 0, outcome
        assert len(outcome.out.splitlines()) > 2 or (tmp_path / arguments[-1]).is_file()
    return store


@pytest.fixture
def after_generation(after_readme, cli, llm, repository):
    llm.classes = ("pneumonia", "normal")
    for arguments in commands_in(blocks(repository / "docs/generation.md", "sh")[0]):
        assert cli(*arguments).status == 0
    return after_readme


def test_every_link_leads_to_a_heading(repository):
    for page in [*repository.glob("*.md"), *repository.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            titles = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in ("", *slugs), (page, file, anchor)


def test_the_readmes_python_runs(after_readme, repository, tmp_path):
    after_readme.path.rename(tmp_path / "lexiscope-store")
    (code,), names = blocks(repository / "README.md", "python"), {}
    exec(code, names)
    assert names["figures"]["shots"].to_pylist() == ["0", "10"]


def test_every_worked_query_gives_rows_and_agrees_with_its_command(
    after_generation, repository, tmp_path
):
    store = after_generation
    store.add("lesions", make_lesions(tmp_path / "lesions"))
    store.embed(workers=1)
    results = [store.sql(query) for query in blocks(repository / "docs/queries.md", "sql")]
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


def test_the_views_have_the_documented_columns(embedded, repository):
    table = re.findall(r"^\| `(\w+)` \| (.*) \|$", (repository / "docs/sql.md").read_text(), re.M)
    views = embedded.sql("SHOW TABLES")["name"].to_pylist()
    assert {view: re.findall(r"`(\w+)`", columns) for view, columns in table} == {
        view: embedded.sql(f"FROM {view}").column_names for view in views
    }


def test_the_macros_have_the_documented_columns(embedded, repository):
    table = re.findall(
        r"^\| `(\w+)\(.*?\| (.*?) \|", (repository / "docs/sql.md").read_text(), re.M
    )
    assert {macro: re.findall(r"`(\w+)`", columns) for macro, columns in table} == {
        macro: embedded.sql(f"FROM {macro}('scans', 'signs')").column_names for macro in MACROS
    }


def test_the_reference_page_is_current(repository):
    written = (repository / "docs/reference/commands.md").read_text()
    assert written == reference.page() + "\n", "run `make docs`"


@pytest.mark.parametrize(
    "page", ["inputs", "ablations", "comparisons", "classifiers", "search", "concepts", "exchange"]
)
def test_a_pages_commands_run(after_readme, cli, repository, page, tmp_path):
    make_figures(tmp_path / "figures")
    for number, label in enumerate(["benign", "malignant", "normal"] * 5):
        save(tmp_path / f"scans/{label}/patient{number}.png")
    commands = commands_in("".join(blocks(repository / f"docs/{page}.md", "sh")))
    assert len(commands) > 2
    for arguments in commands:
        outcome = cli(*arguments)
        assert outcome.status == 0, outcome
        assert len(outcome.out.splitlines()) > 2 or "--output" in arguments


def test_the_nightly_and_upkeep_pages_run(after_readme, cli, llm, repository, tmp_path):
    llm.classes = ("pneumonia", "normal")
    page = repository / "docs/nightly.md"
    text = blocks(page, "toml")[0].replace("ViT-B-32-quickgelu/openai", "tiny/a")
    (tmp_path / "lexiscope.toml").write_text(text.replace("sets = 5", "sets = 2\ncount = 2"))
    for script in (*blocks(page, "sh"), *blocks(repository / "docs/upkeep.md", "sh")):
        for arguments in commands_in(script):
            outcome = cli(*arguments)
            assert outcome.status == 0, outcome
    assert {path.name for path in tmp_path.glob("out/*")} == {"predictions.csv", "report.html"}
    assert after_readme.sql(blocks(page, "sql")[0])["outcome"].to_pylist() == ["done"]


def test_every_result_column_is_documented(lesions, repository, tmp_path):
    def documented(*pages):
        text = "".join((repository / f"docs/{page}.md").read_text() for page in pages)
        return set(re.findall(r"`(\w+)`", text))

    def columns(*results):
        return {re.sub("_(sd|low|high)$", "", name) for r in results for name in r.column_names}

    import_sets(lesions, tmp_path, "twice", [DESCRIPTORS] * 2)
    variability = lesions.variability("lesions", "twice/*")
    results = [
        lesions.evaluate("lesions", "signs", runs=1),
        lesions.select("lesions", "signs", save=tmp_path / "saved.json"),
        lesions.shape("lesions"),
        lesions.tsne("lesions", "signs"),
        variability,
    ]
    assert columns(*results) | set(variability["statistic"].to_pylist()) <= documented("methods")
    compared = lesions.compare("lesions", "twice/*", runs=1)
    assert columns(compared) <= documented("methods", "comparisons")
    assert columns(lesions.predict("lesions", tmp_path / "saved.json")) <= documented("classifiers")
    ablations = (lesions.ablate("lesions", "signs", design="subsets", effects=e) for e in (0, 1))
    assert columns(*ablations) <= documented("methods", "ablations")


def test_the_columns_of_search_and_concepts_are_documented(annotated, repository):
    concepts = annotated.concepts
    for page, results in {
        "search": [annotated.neighbours("figures", "test0"), annotated.audit("figures")],
        "concepts": [concepts.evaluate("figures"), concepts.predict("figures", method="knn")],
    }.items():
        text = (repository / f"docs/{page}.md").read_text()
        documented = {*re.split("[`,]", text), "dataset", "model", "snapshot"}
        assert {name for result in results for name in result.column_names} <= documented
