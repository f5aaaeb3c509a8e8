"""X-rays from files to a committed store, as whole processes, beside two peers."""

import sys
from itertools import cycle, islice

import numpy as np

import lexiscope
from lexiscope.jobs.images.pool import default_workers
from lexiscope.jobs.models.names import SMALL_MODEL
from support import BASELINES, command, least_seconds, peer, process, verdict

IMAGES = 2000
# Of ViT-B/32: 50 tokens of 768 through 12 blocks, the last for one token, and the patches.
_WIDTH, _TOKENS = 768, 50
FLOPS = 2 * _WIDTH**2 * (11 * 12 * _TOKENS + 3 * _TOKENS + 9 + 4 * (_TOKENS - 1))


def matrix_rates():
    """Of numpy, and of the kernel that Lexiscope uses, on the model's widest product."""
    import torch

    from lexiscope.jobs.models.products import linear

    left, right = torch.randn(32 * _TOKENS, _WIDTH), torch.randn(4 * _WIDTH, _WIDTH)
    products = (lambda: linear(left, right), lambda: left.numpy() @ right.numpy().T)
    return [2 * left.numel() * len(right) / least_seconds([one], 30)[0] for one in products]


def copies(originals, folder, count):
    """Bytes after a JPEG's end make it new content, with the same decoding to do."""
    folder.mkdir()
    for number, path in enumerate(islice(cycle(sorted(originals.rglob("*.jpeg"))), count)):
        (folder / f"{number:06d}.jpeg").write_bytes(path.read_bytes() + b"%d" % number)
    return folder


def measure(data, scratch, scale):
    count, workers = round(IMAGES * scale), default_workers()
    # One of its dependencies imports what later releases of setuptools lack.
    clip_retrieval = peer("clip-retrieval", "2.45.0", "setuptools<70") / "clip-retrieval"

    def time_all(folder):
        store, saved = lexiscope.open(f"{folder}-store", quiet=True), f"{folder}.npy"
        ours = command(store, "add", "x", folder)[0]
        ours += command(store, "embed", "--model", SMALL_MODEL)[0]
        loop = (
            sys.executable,
            BASELINES / "open_clip_loop.py",
            SMALL_MODEL,
            folder,
            saved,
            workers,
        )
        options = {"clip_model": f"open_clip:{SMALL_MODEL}", "num_prepro_workers": workers}
        options |= {"batch_size": 32, "enable_text": False, "use_jit": False}
        flags = (f"--{name}={value}" for name, value in options.items())
        theirs = process(clip_retrieval, "inference", folder, f"{folder}-out", *flags)[0]
        return store, ours, process(*loop)[0], theirs

    time_all(copies(data / "chest-xray", scratch / "warm-up", 4))  # downloads, and fills caches
    best_rate, numpy_rate = matrix_rates()
    for name in ("chest-xray", "chest-xray-fullsize"):
        folder = copies(data / name, scratch / name, count)
        store, ours, loop, theirs = time_all(folder)
        vectors = store.sql("FROM image_vectors ORDER BY image_id")["vector"].to_pylist()
        cosine = (np.array(vectors) * np.load(f"{folder}.npy")).sum(axis=1).min()
        (stages,) = store.sql("FROM runs WHERE job = 'embed'")["stage_seconds"].to_pylist()
        steady = count / dict(stages)["images"]
        yield verdict(
            f"{count:,} images of {name}: {count / ours:.1f}/s; "
            f"the plain loop {count / loop:.1f}/s, clip-retrieval {count / theirs:.1f}/s",
            min(loop, theirs) / ours,
            at_least=1.2,
        )
        yield verdict("  least cosine with the plain loop", cosine, at_least=0.9999)
        yield (
            f"  once loaded, {steady:.1f}/s: {steady * FLOPS / best_rate:.0%} of oneDNN's "
            f"{best_rate / 1e9:.0f} GFLOP/s, {steady * FLOPS / numpy_rate:.0%} of numpy's "
            f"{numpy_rate / 1e9:.0f}"
        )
