"""A night with nothing new. It opens no image, so tiny ones and a stand-in model fill the store."""

import os
from functools import partial

from rows.nights import CONFIG, FILES

import lexiscope
from support import HashingModel, command, draw_tiny, least_seconds, verdict


def walk(folder):
    for parent, _, names in os.walk(folder):
        for name in names:
            os.stat(f"{parent}/{name}")  # noqa: PTH116


def measure(data, scratch, scale):
    count, store = round(FILES * scale), lexiscope.open(scratch / "store", quiet=True)
    for number in range(count):
        draw_tiny(scratch / "images", number)
    (scratch / "lexiscope.toml").write_text(CONFIG)
    HashingModel.install()
    store.run(scratch / "lexiscope.toml")
    night = partial(command, store, "run", scratch / "lexiscope.toml")
    idle, bare = least_seconds([night, partial(walk, scratch / "images")])
    stages = store.sql("FROM runs WHERE job = 'embed' ORDER BY started_at")["stage_seconds"]
    assert not any({"load model", "images"} & dict(own).keys() for own in stages.to_pylist()[1:])
    work = f"A night with nothing new, {count:,} files: {idle:.2f} s; a bare walk {bare:.2f} s"
    yield verdict(f"{work}; against 3 walks and 2 s", idle / (3 * bare + 2), at_most=1)
