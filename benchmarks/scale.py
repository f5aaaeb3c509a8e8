"""Time every verb on made-up studies of several sizes: as a command, in Python, and as released.

    python benchmarks/scale.py [--sizes 10000,100000] [--only evaluate] [--jobs 2]

Each way has a store of its own, and each call a process of its own, with one thread for BLAS. The
times are CPU seconds. In Python they are those of the call alone.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from lexiscope.verbs import VERBS
from support import BASELINES, released, usage

WAYS = COMMAND, PYTHON, RELEASED = "command", "Python", "released"
MAX_RELEASED_IMAGES = 100_000
# These take minutes, beside which the two ways do not differ. Python has only the smallest size.
SLOW = ("tsne", "concepts evaluate", "concepts predict", "report")
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_CALL = """
import json, operator, sys, time, lexiscope
method, values, options = json.loads(sys.argv[1])
call = operator.attrgetter(method)(lexiscope.open("store", quiet=True))
started = time.process_time()
result = call(*values, **options)
if hasattr(result, "read_all"):
    result.read_all()
with open("seconds", "w") as file:
    print(time.process_time() - started, file=file)
"""


class Work(NamedTuple):
    name: str
    command: str
    values: tuple
    options: dict
    ways: tuple
    is_needed: bool  # by later work


def work(name, *values, ways=(COMMAND, PYTHON), is_needed=False, **options):
    """The name begins with the command."""
    command = next(one for one in VERBS if f"{name} ".replace(",", " ").startswith(f"{one} "))
    return Work(name, command, values, options, ways, is_needed)


def evaluating(method, **how):
    return work(f"evaluate, {method}", "study", set="phrases", method=method, **how)


_MADE = {"model": "external:made", "texts": "../texts.parquet"}
_SAVING = {"set": "phrases", "method": "propagated", "save": "saved.json"}
_TO_CSV = {"classifier": "saved.json", "output": "predictions.csv"}
_TOP = "FROM similarities WHERE descriptor = 'phrase 7' ORDER BY similarity DESC LIMIT 10"
WORK = [
    work("import-vectors", "study", "../images.parquet", **_MADE, ways=WAYS, is_needed=True),
    work("descriptors import", "../phrases.json", ways=WAYS, is_needed=True),
    work("descriptors import, part 1", "../part-1.json", is_needed=True),
    work("descriptors import, part 2", "../part-2.json", is_needed=True),
    work("add, concepts", "study", "../images.parquet", concepts="../concepts.csv", is_needed=True),
    work("status"),
    work("sql", _TOP),
    *(evaluating(one, ways=WAYS) for one in ("selection", "discriminant", "sparse", "propagated")),
    evaluating("probe"),
    work("compare", "study", set="phrases", method=["selection", "discriminant"]),
    work("select, propagated", "study", **_SAVING, ways=WAYS, is_needed=True),
    work("predict", "study", classifier="saved.json", ways=WAYS),
    work("predict, to CSV", "study", **_TO_CSV, ways=(COMMAND, RELEASED)),
    work("evaluate, saved", "study", classifier="saved.json", by="site"),
    work("audit", "study", ways=WAYS),
    work("suggest", "study"),
    work("ablate", "study", set="phrases", design="leave-one-out"),
    work("variability", "study", set="part-*"),
    work("associate", "study", set="phrases", columns="view"),
    work("tsne", "study", set="phrases"),
    work("neighbours", "study", "00000007.png"),
    work("search", "study", "phrase 7"),
    work("explore", "study", set="phrases", browser=False, ways=[PYTHON]),  # its command never ends
    work("concepts evaluate", "study"),
    work("concepts predict", "study", method="ridge"),
    work("concepts score", "../concepts.csv", "../concepts.csv"),
    work("report", "study", set="phrases"),
    work("export", "exported"),
    work("run", "lexiscope.toml"),
    work("verify"),
    work("pin", "paper"),
    work("remove", "images", "study", "00000007.png"),
    work("compact"),
    work("compact, erase", erase=True),
    work("add, files", "files", "../files", ways=WAYS),
    work("add, nothing new", "files", "../files", ways=WAYS),
]
_NIGHT = """store = "store"
[[predictions]]
dataset = "study"
classifier = "saved.json"
output = "predictions.parquet"
"""


def command_line(one):
    words = [*one.command.split(), *one.values]
    for name, given in one.options.items():
        for value in given if isinstance(given, list) else [given]:
            words.append("--column" if name == "columns" else f"--{name}")
            words += [] if value is True else [value]
    return ["-m", "lexiscope", "--store", "store", *words]


def measure(folder, way, chosen):
    """CPU seconds and peak bytes, by the work's name."""
    own, found = folder / way, {}
    own.mkdir()
    (own / "lexiscope.toml").write_text(_NIGHT)
    environment = (released() if way == RELEASED else os.environ) | _ONE_THREAD
    for one in (one for one in chosen if way in one.ways):
        words = command_line(one) if way != PYTHON else ["-c", _CALL, python_call(one)]
        try:
            _, seconds, peak = usage(sys.executable, *words, cwd=own, env=environment)
        except SystemExit as failure:  # one failure must not lose an hour's figures
            print(failure, file=sys.stderr)
            continue
        found[one.name] = float((own / "seconds").read_text()) if way == PYTHON else seconds, peak
        print(folder.name, way, one.name, *found[one.name], sep="\t", file=sys.stderr, flush=True)
        shutil.rmtree(own / "exported", ignore_errors=True)
    shutil.rmtree(own)
    return found


def python_call(one):
    return json.dumps([VERBS[one.command].method, one.values, one.options])


def table(chosen, sizes, results):
    """In Markdown. The memory and the growth are the command's, where it was timed."""
    compared = max((size for size, way in results if way == RELEASED), default=None)
    headings = ["Work", *(f"{size:,}" for size in sizes), "Growth", "GB", "Against the release"]
    yield from (f"| {' | '.join(headings)} |", "|---" * len(headings) + "|")
    for one in chosen:
        found = {key: own[one.name] for key, own in results.items() if one.name in own}
        times = {key: seconds for key, (seconds, _) in found.items()}
        cells = [
            " / ".join(f"{times[n, way]:.1f}" if (n, way) in times else "–" for way in WAYS[:2])
            for n in sizes
        ]
        own = [found[n, one.ways[0]] for n in sizes if (n, one.ways[0]) in found]
        growth = max((after[0] / before[0] for before, after in pairwise(own)), default=1)
        cells += [f"{growth:.1f}×", f"{own[-1][1] / 1e9:.1f}" if own else "–", ""]
        if {(compared, RELEASED), (compared, COMMAND)} <= times.keys():
            theirs = times[compared, RELEASED]
            cells[-1] = f"{theirs:.0f} s, {theirs / times[compared, COMMAND]:.1f}×"
        yield f"| {one.name} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", default="10000,100000,1000000", help="numbers of images")
    parser.add_argument("--only", default="", help="the beginnings of some names, joined by ;")
    parser.add_argument("--ways", default=",".join(WAYS))
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run at once")
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    sizes = sorted(map(int, arguments.sizes.split(",")))
    beginnings = tuple(arguments.only.split(";"))
    chosen = [one for one in WORK if one.is_needed or one.name.startswith(beginnings)]
    quick = [one for one in chosen if one.name not in SLOW]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        os.environ["LEXISCOPE_KEYS"] = str(Path(scratch, "keys"))
        make = sys.executable, BASELINES.with_name("made_study.py")
        folders = {size: Path(scratch, str(size)) for size in sizes}
        list(pool.map(lambda size: usage(*make, folders[size], size, arguments.seed), sizes))
        running = {
            (size, way): pool.submit(
                measure, folders[size], way, quick if way == PYTHON and size > sizes[0] else chosen
            )
            for size in reversed(sizes)
            for way in arguments.ways.split(",")
            if way != RELEASED or size <= MAX_RELEASED_IMAGES
        }
        results = {key: one.result() for key, one in running.items()}
    print("CPU seconds, as a command / in Python.")
    print("\n".join(table(chosen, sizes, results)))


if __name__ == "__main__":
    main()
