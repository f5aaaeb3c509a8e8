"""The demo, run as a user would: installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from support.files import write

NOT_SOURCE = shutil.ignore_patterns(
    ".*", "build", "dist", "*.egg-info", "__pycache__", "lexiscope-*"
)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(repository, tmp_path_factory):
    return shutil.copytree(repository, tmp_path_factory.mktemp("source") / "s", ignore=NOT_SOURCE)


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    built = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", source, "--outdir", built)  # by way of the sdist
    return next(built.glob("*.whl"))


@pytest.fixture
def git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Everything"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.slow
def test_the_wheel_holds_one_package_with_all_its_files(wheel, repository):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert names == {
        "lexiscope/" + path.relative_to(repository).as_posix().removeprefix("app/")
        for folder in ("app", "store", "jobs", "queries")
        for path in (repository / folder).rglob("*.*")
        if path.suffix in (".py", ".json", ".typed", ".html", ".css")
    }


@pytest.mark.real_model
@pytest.mark.parametrize("package", ["wheel", "git_url"])
def test_an_install_runs_the_demo_and_the_commands_it_suggests(package, request, tmp_path):
    # The new environment borrows this one's dependencies, but not its editable Lexiscope.
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    python = environment / "bin/python"
    install = ["install", "--no-deps", request.getfixturevalue(package)]
    run(sys.executable, "-m", "pip", "--python", python, *install)
    (site,) = environment.glob("lib/*/site-packages")
    write(site / "borrowed.pth", sysconfig.get_path("purelib"))
    shell = {
        "cwd": tmp_path,
        "env": os.environ
        | {"PATH": f"{python.parent}:{os.environ['PATH']}", "LEXISCOPE_STORE": "real-store"},
    }
    assert str(site) in run(python, "-c", "import lexiscope; print(lexiscope.__file__)", **shell)

    results, suggestions = run("lexiscope", "demo", "my demo", **shell).split("Try these next")
    assert "Synthetic phantoms" in results
    everything = next(
        line.split() for line in results.splitlines() if line.startswith("selection  all")
    )
    assert float(everything[4]) > 0.8  # the AUC: a real model tells jagged from smooth
    assert "Best and worst matches" in (tmp_path / "my demo/report.html").read_text()
    commands = [line for line in suggestions.splitlines() if line.startswith("  ")]
    assert len(commands) > 3
    assert "jagged" in run("bash", "-ec", "\n".join(commands), **shell)
    assert not (tmp_path / "real-store").exists()


def test_the_demo_does_not_write_among_other_files(cli, tmp_path):
    manifest = write(tmp_path / "mine/manifest.csv", "precious")
    assert "already holds other files" in cli("demo", manifest.parent).err
    assert manifest.read_text() == "precious"
