"""Each folder imports only what it may."""

import ast

import pytest

FOLDERS = {"store", "jobs", "queries"}
MODEL_LIBRARIES = {"torch", "open_clip", "openai"}


def imported_modules(folder):
    files = list(folder.rglob("*.py"))
    assert files
    for path in files:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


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
