"""Each folder imports only what it may."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

FOLDERS = {"store", "jobs", "queries"}
MODEL_LIBRARIES = {"torch", "open_clip", "transformers", "openai"}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_modules(folder):
    files = list(folder.rglob("*.py"))
    assert files
    return [name for path in files for name in imported_by(path)]


@pytest.mark.parametrize("folder", sorted(FOLDERS))
def test_a_folder_imports_only_itself_and_the_store(repository, folder):
    modules = [name.split(".") for name in imported_modules(repository / folder)]
    ours = {".".join(parts[:2]) for parts in modules if parts[0] == "lexiscope"}
    assert ours <= {"lexiscope.store", f"lexiscope.{folder}"}


@pytest.mark.parametrize(
    ("folder", "banned"),
    [
        ("store", MODEL_LIBRARIES),
        ("queries", MODEL_LIBRARIES),
        ("app", MODEL_LIBRARIES | {"numpy"}),
    ],
)
def test_only_jobs_need_a_model(repository, folder, banned):
    assert not {name.split(".")[0] for name in imported_modules(repository / folder)} & banned


def sources(repository, *folders):
    """Each module's name, with its path."""
    return {
        ".".join(["lexiscope", *path.relative_to(repository).with_suffix("").parts])
        .replace(".app.", ".", 1)
        .removesuffix(".__init__"): path
        for folder in folders
        for path in (repository / folder).rglob("*.py")
    }


def test_there_is_no_import_circle(repository):
    """Imports inside functions, and those only for type checkers, count too."""
    modules = sources(repository, "app", *FOLDERS)
    imports = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imported_by(path)}
        & modules.keys()
        for module, path in modules.items()
    }
    assert "lexiscope.store.snapshot" in imports["lexiscope.queries.evaluate"]
    TopologicalSorter(imports).prepare()  # its error names a circle


@pytest.mark.parametrize(
    ("pattern", "folders", "allowed"),
    [
        (r"[sS]napshot\.read|\.(files_of|partitions|read_files)\(", ["app", "jobs", "queries"], []),
        (r"datetime\.(now|today|utcnow)\(", ["app", *FOLDERS], ["lexiscope.store.common.clock"]),
    ],
    ids=["only the store reads its tables", "only the clock tells the time"],
)
def test_one_place_does_it(repository, pattern, folders, allowed):
    modules = sources(repository, *folders)
    assert [
        name for name, path in modules.items() if re.search(pattern, path.read_text())
    ] == allowed
