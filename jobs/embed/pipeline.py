"""Bringing one model up to date: decode in parallel, encode in batches, commit as it goes."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from lexiscope.jobs.embed.commits import ImageCommitter
from lexiscope.jobs.embed.engine import Failed, Outcomes, decoders_for, embed_here
from lexiscope.jobs.embed.options import EmbedOptions
from lexiscope.jobs.embed.plan import Plan
from lexiscope.jobs.images.pool import default_workers
from lexiscope.jobs.models.encoder import Encoder
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store.models import (
    ModelIdentity,
    bind_layers,
    bind_model,
    check_identity,
    layer_parts,
    stored_layers,
    stored_models,
    total_width,
)
from lexiscope.store.runs import Run
from lexiscope.store.tiles import MAX_TILE_TEXTS, check_disk, extend_similarities, multiply_on_cpu
from lexiscope.store.vectors import TEXT_AXIS, Vectors, append_vectors
from lexiscope.store.writer import Writer

_TEXT_BATCH_SIZE = 512


@dataclass
class Pipeline:
    writer: Writer
    plan: Plan
    provider: ModelProvider
    options: EmbedOptions
    run: Run

    def execute(self) -> None:
        plan, before = self.plan, self.writer.snapshot
        stored = stored_models(before).get(plan.model)
        identity = stored or self._encoder.identity
        if identity.image_only:  # the plan for a new model cannot know it
            self.plan = plan = replace(plan, texts=plan.texts.slice(0, 0))
        with self.writer.transaction("embed") as transaction:
            bind_model(transaction, identity)
            if (self.options.layers or not stored) and plan.model not in stored_layers(before):
                bind_layers(transaction, plan.model, self._encoder.recipe_parts)
            width = total_width(layer_parts(transaction.snapshot, plan.model))
            counts = (len(plan.tasks) - len(plan.layers_only), len(plan.texts))
            check_disk(
                transaction, plan.model, *counts, identity.dimensions, len(plan.tasks) * width
            )
        if not width:  # only the loaded model could tell that it has no blocks
            self.plan = plan.without_layers()
        # Texts go first, so that each commit of images makes one tile with all of them.
        for start in range(0, len(plan.texts), MAX_TILE_TEXTS):
            self._embed_texts(plan.texts.slice(start, MAX_TILE_TEXTS))
        self._embed_images(identity)

    @cached_property
    def _encoder(self) -> Encoder:
        """The model is loaded only when there is something to embed."""
        stored = stored_models(self.writer.snapshot).get(self.plan.model)
        with self.run.stage("load model"):
            encoder = self.provider.load(self.plan.model, stored.revision if stored else None)
        if stored:
            check_identity(stored, encoder.identity)
        return encoder

    def _multiply(self, texts: Iterable[Vectors], images: Vectors) -> Iterator[Vectors]:
        """On the model's device, if this process has the model."""
        encoder: Encoder | None = vars(self).get("_encoder")
        return (encoder.multiply if encoder else multiply_on_cpu)(texts, images)

    def _embed_texts(self, texts: pa.Table) -> None:
        model, reporter = self.plan.model, self.writer.reporter
        keys, phrases = texts["text_key"].to_pylist(), texts["descriptor"].to_pylist()
        encoder, parts, cut = self._encoder, [], []
        with (
            self.run.stage("encode texts"),
            reporter.progress("Embedding descriptors", len(phrases)) as advance,
        ):
            for first in range(0, len(phrases), _TEXT_BATCH_SIZE):
                embedded, too_long = encoder.embed_texts(phrases[first : first + _TEXT_BATCH_SIZE])
                parts.append(embedded.vectors)
                cut += too_long
                advance(len(too_long))
        vectors, devices = np.concatenate(parts), [embedded.computed_on] * len(keys)
        with self.run.stage("write"), self.writer.transaction("embed") as transaction:
            append_vectors(
                transaction, TEXT_AXIS, model, keys, vectors, computed_on=devices, truncated=cut
            )
            pairs = extend_similarities(transaction, model, reporter, self._multiply)
        self.run.counts.update(descriptors=len(keys), truncated=sum(cut), similarities=pairs)

    def _embed_images(self, identity: ModelIdentity) -> None:
        plan = self.plan
        with (
            ImageCommitter(self.writer, plan, self.run, self._multiply) as committer,
            closing(self._outcomes(identity)) as outcomes,
        ):
            # The first waits for the model to load, which would spoil the estimate of time.
            first = list(islice(outcomes, 1))
            with self.writer.reporter.progress("Embedding images", len(plan.tasks)) as advance:
                for outcome in chain(first, outcomes):
                    if isinstance(outcome, Failed):
                        for row in plan.rows_of(outcome.key):
                            plan.failures.record(row, outcome.fault)
                    else:
                        plan.failures.clear(outcome.keys)
                        committer.add(outcome)
                    advance(1 if isinstance(outcome, Failed) else len(outcome.keys))

    def _outcomes(self, identity: ModelIdentity) -> Outcomes:
        tasks, options, seconds = self.plan.tasks, self.options, self.run.stage_seconds
        if not len(tasks):
            return
        parts = layer_parts(self.writer.snapshot, identity.model)
        loading = seconds.get("load model", 0.0)
        with self.run.stage("images"):
            if options.engine == "ray":
                from lexiscope.jobs.embed.ray_engine import embed_on_ray

                vars(self).pop("_encoder", None)  # a local actor needs its memory
                reporter = self.writer.reporter
                yield from embed_on_ray(tasks, identity, parts, self.provider, options, reporter)
            else:
                workers = options.workers or default_workers()
                with closing(decoders_for(identity, workers)) as decoders:
                    yield from embed_here(tasks, decoders, parts, lambda: self._encoder, seconds)
            seconds["images"] -= seconds.get("load model", 0.0) - loading
