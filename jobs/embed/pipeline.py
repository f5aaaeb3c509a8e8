"""Bringing one model up to date: decode in parallel, encode in batches, commit as it goes."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from lexiscope.jobs.embed.commits import ImageCommitter
from lexiscope.jobs.embed.engine import Failed, Outcomes, embed_here
from lexiscope.jobs.embed.failures import ModelFailures
from lexiscope.jobs.embed.options import EmbedOptions
from lexiscope.jobs.embed.plan import Plan
from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.pool import default_workers
from lexiscope.jobs.models.encoder import Encoder
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import ModelIdentity, bind_model, check_identity, stored_models
from lexiscope.store.runs import Run
from lexiscope.store.tiles import MAX_TILE_TEXTS, check_disk, extend_similarities, multiply_on_cpu
from lexiscope.store.vectors import TEXT_AXIS, Vectors, append_vectors
from lexiscope.store.writer import Writer

_TEXT_BATCH_SIZE = 512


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
        """The model is loaded only when there is something to embed."""
        with self._run.stage("load model"):
            encoder = self._provider.load(self._model)
        if self._stored:
            check_identity(self._stored, encoder.identity)
        return encoder

    def _multiply(self, texts: Iterable[Vectors], images: Vectors) -> Iterator[Vectors]:
        """On the model's device, if this process has the model."""
        encoder: Encoder | None = vars(self).get("_encoder")
        return (encoder.multiply if encoder else multiply_on_cpu)(texts, images)

    def execute(self, plan: Plan, failures: ModelFailures, options: EmbedOptions) -> None:
        identity = self._stored or self._encoder.identity
        with self._writer.transaction("embed") as transaction:
            counts = (len(plan.tasks), len(plan.texts))
            check_disk(transaction, self._model, *counts, identity.dimensions)
            bind_model(transaction, identity)
        # Texts go first, so that each commit of images makes one tile with all of them.
        self._embed_texts(plan.texts)
        self._embed_images(plan, identity, options, failures)

    def _embed_texts(self, texts: pa.Table) -> None:
        for start in range(0, len(texts), MAX_TILE_TEXTS):
            chunk = texts.slice(start, MAX_TILE_TEXTS)
            phrases = chunk["descriptor"].to_pylist()
            encoder, parts, truncated = self._encoder, [], []
            with (
                self._run.stage("encode texts"),
                self._reporter.progress("Embedding descriptors", len(phrases)) as advance,
            ):
                for first in range(0, len(phrases), _TEXT_BATCH_SIZE):
                    embedded, too_long = encoder.embed_texts(
                        phrases[first : first + _TEXT_BATCH_SIZE]
                    )
                    parts.append(embedded.vectors)
                    truncated += too_long
                    advance(len(too_long))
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
                pairs = extend_similarities(
                    transaction, self._model, self._reporter, self._multiply
                )
            self._run.counts.update(
                descriptors=len(phrases), truncated=sum(truncated), similarities=pairs
            )

    def _embed_images(
        self, plan: Plan, identity: ModelIdentity, options: EmbedOptions, failures: ModelFailures
    ) -> None:
        with (
            ImageCommitter(
                self._writer, self._model, failures, self._run, self._multiply
            ) as committer,
            closing(self._outcomes(plan.tasks, identity, options)) as outcomes,
        ):
            # The first waits for the model to load, which would spoil the estimate of time.
            first = list(islice(outcomes, 1))
            with self._reporter.progress("Embedding images", len(plan.tasks)) as advance:
                for outcome in chain(first, outcomes):
                    if isinstance(outcome, Failed):
                        for row in plan.rows_of(outcome.key):
                            failures.record(row, outcome.fault)
                    else:
                        failures.clear(outcome.keys)
                        committer.add(outcome)
                    advance(1 if isinstance(outcome, Failed) else len(outcome.keys))

    def _outcomes(
        self, tasks: pa.Table, identity: ModelIdentity, options: EmbedOptions
    ) -> Outcomes:
        if not len(tasks):
            return
        seconds = self._run.stage_seconds
        loading = seconds.get("load model", 0.0)
        with self._run.stage("images"):
            if options.engine == "ray":
                from lexiscope.jobs.embed.ray_engine import embed_on_ray

                vars(self).pop("_encoder", None)  # a local actor needs its memory
                yield from embed_on_ray(tasks, identity, self._provider, options, self._reporter)
            else:
                framing = Framing.for_model(identity.preprocessing)
                workers = options.workers or default_workers()
                yield from embed_here(tasks, framing, lambda: self._encoder, workers, seconds)
            seconds["images"] -= seconds.get("load model", 0.0) - loading
