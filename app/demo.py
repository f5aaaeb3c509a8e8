"""`lexiscope demo`: the whole pipeline on synthetic phantoms, with a real model."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import lexiscope
from lexiscope.jobs.images.phantoms import draw_phantoms
from lexiscope.jobs.models.names import SMALL_MODEL
from lexiscope.render.classifiers import render_evaluation
from lexiscope.render.console import say
from lexiscope.render.text import render_table
from lexiscope.store.common.errors import LexiscopeError

DATASET = "synthetic-phantoms"
SET = "outlines"
_PER_CLASS = 45
_DESCRIPTORS = {
    "jagged": [
        "jagged outline",
        "spiky shape",
        "star-like form",
        "irregular border",
        "uneven edge with many points",
        "branching dark area",
    ],
    "smooth": [
        "smooth outline",
        "round shape",
        "oval form",
        "regular border",
        "evenly curved edge",
        "compact dark area",
    ],
}
_NOTICE_NAME = "SYNTHETIC.txt"
_NOTICE = "`lexiscope demo` drew these images. They are synthetic, and show no patient.\n"
_QUERY = (
    "SELECT label, class, avg(similarity) AS mean FROM set_similarities "
    "WHERE class IS NOT NULL GROUP BY ALL ORDER BY ALL"
)


def run_demo(folder: Path, store_path: Path | None) -> None:
    folder = folder.expanduser()
    if folder.exists() and any(folder.iterdir()) and not (folder / _NOTICE_NAME).exists():
        raise LexiscopeError(f"{folder} already holds other files; give the demo a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _NOTICE_NAME).write_text(_NOTICE, encoding="utf-8")

    say(f"Drawing {2 * _PER_CLASS} synthetic ultrasound-like phantoms, with masks, in {folder}")
    manifest = draw_phantoms(folder, _PER_CLASS)
    descriptors = folder / f"{SET}.json"
    descriptors.write_text(json.dumps(_DESCRIPTORS, indent=2) + "\n", encoding="utf-8")

    # Not $LEXISCOPE_STORE: drawings do not belong in someone's real store.
    store_path = store_path or folder / "store"
    store = lexiscope.open(store_path)
    store.add(DATASET, manifest)
    store.import_descriptors(descriptors, SET)
    say("The first run downloads the model's weights (600 MB)")
    store.embed(SMALL_MODEL)

    print("Synthetic phantoms, jagged against smooth. These figures say nothing about patients.\n")
    print(render_evaluation(store.evaluate(DATASET, SET, model=SMALL_MODEL)))
    print("\nThe descriptors' weights, fitted on all the synthetic training images:\n")
    weights = store.select(DATASET, SET, model=SMALL_MODEL)
    print(render_table(weights.select(["class", "descriptor", "kept", "weight"])))

    report = folder / "report.html"
    store.report(DATASET, report, set=SET, thumbnails=True, model=SMALL_MODEL)
    print(f"\nOpen the report in a browser: {report}")

    print("\nTry these next, on the same synthetic data. Only `embed` runs the model.\n")
    print(f"  export LEXISCOPE_STORE={shlex.quote(str(store_path))}")
    for arguments in (
        ["status"],
        ["sql", _QUERY],
        ["select", DATASET, "--set", SET, "--shots", "5"],
        ["shape", DATASET],
        ["ablate", DATASET, "--set", SET, "--design", "leave-one-out"],
        ["descriptors", "import", "builtin:bank"],
        ["embed"],
        ["select", DATASET, "--set", "bank", "--method", "sparse", "--positive", "jagged"],
    ):
        print(f"  {shlex.join([*_command(), *arguments])}")


def _command() -> list[str]:
    """How to call this installation, whose environment `make demo` does not activate."""
    if shutil.which("lexiscope"):
        return ["lexiscope"]
    script = Path(sys.executable).with_name("lexiscope")
    if not script.exists():
        return [sys.executable, "-m", "lexiscope"]
    return [str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script)]
