"""The verbs that put images, descriptors and vectors into a store."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import pyarrow as pa

from lexiscope.api.opened import OpenedStore
from lexiscope.arguments import PathLike
from lexiscope.source_options import AddOptions, RowOptions, source_options
from lexiscope.store.common.errors import UsageError

PREVIEW_COUNT = 64


class Jobs(OpenedStore):
    def add(
        self,
        dataset: str,
        source: PathLike,
        *,
        preview: PathLike | None = None,
        preview_count: int | None = None,
        prune: bool = False,
        **options: Unpack[AddOptions],
    ) -> pa.Table:
        """Catalogue a source, or bring it up to date with the options it had."""
        from lexiscope.jobs.ingest.add import add

        own, source = source_options(options, AddOptions), os.fspath(source)
        if preview is None:
            if preview_count is not None:
                raise UsageError("--preview-count is for --preview")
            return add(self._folder, dataset, source, own, prune=prune, reporter=self._reporter)
        from lexiscope.jobs.ingest.preview import check_sheet, make_preview, write_sheet

        sheet = Path(preview).expanduser()
        count = PREVIEW_COUNT if preview_count is None else preview_count
        check_sheet(sheet, count, source)
        counts = add(self._folder, dataset, source, own, prune=prune, reporter=self._reporter)
        snapshot = self._folder.latest()
        write_sheet(make_preview(snapshot, dataset, source, count, self._reporter), sheet)
        return counts

    def import_vectors(
        self,
        dataset: str,
        source: PathLike,
        *,
        model: str,
        vector_column: str | None = None,
        texts: PathLike | None = None,
        check: int = 32,
        prune: bool = False,
        **options: Unpack[RowOptions],
    ) -> pa.Table:
        """Store vectors made elsewhere, after comparing `check` of them with the model."""
        from lexiscope.jobs.ingest.import_vectors import ImportOptions, import_vectors

        rows = source_options(options, RowOptions)
        text_file = None if texts is None else os.fspath(texts)
        own = ImportOptions(model, rows, vector_column, text_file, check, prune)
        return import_vectors(self._folder, dataset, os.fspath(source), own, self._reporter)

    def import_descriptors(
        self, source: PathLike, name: str | None = None, *, positive: str | None = None
    ) -> pa.Table:
        """Store a descriptor file, or `builtin:NAME`, as a set."""
        from lexiscope.jobs.descriptors.importing import import_descriptors

        return import_descriptors(self._folder, os.fspath(source), name, positive, self._reporter)

    def generate_descriptors(
        self,
        name: str,
        *,
        classes: str | Sequence[str],
        subject: str | None = None,
        sets: int = 50,
        count: int | str | None = None,
        positive: str | None = None,
        prompt: PathLike | None = None,
        llm: str | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        base_url: str | None = None,
        api_key_env: str | None = None,
        concurrency: int = 4,
        attempts: int = 3,
        timeout: float = 600,
    ) -> pa.Table:
        """Ask an LLM for those of the sets NAME/001, NAME/002… that the store lacks."""
        from lexiscope.jobs.descriptors.generate import GenerationOptions, generate
        from lexiscope.jobs.descriptors.generation.request import make_request

        request = make_request(
            subject=subject,
            classes=classes,
            positive=positive,
            count=count,
            prompt_file=None if prompt is None else Path(prompt).expanduser(),
            llm=llm,
            temperature=temperature,
            max_tokens=max_tokens,
        )
        options = GenerationOptions(sets, base_url, api_key_env, concurrency, attempts, timeout)
        return generate(self._folder, name, request, options, self._reporter)

    def embed(
        self,
        model: str | None = None,
        *,
        device: str | None = None,
        batch_size: int | None = None,
        workers: int | None = None,
        fp32: bool = False,
        reindex: bool = False,
        engine: str = "local",
        ray_address: str | None = None,
    ) -> pa.Table:
        """Embed whatever is new. A bad file raises nothing: see the column `new_failures`."""
        from lexiscope.jobs.embed.job import embed
        from lexiscope.jobs.embed.options import EmbedOptions
        from lexiscope.jobs.models.encoder import EncoderOptions

        encoder = EncoderOptions(device=device, batch_size=batch_size, fp32=fp32)
        options = EmbedOptions(encoder, workers, reindex, engine, ray_address)
        return embed(self._folder, model, options, self._reporter)
