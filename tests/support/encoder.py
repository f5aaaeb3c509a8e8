"""A tiny deterministic encoder that records its calls."""

import zlib
from itertools import islice

import numpy as np

from lexiscope.jobs.models.encoder import Embedded, EmbeddedImages
from lexiscope.store.models import LayerPart, ModelIdentity, Preprocessing
from lexiscope.store.tiles import multiply_on_cpu

SIDE = 8
DIMENSIONS = 12
CONTEXT_WORDS = 10
IMAGE_ONLY = "tiny/image-only"
PARTS = (LayerPart(1, "mean", 6), LayerPart(2, "mean", 6), LayerPart(2, "class", 6))


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def text_vector(model, text):
    return unit(
        np.random.default_rng(zlib.crc32(f"{model} {text}".encode())).normal(size=DIMENSIONS)
    )


def image_vector(model, pixels):
    projection = np.random.default_rng(zlib.crc32(model.encode())).normal(
        size=(DIMENSIONS, 3 * SIDE * SIDE)
    )
    return unit(projection @ (np.broadcast_to(pixels, (3, SIDE, SIDE)).ravel() - 127.5))


def layer_features(model, pixels, parts=PARTS):
    """Like real ones, they are far from zero, and their spreads differ."""
    values, features = np.broadcast_to(pixels, (3, SIDE, SIDE)).ravel() / 127.5 - 1, []
    for part in parts:
        random = np.random.default_rng(zlib.crc32(f"{model} {part.name}".encode()))
        projected = random.normal(size=(part.width, len(values))) @ values / SIDE
        features += list(projected * random.uniform(0.1, 1, part.width) + random.normal())
    return np.array(features, np.float16)


class TinyModels:
    """Stands in for `ModelProvider`, and for the encoders that it loads."""

    multiply = staticmethod(multiply_on_cpu)

    def __init__(self):
        self.weights_hash = "original"
        self.recipe_parts = PARTS  # with (), a model keeps no layer features
        self.spoil = lambda vectors: vectors
        self.forget()

    def forget(self):
        self.loads, self.texts, self.images = [], [], []

    def __call__(self, options, reporter):
        return self

    def default_name(self):
        return "tiny/a"

    def full_name(self, name, stored):
        return name

    def dimensions(self, name):
        return DIMENSIONS

    def check_local_weights(self, stored):
        pass

    def load(self, name, revision=None):
        self.loads.append(name)
        preprocessing = Preprocessing(SIDE, SIDE, "shortest", "bicubic", 0, [0.5] * 3, [0.5] * 3)
        self.identity = ModelIdentity(
            name,
            "tiny",
            self.weights_hash,
            preprocessing,
            DIMENSIONS,
            image_only=name == IMAGE_ONLY,
        )
        return self

    def embed_texts(self, texts):
        self.texts += texts
        vectors = np.stack([text_vector(self.identity.model, text) for text in texts])
        return Embedded(vectors, "tiny"), [len(text.split()) > CONTEXT_WORDS for text in texts]

    def embed_images(self, images, count, parts=()):
        images = iter(images)
        while batch := list(islice(images, 4)):
            self.images += [pixels for _, pixels in batch]
            vectors = np.stack([image_vector(self.identity.model, pixels) for _, pixels in batch])
            layers = np.stack([layer_features(self.identity.model, p, parts) for _, p in batch])
            yield [tag for tag, _ in batch], EmbeddedImages(self.spoil(vectors), "tiny", layers)
