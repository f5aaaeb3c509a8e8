"""Comparing a sample of imported vectors with what the declared model gives."""

from contextlib import closing

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.loader import INPUT_COLUMNS, ImageInput
from lexiscope.jobs.images.pool import DecodeTask, decode_all, default_workers
from lexiscope.jobs.ingest.catalogue.rows import iterate
from lexiscope.jobs.io import paths
from lexiscope.jobs.models.encoder import Encoder
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.tables import NO_FILE
from lexiscope.store.vectors import Vectors

# Half precision stays above this, and two chest X-rays of different patients stay below.
MIN_COSINE = 0.998


def spread(count: int, size: int) -> NDArray[np.intp]:
    """The ends are among them: a shift by one row shows at the last."""
    return np.unique(np.linspace(0, count - 1, min(count, size)).round().astype(np.intp))


def choose_images(images: pa.Table, new: NDArray[np.intp], size: int) -> list[int]:
    """Some of each kind of file among the rows in `new`: programs differ on the rarer kinds."""
    kinds: dict[object, list[int]] = {}
    rows = iterate(images.take(new), ["fingerprint", *INPUT_COLUMNS])
    for place, (fingerprint, path, masks, _, frame, pad) in zip(new.tolist(), rows, strict=True):
        if fingerprint != NO_FILE:
            ending = paths.ending(path)
            kind = (ending if ending[1:].isalpha() else "", bool(masks), bool(frame), pad)
            kinds.setdefault(kind, []).append(place)
    total = sum(map(len, kinds.values()))
    return sorted(
        places[at]
        for places in kinds.values()
        for at in spread(len(places), -(-size * len(places) // total))
    )


def embed_sample(
    encoder: Encoder, images: pa.Table, places: list[int], reporter: Reporter
) -> dict[int, Vectors]:
    """By place. A file that we cannot decode has none."""
    rows = iterate(images.take(places), ["input_hash", *INPUT_COLUMNS])
    tasks = [DecodeTask(ImageInput(*fields), input_hash) for input_hash, *fields in rows]
    framing = Framing.for_model(encoder.identity.preprocessing)
    sample: dict[int, Vectors] = {}
    with (
        reporter.progress("Checking against the model", len(tasks)) as advance,
        closing(decode_all(tasks, framing, default_workers())) as outcomes,
    ):
        decoded = (
            (place, pixels)
            for place, (_, pixels) in zip(places, outcomes, strict=True)
            if not isinstance(pixels, ImageFault)
        )
        for some, embedded in encoder.embed_images(decoded, len(tasks)):
            sample.update(zip(some, embedded.vectors, strict=True))
            advance(len(some))
    return sample


def check_agreement(
    offered: Vectors, expected: Vectors, names: pa.ChunkedArray, against: str
) -> list[float]:
    cosines = np.einsum("ij,ij->i", offered, expected)
    for at in np.flatnonzero(~(cosines >= MIN_COSINE)):
        raise LexiscopeError(
            f"the vector of {names[at].as_py()!r} has a cosine of {cosines[at]:.4f} with "
            f"{against}, and {MIN_COSINE} is needed; it is from another model, other "
            "preprocessing or another row; nothing was changed"
        )
    agreed: list[float] = cosines.tolist()
    return agreed
