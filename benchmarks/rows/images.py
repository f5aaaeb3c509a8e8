"""X-rays from files to a committed store, as whole processes, beside two peers."""

import sys
from itertools import cycle, islice
from math import prod

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import lexiscope
from lexiscope.jobs.images.pool import default_workers
from lexiscope.jobs.models.clip.loading import load_model
from lexiscope.jobs.models.devices import CPU
from lexiscope.jobs.models.products import has_bf16, linear, with_bf16_products
from lexiscope.jobs.models.towers import VisionTower
from support import BASELINES, command, least_seconds, peer, process, verdict

IMAGES = 2000
# The operations of two CPU kernels that PyTorch's counter does not know, from their inputs' shapes.
UNCOUNTED = {
    torch.ops.mkldnn._linear_pointwise: lambda inputs, weight, *_, **__: (
        2 * prod(inputs) * weight[0]
    ),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda query, key, *_, **__: (
        4 * prod(query) * key[-2]
    ),
}


def processor():
    names = ("avx2", "avx512_f", "avx512_bf16", "amx_bf16")
    has = torch.cpu.get_capabilities()
    return (
        f"{has['cpu_name']}, with {', '.join(filter(has.get, names)) or 'no AVX2'}; "
        f"PyTorch {torch.__version__} uses {torch.backends.cpu.get_cpu_capability()}"
    )


def product_limit(model):
    """Images a second if the tower's arithmetic went at the rate of one large product."""
    loaded = load_model(model)
    steps, tower = loaded.identity.preprocessing, VisionTower(loaded, CPU, torch.float32)
    with FlopCounterMode(display=False, custom_mapping=UNCOUNTED) as counter:
        tower(torch.zeros(1, 3, steps.height, steps.width))
    left, layer = torch.randn(1600, 768), torch.nn.Linear(768, 3072).requires_grad_(False)
    right = with_bf16_products(layer, [layer] if has_bf16() else []).weight
    rate = 2 * left.numel() * len(right) / least_seconds([lambda: linear(left, right)], 30)[0]
    return rate / counter.get_total_flops(), rate


def copies(originals, folder, count):
    """Bytes after a JPEG's end make it new content, with the same decoding to do."""
    folder.mkdir()
    for number, path in enumerate(islice(cycle(sorted(originals.rglob("*.jpeg"))), count)):
        (folder / f"{number:06d}.jpeg").write_bytes(path.read_bytes() + b"%d" % number)
    return folder


def measure(data, scratch, scale, model):
    count, workers = round(IMAGES * scale), default_workers()
    # One of its dependencies imports what later releases of setuptools lack.
    clip_retrieval = peer("clip-retrieval", "2.45.0", "setuptools<70") / "clip-retrieval"

    def time_all(folder):
        store, saved = lexiscope.open(f"{folder}-store", quiet=True), f"{folder}.npy"
        ours = command(store, "add", "x", folder)[0]
        ours += command(store, "embed", "--model", model, "--device", "cpu")[0]
        loop = (sys.executable, BASELINES / "open_clip_loop.py", model, folder, saved, workers)
        options = {"clip_model": f"open_clip:{model}", "num_prepro_workers": workers}
        options |= {"batch_size": 32, "enable_text": False, "use_jit": False}
        flags = (f"--{name}={value}" for name, value in options.items())
        theirs = process(clip_retrieval, "inference", folder, f"{folder}-out", *flags)[0]
        return store, ours, process(*loop)[0], theirs

    time_all(copies(data / "chest-xray", scratch / "warm-up", 4))  # downloads, and fills caches
    yield f"{model} on {processor()}"
    limit, rate = product_limit(model)
    for name in ("chest-xray", "chest-xray-fullsize"):
        folder = copies(data / name, scratch / name, count)
        store, ours, loop, theirs = time_all(folder)
        stored = store.sql("FROM image_vectors ORDER BY image_id").to_pydict()
        cosine = (np.array(stored["vector"]) * np.load(f"{folder}.npy")).sum(axis=1).min()
        (stages,) = store.sql("FROM runs WHERE job = 'embed'")["stage_seconds"].to_pylist()
        steady = count / dict(stages)["images"]
        yield verdict(
            f"{count:,} images of {name}, on {stored['computed_on'][0]}: {count / ours:.1f}/s; "
            f"the plain loop {count / loop:.1f}/s, clip-retrieval {count / theirs:.1f}/s",
            min(loop, theirs) / ours,
            at_least=4 if has_bf16() else 1.25,
        )
        yield verdict("  least cosine with the plain loop", cosine, at_least=0.9999)
        yield (
            f"  once loaded, {steady:.1f}/s: {steady / limit:.0%} of the {limit:.1f}/s that "
            f"products allow at {rate / 1e9:.0f} GFLOP/s"
        )
        yield f"  {ours:.1f} s, with " + ", ".join(f"{step} {took:.1f}" for step, took in stages)
