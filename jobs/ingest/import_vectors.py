"""One import, which commits whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import chain
from typing import Annotated

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lexiscope.jobs.images.copies.job import find_copies
from lexiscope.jobs.images.pool import default_workers
from lexiscope.jobs.ingest.options import Prune, RowOptions, SourceOptions
from lexiscope.jobs.ingest.sources import locate_source
from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.jobs.ingest.vectors.checks import (
    check_agreement,
    choose_images,
    embed_sample,
    spread,
)
from lexiscope.jobs.ingest.vectors.files import VectorFile
from lexiscope.jobs.ingest.vectors.matching import images_of_rows
from lexiscope.jobs.models.encoder import Encoder, EncoderOptions
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.names import check_name
from lexiscope.store.common.options import Dataset, Option, PathLike
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.descriptor_sets import distinct_pairs
from lexiscope.store.folder import StoreFolder
from lexiscope.store.index import maintain_index
from lexiscope.store.models import (
    EXTERNAL_PREFIX,
    USUAL_PREPROCESSING,
    ModelIdentity,
    bind_model,
    check_identity,
    stored_models,
)
from lexiscope.store.runs import Run
from lexiscope.store.tables import TEXT_KEYS
from lexiscope.store.tiles import MAX_TILE_IMAGES, check_disk, extend_similarities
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
from lexiscope.store.writer import writing

_COUNTS = ("images", "descriptors", "similarities", "already_stored", "without_image", "checked")
_NO_KEY = -1


@dataclass(frozen=True)
class ImportVectorsOptions(RowOptions):
    dataset: Dataset
    source: Annotated[
        PathLike,
        Option("A Parquet file, or the output folder of clip-retrieval.", is_argument=True),
    ]
    _: KW_ONLY
    model: Annotated[
        str, Option("The model that made the vectors, as for embed; or external:NAME.", "NAME")
    ]
    vector_column: Annotated[
        str | None, Option("The column that holds the vectors, if that is not clear.", "NAME")
    ] = None
    texts: Annotated[
        PathLike | None, Option("A Parquet file of descriptors and their vectors.", "FILE")
    ] = None
    check: Annotated[int, Option("How many vectors to compare with the model.", minimum=1)] = 32
    prune: Prune = False


def import_vectors(
    folder: StoreFolder, options: ImportVectorsOptions, reporter: Reporter
) -> pa.Table:
    """Store image vectors that were made elsewhere, after comparing some of them with the model.

    The options for labels, splits and groups apply where the source starts a new dataset.

    Returns
    -------
    dataset, model, images, descriptors, similarities
        One row, with the numbers that were added.
    already_stored, without_image
        The rows of the source that added nothing.
    checked, least_cosine
        How many vectors were compared with the model, and the worst agreement.

    Examples
    --------
    >>> _ = store.export("vectors", datasets="chest")
    >>> added = store.import_vectors("copy", "vectors/image_vectors.parquet", model="external:copy")
    >>> added["without_image"].to_pylist()
    [0]
    """
    dataset = options.dataset
    check_name("dataset", dataset)
    check_name("model", options.model)
    vectors = VectorFile(locate_source(os.fspath(options.source)), options.vector_column)
    texts = None if options.texts is None else VectorFile(locate_source(os.fspath(options.texts)))
    with writing(folder, reporter) as writer:
        with writer.transaction("import-vectors") as transaction:
            images = images_of_rows(
                transaction,
                dataset,
                vectors,
                SourceOptions.taken_from(options),
                prune=options.prune,
                reporter=reporter,
            )
            job = _Import(transaction, options, reporter)
            job.bind(vectors)
            if texts:
                job.add_texts(texts)
            job.add_images(vectors, images)
            job.run.counts["similarities"] = extend_similarities(transaction, job.model, reporter)
            job.run.record(transaction)
        find_copies(writer, default_workers(), job.run, reporter)
        maintain_index(writer, job.model, job.run, reporter, rebuild=False)
    counts = {name: job.run.counts[name] for name in _COUNTS}
    least = pa.array([min(job.cosines, default=None)], pa.float64())
    row = pa.Table.from_pylist([{"dataset": dataset, "model": job.model, **counts}])
    return row.append_column("least_cosine", least)


class _Import:
    def __init__(
        self, transaction: Transaction, options: ImportVectorsOptions, reporter: Reporter
    ) -> None:
        self._transaction = transaction
        self._sample_size = options.check
        self._reporter = reporter
        self._provider = ModelProvider(EncoderOptions(), reporter)
        stored = stored_models(transaction.snapshot)
        self._can_run = not options.model.startswith(EXTERNAL_PREFIX)
        with _suggesting_external():
            self.model = (
                self._provider.full_name(options.model, stored) if self._can_run else options.model
            )
        Removals(transaction.snapshot).refuse("model", self.model)
        self._stored = stored.get(self.model)
        self.run = Run("import-vectors", self.model)
        self.cosines: list[float] = []

    @cached_property
    def _encoder(self) -> Encoder:
        with _suggesting_external():
            encoder = self._provider.load(self.model)
        if self._stored:
            check_identity(self._stored, encoder.identity)
        return encoder

    def bind(self, vectors: VectorFile) -> None:
        if self._stored is None and not self._can_run:
            length = next(vectors.blocks()).shape[1]
            identity = ModelIdentity(self.model, "external", "unknown", USUAL_PREPROCESSING, length)
        else:
            identity = self._stored or self._encoder.identity
        bind_model(self._transaction, identity)
        self._dimensions = identity.dimensions

    def add_images(self, vectors: VectorFile, images: pa.Table) -> None:
        keys = images["image_key"].fill_null(_NO_KEY).to_numpy()
        self.run.counts["without_image"] = int((keys == _NO_KEY).sum())
        new = self._new_places(IMAGE_AXIS, keys)
        check_disk(self._transaction, self.model, len(new), 0, self._dimensions)
        self._check_length(vectors)
        places = choose_images(images, new, self._sample_size) if self._can_run else []
        sample = embed_sample(self._encoder, images, places, self._reporter) if places else {}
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
        written = (cells[names.index("descriptor")] for _, cells in sheet.rows)
        texts = [distinct_pairs(vectors.source, [(None, text)])[0][1] for text in written]
        by_text = assign_keys(self._transaction, TEXT_KEYS, texts)
        keys = np.array([by_text[text] for text in texts], np.int32)
        new, sample = self._new_places(TEXT_AXIS, keys), {}
        check_disk(self._transaction, self.model, 0, len(new), self._dimensions)
        self._check_length(vectors)
        if self._can_run and len(new):
            places = new[spread(len(new), self._sample_size)].tolist()
            embedded, _ = self._encoder.embed_texts([texts[place] for place in places])
            sample = dict(zip(places, embedded.vectors, strict=True))
        self._store(TEXT_AXIS, vectors, keys, new, pa.chunked_array([texts]), sample)
        self.run.counts["descriptors"] = len(new)

    def _check_length(self, vectors: VectorFile) -> None:
        if (length := next(vectors.blocks()).shape[1]) != self._dimensions:
            raise LexiscopeError(
                f"{vectors.source} has vectors of {length} numbers, and {self.model} gives "
                f"{self._dimensions}"
            )

    def _new_places(self, axis: Axis, keys: NDArray[np.int32]) -> NDArray[np.intp]:
        """The first row of each key that the model lacks."""
        distinct, firsts = np.unique(keys, return_index=True)
        held = axis.embedded_keys(self._transaction.snapshot, self.model)
        return np.sort(firsts[(distinct != _NO_KEY) & ~np.isin(distinct, held)])

    def _store(
        self,
        axis: Axis,
        vectors: VectorFile,
        keys: NDArray[np.int32],
        new: NDArray[np.intp],
        names: pa.ChunkedArray,
        sample: dict[int, Vectors],
    ) -> None:
        """Rows whose content has a vector already, from before or from this file, must agree."""
        is_new = np.zeros(len(keys), bool)
        is_new[new] = True
        with self._reporter.progress(f"Importing {axis.name} vectors", len(keys)) as advance:
            for places, block in _numbered(vectors.blocks()):
                if tried := [at for at in sample if places[0] <= at <= places[-1]]:
                    own = np.stack([sample[at] for at in tried])
                    against = f"what {self.model} gives"
                    self.cosines += check_agreement(
                        block[tried - places[0]], own, names.take(tried), against
                    )
                    self.run.counts["checked"] += len(tried)
                fresh = is_new[places]
                if count := int(fresh.sum()):
                    columns = {"computed_on": [IMPORTED] * count}
                    extra = {"truncated": [None] * count} if axis is TEXT_AXIS else {}
                    own_keys = keys[places[fresh]].tolist()
                    append_vectors(
                        self._transaction,
                        axis,
                        self.model,
                        own_keys,
                        block[fresh],
                        **columns,
                        **extra,
                    )
                if (again := ~fresh & (keys[places] != _NO_KEY)).any():
                    held = vectors_of(
                        self._transaction.snapshot, axis, self.model, keys[places[again]]
                    )
                    against = "the one stored for the same content"
                    check_agreement(block[again], held, names.take(places[again]), against)
                    self.run.counts["already_stored"] += int(again.sum())
                advance(len(places))


@contextmanager
def _suggesting_external() -> Iterator[None]:
    try:
        yield
    except LexiscopeError as error:
        raise LexiscopeError(
            f"{error}; vectors of a model that cannot be run here go in, unchecked, as --model "
            f"{EXTERNAL_PREFIX}NAME"
        ) from error


def _numbered(blocks: Iterator[Vectors]) -> Iterator[tuple[NDArray[np.intp], Vectors]]:
    """Joined into blocks of about a tile's side, each with its rows' places."""
    start, waiting = 0, []
    for block in chain(blocks, [None]):
        if block is not None:
            waiting.append(block)
        size = sum(map(len, waiting))
        if size and (block is None or size >= MAX_TILE_IMAGES):
            yield np.arange(start, start + size), np.concatenate(waiting)
            start, waiting = start + size, []
