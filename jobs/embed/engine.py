"""From files to vectors: the stage that is the same on one machine and in each of Ray's actors."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from itertools import chain, compress, islice
from typing import NamedTuple

import pyarrow as pa

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing, Pixels
from lexiscope.jobs.images.pool import Decoders
from lexiscope.jobs.images.tasks import tasks_of
from lexiscope.jobs.images.worker import Request
from lexiscope.jobs.models.encoder import Encoder
from lexiscope.store.layers import Halves, is_sound
from lexiscope.store.models import LayerParts, ModelIdentity
from lexiscope.store.vectors import Vectors

_NOT_FINITE = ImageFault("the model gave a vector that is zero or not finite", transient=True)


class Done(NamedTuple):
    keys: list[int]
    vectors: Vectors
    layers: Halves
    computed_on: str
    keypoints: list[bytes]


class Failed(NamedTuple):
    key: int
    fault: ImageFault


Outcomes = Generator[Done | Failed, None, None]


def decoders_for(identity: ModelIdentity, workers: int) -> Decoders:
    return Decoders(
        Request("pixels and keypoints", Framing.for_model(identity.preprocessing)), workers
    )


def embed_here(
    tasks: pa.Table,
    decoders: Decoders,
    parts: LayerParts,
    encoder: Callable[[], Encoder],
    stage_seconds: defaultdict[str, float],
) -> Outcomes:
    """`encoder` is called only after the first image has been decoded, as it loads the model."""
    failed: list[Failed] = []
    keypoints: dict[int, bytes] = {}

    def decoded() -> Iterator[tuple[int, Pixels]]:
        asked = time.perf_counter()
        for task, outcome in decoders.decode_all(tasks_of(tasks)):
            stage_seconds["wait for decoding"] += time.perf_counter() - asked
            if isinstance(outcome, ImageFault):
                failed.append(Failed(task.image_key, outcome))
            else:
                keypoints[task.image_key] = outcome.keypoints
                yield task.image_key, outcome.pixels
            asked = time.perf_counter()

    images = decoded()
    first = list(islice(images, 1))
    batches = encoder().embed_images(chain(first, images), len(tasks), parts) if first else ()
    for keys, embedded in batches:
        is_valid = is_sound(embedded.vectors, embedded.layers)
        failed += (Failed(key, _NOT_FINITE) for key in compress(keys, ~is_valid))
        yield from failed
        failed.clear()
        kept = list(compress(keys, is_valid))
        vectors, layers = embedded.vectors[is_valid], embedded.layers[is_valid]
        yield Done(kept, vectors, layers, embedded.computed_on, list(map(keypoints.pop, kept)))
    yield from failed
