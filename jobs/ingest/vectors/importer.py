"""Checking imported vectors against their model, and storing them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.pool import decode_all
from lexiscope.jobs.images.tasks import iterate, tasks_of
from lexiscope.jobs.images.worker import Request
from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.jobs.ingest.vectors.files import VectorFile
from lexiscope.jobs.io import paths
from lexiscope.jobs.models.encoder import Encoder
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.descriptor_sets import distinct_pairs
from lexiscope.store.models import (
    EXTERNAL_PREFIX,
    USUAL_PREPROCESSING,
    ModelIdentity,
    bind_model,
    check_identity,
    stored_models,
)
from lexiscope.store.runs import Run
from lexiscope.store.tables import NO_FILE, TEXT_KEYS
from lexiscope.store.tiles import MAX_TILE_IMAGES, check_disk
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.removals import Removals
from lexiscope.store.vectors import (
    IMAGE_AXIS,
    IMPORTED,
    TEXT_AXIS,
    Axis,
    Vectors,
    append_vectors,
    assign_keys,
    vectors_of,
)

# Half precision stays above this, and two chest X-rays of different patients stay below.
MIN_COSINE = 0.998
_NO_KEY = -1


class Importer:
    def __init__(
        self,
        transaction: Transaction,
        provider: ModelProvider,
        model: str,
        sample_size: int,
        reporter: Reporter,
    ) -> None:
        self._transaction = transaction
        self._sample_size = sample_size
        self._reporter = reporter
        self._provider = provider
        stored = stored_models(transaction.snapshot)
        self._can_run = not model.startswith(EXTERNAL_PREFIX)
        with _suggesting_external():
            self.model = self._provider.full_name(model, stored) if self._can_run else model
        Removals(transaction.snapshot).refuse("model", self.model)
        self._stored = stored.get(self.model)
        self.run = Run("import-vectors", self.model)
        self.cosines: list[float] = []

    @cached_property
    def _encoder(self) -> Encoder:
        with _suggesting_external():
            encoder = self._provider.load(
                self.model, self._stored.revision if self._stored else None
            )
        if self._stored:
            check_identity(self._stored, encoder.identity)
        return encoder

    def register_model(self, vectors: VectorFile) -> None:
        if self._stored is None and not self._can_run:
            length = vectors.dimensions
            identity = ModelIdentity(self.model, "external", "unknown", USUAL_PREPROCESSING, length)
        else:
            identity = self._stored or self._encoder.identity
        bind_model(self._transaction, identity)
        self._dimensions = identity.dimensions

    def add_images(self, vectors: VectorFile, images: pa.Table) -> None:
        keys = images["image_key"].fill_null(_NO_KEY).to_numpy()
        self.run.counts["without_image"] = int((keys == _NO_KEY).sum())
        new = self._new_positions(IMAGE_AXIS, keys)
        self._check_fit(vectors, images=len(new))
        positions = _choose_images(images, new, self._sample_size) if self._can_run else []
        sample = self._embed_sample(images, positions) if positions else {}
        if len(new) and not sample:
            why = "no image file can be read" if self._can_run else "the model cannot be run here"
            self._reporter.note(f"The image vectors are not checked against {self.model}: {why}")
        self._store(IMAGE_AXIS, vectors, keys, new, images["image_id"], sample)
        self.run.counts["images"] = len(new)

    def add_texts(self, vectors: VectorFile) -> None:
        sheet = vectors.sheet()
        names = list(map(column_key, sheet.header))
        if "descriptor" not in names:
            raise LexiscopeError(f"{vectors.source} has no column 'descriptor'")
        written = sheet.columns[names.index("descriptor")]
        texts = [distinct_pairs(vectors.source, [(None, text)])[0][1] for text in written]
        by_text = assign_keys(self._transaction, TEXT_KEYS, texts)
        keys = np.array([by_text[text] for text in texts], np.int32)
        new, sample = self._new_positions(TEXT_AXIS, keys), {}
        self._check_fit(vectors, texts=len(new))
        if self._can_run and len(new):
            positions = new[_spread(len(new), self._sample_size)].tolist()
            embedded, _ = self._encoder.embed_texts([texts[at] for at in positions])
            sample = dict(zip(positions, embedded.vectors, strict=True))
        self._store(TEXT_AXIS, vectors, keys, new, pa.chunked_array([texts]), sample)
        self.run.counts["descriptors"] = len(new)

    def _embed_sample(self, images: pa.Table, positions: list[int]) -> dict[int, Vectors]:
        """The model's vectors, by position. A file that cannot be decoded has none."""
        tasks = list(tasks_of(images.take(positions)))
        framing = Framing.for_model(self._encoder.identity.preprocessing)
        sample: dict[int, Vectors] = {}
        with (
            self._reporter.progress("Checking against the model", len(tasks)) as advance,
            closing(decode_all(tasks, Request("pixels", framing))) as outcomes,
        ):
            decoded = (
                (position, outcome.pixels)
                for position, (_, outcome) in zip(positions, outcomes, strict=True)
                if not isinstance(outcome, ImageFault)
            )
            for some, embedded in self._encoder.embed_images(decoded, len(tasks)):
                sample.update(zip(some, embedded.vectors, strict=True))
                advance(len(some))
        return sample

    def _check_fit(self, vectors: VectorFile, images: int = 0, texts: int = 0) -> None:
        """The new vectors must fit on the disk, and have the model's length."""
        check_disk(self._transaction, self.model, images, texts, self._dimensions)
        if vectors.dimensions != self._dimensions:
            raise LexiscopeError(
                f"{vectors.source} has vectors of {vectors.dimensions} numbers, but {self.model} "
                f"gives {self._dimensions}; check --model"
            )

    def _new_positions(self, axis: Axis, keys: NDArray[np.int32]) -> NDArray[np.intp]:
        """The first row of each key that the model lacks."""
        distinct, firsts = np.unique(keys, return_index=True)
        stored = axis.embedded_keys(self._transaction.snapshot, self.model)
        return np.sort(firsts[(distinct != _NO_KEY) & ~np.isin(distinct, stored)])

    def _store(
        self,
        axis: Axis,
        vectors: VectorFile,
        keys: NDArray[np.int32],
        new: NDArray[np.intp],
        names: pa.ChunkedArray,
        sample: dict[int, Vectors],
    ) -> None:
        """A row whose content already has a vector, even from this file, must agree with it."""
        is_new = np.zeros(len(keys), bool)
        is_new[new] = True
        with self._reporter.progress(f"Importing {axis.name} vectors", len(keys)) as advance:
            for positions, block in _numbered(vectors.blocks(), len(keys)):
                if tried := [at for at in sample if positions[0] <= at <= positions[-1]]:
                    expected = np.stack([sample[at] for at in tried])
                    offered, against = block[tried - positions[0]], f"what {self.model} gives"
                    self.cosines += _check_agreement(offered, expected, names.take(tried), against)
                    self.run.counts["checked"] += len(tried)
                fresh = is_new[positions]
                if count := int(fresh.sum()):
                    columns: dict[str, list[Any]] = {"computed_on": [IMPORTED] * count}
                    if axis is TEXT_AXIS:
                        columns["truncated"] = [None] * count
                    new_keys = keys[positions[fresh]].tolist()
                    append_vectors(
                        self._transaction,
                        axis,
                        self.model,
                        new_keys,
                        block if fresh.all() else block[fresh],
                        **columns,
                    )
                if (again := ~fresh & (keys[positions] != _NO_KEY)).any():
                    stored = vectors_of(
                        self._transaction.snapshot, axis, self.model, keys[positions[again]]
                    )
                    against = "the one stored for the same content"
                    _check_agreement(block[again], stored, names.take(positions[again]), against)
                    self.run.counts["already_stored"] += int(again.sum())
                advance(len(positions))


@contextmanager
def _suggesting_external() -> Iterator[None]:
    try:
        yield
    except LexiscopeError as error:
        raise LexiscopeError(
            f"{error}; if the model cannot be run here, import its vectors without the check, "
            f"with --model {EXTERNAL_PREFIX}NAME"
        ) from error


def _numbered(blocks: Iterator[Vectors], count: int) -> Iterator[tuple[NDArray[np.intp], Vectors]]:
    """The `count` rows by tiles, with their positions. Each tile overwrites the last."""
    rest = next(blocks)
    tile = np.empty((min(count, MAX_TILE_IMAGES), rest.shape[1]), np.float32)
    for start in range(0, count, len(tile)):
        size, done = min(len(tile), count - start), 0
        while done < size:
            part, rest = np.split(rest if len(rest) else next(blocks), [size - done])
            tile[done : done + len(part)] = part
            done += len(part)
        yield np.arange(start, start + size), tile[:size]


def _spread(count: int, size: int) -> NDArray[np.intp]:
    """Evenly spaced positions. They include the last, where a shift by one row shows."""
    return np.unique(np.linspace(0, count - 1, min(count, size)).round().astype(np.intp))


def _choose_images(images: pa.Table, new: NDArray[np.intp], size: int) -> list[int]:
    """Some of each kind of file among the rows in `new`: programs differ on the rarer kinds."""
    kinds: dict[object, list[int]] = {}
    rows = iterate(images.take(new), ["fingerprint", "path", "masks", "frame", "pad"])
    for position, (fingerprint, path, masks, frame, pad) in zip(new.tolist(), rows, strict=True):
        if fingerprint != NO_FILE:
            ending = paths.ending(path)
            kind = (ending if ending[1:].isalpha() else "", bool(masks), bool(frame), pad)
            kinds.setdefault(kind, []).append(position)
    total = sum(map(len, kinds.values()))
    return sorted(
        positions[at]
        for positions in kinds.values()
        for at in _spread(len(positions), -(-size * len(positions) // total))
    )


def _check_agreement(
    offered: Vectors, expected: Vectors, names: pa.ChunkedArray, against: str
) -> list[float]:
    cosines = np.einsum("ij,ij->i", offered, expected)
    for at in np.flatnonzero(~(cosines >= MIN_COSINE)):
        raise LexiscopeError(
            f"the vector of {names[at].as_py()!r} has a cosine of {cosines[at]:.4f} with "
            f"{against}, but at least {MIN_COSINE} is needed; it may come from another model, "
            "other preprocessing or another row; nothing was changed"
        )
    return list(cosines.tolist())
