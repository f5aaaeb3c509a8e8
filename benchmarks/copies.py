"""How many made copies the search finds, what it links in real sets, and what it costs.

    python benchmarks/copies.py DATA [--parts recall,links,cost,growth] [--seed N]

DATA holds the public datasets, a folder for each. `links` draws its clusters in build/copies.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from made_copies import CHANGES, made_copy
from PIL import Image, ImageDraw

import lexiscope
from lexiscope.jobs.images.copies.shortlist import shortlist
from lexiscope.jobs.models.names import SMALL_MODEL
from lexiscope.store.common.reporting import SILENT
from support import HashingModel, process, verdict

COPIED = ("breast-ultrasound", "skin-lesions", "chest-xray-fullsize")
# The command line, with the keypoints and the search taken out.
WITHOUT_COPIES = """
import sys
from lexiscope.cli import main
from lexiscope.jobs.images import pool
from lexiscope.jobs.embed import job
job.find_copies = lambda *_: None
pool._WORKER_ARGUMENTS = ["-c", '''
import numpy
from lexiscope.jobs.images import worker
worker.find_keypoints = lambda _: numpy.empty(0)
worker.serve()''']
main(sys.argv[1:])
"""


def images_in(folder):
    paths = sorted(p for p in folder.rglob("*") if p.suffix in (".png", ".jpg", ".jpeg"))
    return [path for path in paths if "_tumor" not in path.name and "_other" not in path.name]


def add(store, name, paths):
    manifest = store.path.with_name(f"{name}.csv")
    manifest.write_text("\n".join(["path", *map(str, paths)]))
    store.add(name, manifest)


def clusters_of(scratch, name, paths):
    """The number of each file's cluster."""
    store = lexiscope.open(scratch / name, quiet=True)
    add(store, name, paths)
    store.embed()
    rows = store.sql("SELECT path, cluster FROM images NATURAL JOIN copies").to_pylist()
    return {Path(row["path"]): row["cluster"] for row in rows}


def recall(data, scratch, generator):
    for name in COPIED:
        originals = images_in(data / name)
        chosen = generator.permutation(originals)[:300]
        for changes in (*([change] for change in CHANGES), CHANGES):
            kind = changes[0].__name__ if len(changes) == 1 else "all five"
            (folder := scratch / f"{name} {kind} copies").mkdir()
            pairs = [(path, folder / f"{number}.png") for number, path in enumerate(chosen)]
            for original, copy in pairs:
                made_copy(Image.open(original), changes, generator).save(copy, compress_level=1)
            cluster = clusters_of(scratch, f"{name} {kind}", originals + [c for _, c in pairs])
            found = [a in cluster and cluster[a] == cluster.get(b) for a, b in pairs]
            yield verdict(f"{len(pairs)} of {name}, {kind}", np.mean(found), at_least=0.9)


def links(data, scratch, generator):
    (out := Path("build/copies")).mkdir(parents=True, exist_ok=True)
    for folder in sorted(data.iterdir()):
        if not (paths := images_in(folder)):
            continue
        cluster = clusters_of(scratch, folder.name, paths)
        numbers = sorted(set(cluster.values()))
        yield f"{folder.name}: {len(cluster)} of {len(paths):,} in {len(numbers)} clusters"
        if cluster:
            sheet = Image.new("RGB", (12 * 160, -(-len(cluster) // 12) * 160))
            for place, path in enumerate(sorted(cluster, key=cluster.get)):
                corner = place % 12 * 160, place // 12 * 160
                sheet.paste(Image.open(path).convert("RGB").resize((156, 156)), corner)
                ImageDraw.Draw(sheet).text(corner, str(cluster[path]), "cyan", font_size=16)
            sheet.save(out / f"{folder.name}.png")


def cost(data, scratch, generator):
    """With the real model, as whole processes, taking turns."""
    small = list(generator.permutation(images_in(data / "chest-xray"))[:1000])
    scans = images_in(data / "breast-ultrasound")
    for number, path in enumerate(scans[::5]):
        scans.append(scratch / f"copy{number}.png")
        made_copy(Image.open(path), CHANGES, generator).save(scans[-1])
    for name, paths in (("small X-rays", small), ("scans, a fifth with a copy", scans)):
        seconds = np.empty((3, 2))
        for turn, side in np.ndindex(seconds.shape):
            store = lexiscope.open(scratch / f"{name}{turn}{side}", quiet=True)
            add(store, "x", paths)
            program = (("-m", "lexiscope"), ("-c", WITHOUT_COPIES))[side]
            arguments = ("--store", store.path, "embed", "--model", SMALL_MODEL)
            seconds[turn, side] = process(sys.executable, *program, *arguments)[0]
        ours, bare = seconds.min(axis=0)
        work = f"`embed` of {len(paths):,} {name}: {ours:.1f} s; without copies {bare:.1f} s"
        yield verdict(work, ours / bare, at_most=1.15)


def growth(data, scratch, generator):
    """The shortlist is the one step that sees every picture at once."""
    seconds = []
    for count in (30_000, 300_000):
        codes = generator.integers(0, 2**64, (count, 128), np.uint64)
        started = time.perf_counter()
        shortlist(codes, np.full(count, 128), np.arange(count), 0, SILENT)
        seconds.append(time.perf_counter() - started)
    work = f"Shortlisting 300,000 pictures of random codes: {seconds[1]:.0f} s, against a tenth"
    yield verdict(work, seconds[1] / seconds[0], at_most=15)


def main():
    parts = {part.__name__: part for part in (recall, links, cost, growth)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", default=",".join(parts))
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    HashingModel.install()
    for name in arguments.parts.split(","):
        generator = np.random.default_rng(arguments.seed)
        with tempfile.TemporaryDirectory() as scratch:
            for line in parts[name](arguments.data.resolve(), Path(scratch), generator):
                print(line, flush=True)


if __name__ == "__main__":
    main()
