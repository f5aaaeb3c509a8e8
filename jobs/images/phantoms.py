"""Synthetic ultrasound-like phantoms for the demo. They are drawings, and show no patient."""

import csv
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

CLASSES = ("jagged", "smooth")
_HEIGHT, _WIDTH = 256, 320


def draw_phantoms(folder: Path, per_class: int) -> Path:
    """Write images, masks and a manifest, the same each time. Return the manifest's path."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(0)
    rows = [("path", "mask", "label", "split")]
    for number in range(per_class):
        for label in CLASSES:
            inside = _lesion(generator, jagged=label == "jagged")
            stem = f"images/synthetic-{label}-{number:02d}"
            _scan(generator, inside).save(folder / f"{stem}.png")
            Image.fromarray(inside).save(folder / f"{stem}_mask.png")
            split = "test" if number % 3 == 2 else "train"
            rows.append((f"{stem}.png", f"{stem}_mask.png", label, split))
    manifest = folder / "manifest.csv"
    with manifest.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return manifest


def _lesion(generator: np.random.Generator, *, jagged: bool) -> NDArray[np.bool_]:
    """An oval whose radius ripples with the angle. Only the ripple differs between classes."""
    down, across = np.mgrid[:_HEIGHT, :_WIDTH].astype(float)
    down -= _HEIGHT * generator.uniform(0.45, 0.6)
    across = (across - _WIDTH * generator.uniform(0.4, 0.6)) / generator.uniform(1.0, 1.3)
    angle = np.arctan2(down, across)
    lobes = generator.integers(5, 17, 4) if jagged else generator.integers(2, 5, 4)
    depth = generator.uniform(0.03, 0.11) if jagged else generator.uniform(0.0, 0.03)
    ripple = sum(np.sin(count * angle + generator.uniform(0, 2 * np.pi)) for count in lobes)
    radius = generator.uniform(35, 60) * (1 + depth * ripple)
    return np.asarray(np.hypot(down, across) < radius)


def _scan(generator: np.random.Generator, inside: NDArray[np.bool_]) -> Image.Image:
    """A dark lesion in layered tissue that dims with depth, under speckle drawn out sideways."""
    depth = np.linspace(0, 1, _HEIGHT)[:, None]
    layers = 1 + 0.15 * np.sin(depth * generator.uniform(15, 30) + generator.uniform(0, 6))
    tissue = generator.uniform(110, 150) * layers * (1 - 0.4 * depth)
    soft = Image.fromarray(inside).convert("L").filter(ImageFilter.GaussianBlur(1.5))
    echo = tissue * (1 - generator.uniform(0.55, 0.85) * np.asarray(soft) / 255)
    grains = generator.rayleigh(0.8, (_HEIGHT // 2, _WIDTH // 4)).astype(np.float32)
    speckle = Image.fromarray(grains).resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC)
    values = echo * (0.5 + 0.5 * np.asarray(speckle))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))
