"""What layer features cost: their share of the model's CPU seconds, and their bytes.

    python benchmarks/layers.py ViT-B-32-quickgelu/openai FOLDER

The time of a forward pass varies by more than their cost, so their own steps are timed.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

import lexiscope
from lexiscope.jobs.embed import commits
from lexiscope.jobs.models.layers import BlockForward
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import LAYER_FEATURES

seconds = Counter()


def timed(name, function):
    def call(*arguments):
        started = time.thread_time()
        try:
            return function(*arguments)
        finally:
            seconds[name] += time.thread_time() - started

    return call


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("folder")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # so that one thread's time is all of the work
    register = torch.nn.Module.register_forward_hook
    torch.nn.Module.register_forward_hook = lambda block, hook: register(block, timed("pool", hook))
    BlockForward.with_layers = timed("model", BlockForward.with_layers)
    commits.append_layers = timed("write", commits.append_layers)
    with tempfile.TemporaryDirectory() as scratch:
        store = lexiscope.open(Path(scratch, "store"))
        store.add("images", arguments.folder)
        (images,) = store.embed(arguments.model, device="cpu")["images"].to_pylist()
        size = sum(file.size for file in StoreFolder(store.path).latest().files_of(LAYER_FEATURES))
    plain = seconds["model"] - seconds["pool"]
    print(
        f"{arguments.model}, {images} images: the model {1000 * plain / images:.1f} ms each, "
        f"pooling {seconds['pool'] / plain:.2%} more, writing {seconds['write'] / plain:.2%} more, "
        f"{size / images:,.0f} bytes each"
    )


if __name__ == "__main__":
    main()
