"""Bringing one model up to date: decode in parallel, encode in batches, commit as it goes."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from itertools import chain, compress, islice

import numpy as np
import pyarrow as pa

from lexiscope.jobs.decoding.framing import Framing, Pixels
from lexiscope.jobs.decoding.inputs import ImageFault
from lexiscope.jobs.decoding.pool import decode_all
from lexiscope.jobs.embedding.commits import ImageCommitter
from lexiscope.jobs.embedding.failures import FailureLedger
from lexiscope.jobs.embedding.plan import ImageTask, Plan, check_disk
from lexiscope.jobs.encoding.encoder import Embedded, Encoder
from lexiscope.jobs.encoding.provider import ModelProvider
from lexiscope.jobs.runs import Run
from lexiscope.store.models import bind_model, check_identity, stored_models
from lexiscope.store.reporting import Reporter
from lexiscope.store.tiles import MOST_TILE_TEXTS, extend_similarities
from lexiscope.store.vectors import TEXT_AXIS, append_vectors, is_unit
from lexiscope.store.writer import Writer

_TEXTS_PER_STEP = 512
_NOT_FINITE = ImageFault("the model gave a vector that is zero or not finite", passing=True)


class Pipeline:
    def __init__(
        self, writer: Writer, model: str, provider: ModelProvider, run: Run, reporter: Reporter
    ) -> None:
        self._writer = writer
        self._model = model
        self._provider = provider
        self._run = run
        self._reporter = reporter
        self._stored = stored_models(writer.snapshot).get(model)

    @cached_property
    def _encoder(self) -> Encoder:
        """Loaded only when there is really something for it to read."""
        with self._run.stage("load model"):
            encoder = self._provider.load(self._model)
        if self._stored:
            check_identity(self._stored, encoder.identity)
        return encoder

    def carry_out(self, plan: Plan, ledger: FailureLedger, workers: int) -> None:
        identity = self._stored or self._encoder.identity
        with self._writer.transaction("embed") as transaction:
            counts = (plan.image_count, len(plan.texts))
            check_disk(transaction, self._model, *counts, identity.dimensions)
            bind_model(transaction, identity)
        # Texts go first, so that each commit of images makes one tile with all of them.
        self._embed_texts(plan.texts)
        with ImageCommitter(self._writer, self._model, ledger, self._run) as committer:
            self._embed_images(
                plan, Framing.for_model(identity.preprocessing), workers, ledger, committer
            )

    def _embed_texts(self, texts: pa.Table) -> None:
        for start in range(0, len(texts), MOST_TILE_TEXTS):
            chunk = texts.slice(start, MOST_TILE_TEXTS)
            phrases = chunk["descriptor"].to_pylist()
            encoder, parts, truncated = self._encoder, [], []
            with (
                self._run.stage("encode texts"),
                self._reporter.progress("Embedding descriptors", len(phrases)) as advance,
            ):
                for first in range(0, len(phrases), _TEXTS_PER_STEP):
                    embedded, cut = encoder.embed_texts(phrases[first : first + _TEXTS_PER_STEP])
                    parts.append(embedded.vectors)
                    truncated += cut
                    advance(len(cut))
            with self._run.stage("write"), self._writer.transaction("embed") as transaction:
                append_vectors(
                    transaction,
                    TEXT_AXIS,
                    self._model,
                    chunk["text_key"].to_pylist(),
                    np.concatenate(parts),
                    computed_on=[embedded.computed_on] * len(phrases),
                    truncated=truncated,
                )
                pairs = extend_similarities(transaction, self._model, self._reporter)
            self._run.counts.update(
                descriptors=len(phrases), truncated=sum(truncated), similarities=pairs
            )

    def _embed_images(
        self,
        plan: Plan,
        framing: Framing,
        workers: int,
        ledger: FailureLedger,
        committer: ImageCommitter,
    ) -> None:
        def fail(task: ImageTask, fault: ImageFault) -> None:
            for row in task.rows:
                ledger.record(row, fault)

        def decoded() -> Iterator[tuple[ImageTask, Pixels]]:
            asked = time.perf_counter()
            for task, outcome in outcomes:
                self._run.stage_seconds["wait for decoding"] += time.perf_counter() - asked
                if isinstance(outcome, ImageFault):
                    fail(task, outcome)
                else:
                    yield task, outcome
                asked = time.perf_counter()

        def keep(tasks: list[ImageTask], embedded: Embedded) -> None:
            sound = is_unit(embedded.vectors)
            for task in compress(tasks, ~sound):
                fail(task, _NOT_FINITE)
            tasks = list(compress(tasks, sound))
            for row in chain.from_iterable(task.rows for task in tasks):
                ledger.clear(row)
            keys = [task.image_key for task in tasks]
            committer.add(keys, Embedded(embedded.vectors[sound], embedded.computed_on))

        with closing(decode_all(plan.image_tasks(), framing, workers)) as outcomes:
            images = decoded()
            first = list(islice(images, 1))
            if not first:
                return
            batches = self._encoder.embed_images(chain(first, images), plan.image_count)
            with (
                self._run.stage("images"),
                self._reporter.progress("Embedding images", plan.image_count) as advance,
            ):
                for tasks, embedded in batches:
                    keep(tasks, embedded)
                    advance(len(tasks))
