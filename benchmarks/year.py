"""Query a store after a year of `run`, beside one with the same data built at once.

python benchmarks/year.py --images 10000 --nights 365
"""

import argparse
import json
import random
import sys
import tempfile
from datetime import timedelta
from functools import partial
from itertools import count, islice
from pathlib import Path

import lexiscope
from lexiscope.store.common import clock
from lexiscope.store.folder import StoreFolder
from support import HashingModel, draw_tiny, least_seconds

ADDED, EDITED, DELETED = 40, 10, 10
NIGHTS_A_SET, FIRST_SETS = 28, 14
QUERIES = {
    "one descriptor's top ten": lambda store: store.sql(
        "SELECT image_id FROM similarities WHERE descriptor = 's3 a 7' "
        "ORDER BY similarity DESC LIMIT 10"
    ),
    "a 40-descriptor score of every image": lambda store: store.sql(
        "SELECT count(*), round(sum(score), 3) FROM image_scores('year', 's13')"
    ),
    "a scan of every pair": lambda store: store.sql(
        "SELECT count(*), round(avg(abs(similarity)), 5) FROM similarities"
    ),
    "evaluate": lambda store: store.evaluate("year", "s3", shots="0,10", bootstrap=0).select(
        ["shots", "test_images"]
    ),
    "neighbours": lambda store: store.neighbours("year", "train/b/00000001.png")["image_id"],
    "status": lambda store: store.status(),
}


def declare(folder, sets):
    text = '[[datasets]]\nname = "year"\nsource = "images"\n'
    text += '[[sets]]\nsource = "builtin:bank"\n'
    for name in (f"s{number}" for number in range(sets)):
        phrases = {label: [f"{name} {label} {n}" for n in range(20)] for label in "ab"}
        (folder / f"{name}.json").write_text(json.dumps(phrases))
        text += f'[[sets]]\nsource = "{name}.json"\n'
    (folder / "lexiscope.toml").write_text(text)


def run(store, folder):
    steps = store.run(folder / "lexiscope.toml")
    assert "failed" not in steps["outcome"].to_pylist(), steps["detail"]


def live_through(store, folder, images, nights):
    draw = partial(draw_tiny, folder / "images")
    numbers, generator, start = count(), random.Random(0), clock.now()
    present = {number: draw(number) for number in islice(numbers, images)}
    for night in range(nights + 1):
        clock.now = lambda night=night: start + timedelta(days=night)
        declare(folder, FIRST_SETS + night // NIGHTS_A_SET)
        run(store, folder)
        print(f"Night {night} of {nights}", file=sys.stderr, end="\r")
        if night < nights:
            chosen = generator.sample(list(present)[2:], EDITED + DELETED)
            for number in chosen[:EDITED]:
                draw(number, night + 1)
            for number in chosen[EDITED:]:
                present.pop(number).unlink()
            present |= {number: draw(number) for number in islice(numbers, ADDED)}
    return len(present)


def describe(store):
    files = StoreFolder(store.path).latest().files
    on_disk = sum(path.stat().st_size for path in store.path.rglob("*"))
    listed = sum(file.size for file in files)
    return f"{len(files)} files of {listed / 1e6:,.0f} MB; {on_disk / 1e6:,.0f} MB on disk"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=10_000, help="on the first night")
    parser.add_argument("--nights", type=int, default=365)
    arguments = parser.parse_args()
    HashingModel.install()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        aged, fresh = (lexiscope.open(folder / name, quiet=True) for name in ("aged", "fresh"))
        images = live_through(aged, folder, arguments.images, arguments.nights)
        run(fresh, folder)
        assert set(aged.verify()["outcome"].to_pylist()) == {"ok"}
        print(f"{images:,} images × {len(aged.sql('FROM text_vectors')):,} descriptors")
        print(f"After {arguments.nights} nights: {describe(aged)}\nAt once: {describe(fresh)}")
        for name, query in QUERIES.items():
            assert query(aged) == query(fresh), name
            old, new = least_seconds([partial(query, store) for store in (aged, fresh)], 9)
            print(f"{name}: {old:.3f} s against {new:.3f} s, {old / new:.2f}×")


if __name__ == "__main__":
    main()
