"""The Python API. The command line is a thin layer over it.

Each verb imports its own machinery, so that a quick query does not pay for the rest.
"""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

import duckdb
import pyarrow as pa

from lexiscope.console import ConsoleReporter
from lexiscope.jobs.encoding.names import stored_name
from lexiscope.jobs.sources.listing import Layout, SourceOptions
from lexiscope.queries import sql
from lexiscope.store.errors import UsageError
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import stored_models
from lexiscope.store.names import split_name
from lexiscope.store.reporting import Reporter
from lexiscope.store.snapshot import Snapshot

if TYPE_CHECKING:
    from lexiscope.queries.cohorts import DatasetImages
    from lexiscope.queries.study import StudyOptions

PathLike = str | os.PathLike[str]
Names = str | Sequence[str] | None
MAP_SAMPLE = 10_000


class AnalysisOptions(TypedDict, total=False):
    """The options that `evaluate`, `select` and `report` share, named as on the command line."""

    model: str | None
    positive: str | None
    train_split: str
    test_split: str
    ignore_labels: Sequence[str] | None
    seed: int
    replace: bool
    sensitivity: float | None
    specificity: float | None


class Lexiscope:
    """A store. Each call sees its newest snapshot, and every verb returns an Arrow table."""

    def __init__(self, path: PathLike, *, quiet: bool = False) -> None:
        self._folder = StoreFolder(Path(path))
        self._reporter = Reporter() if quiet else ConsoleReporter()

    def __repr__(self) -> str:
        return f"lexiscope.open({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._folder.root

    def add(
        self,
        dataset: str,
        source: PathLike,
        *,
        split: str | None = None,
        layout: Layout | None = None,
        margin: int | None = None,
        root: PathLike | None = None,
        path_column: str | None = None,
        id_column: str | None = None,
        label_column: str | None = None,
        split_column: str | None = None,
        mask_column: str | None = None,
        group_column: str | None = None,
        prune: bool = False,
    ) -> pa.Table:
        """Catalogue a folder or manifest, or bring it up to date with the options it had."""
        from lexiscope.jobs.add import add

        options = SourceOptions(
            split=split,
            layout=layout,
            margin=None if margin is None else operator.index(margin),
            root=None if root is None else os.fspath(root),
            path_column=path_column,
            id_column=id_column,
            label_column=label_column,
            split_column=split_column,
            mask_column=mask_column,
            group_column=group_column,
        )
        return add(
            self._folder, dataset, Path(source), options, prune=prune, reporter=self._reporter
        )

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
        from lexiscope.jobs.generation.job import GenerationOptions, generate
        from lexiscope.jobs.generation.request import make_request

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
    ) -> pa.Table:
        """Embed whatever is new. A bad file raises nothing: see the column `new_failures`."""
        from lexiscope.jobs.embedding.job import embed
        from lexiscope.jobs.encoding.encoder import EncoderOptions

        options = EncoderOptions(device=device, batch_size=batch_size, fp32=fp32)
        return embed(self._folder, model, options, workers, self._reporter)

    def status(self, *, model: str | None = None) -> pa.Table:
        """How much of each dataset and set is embedded, pending or failed, for each model."""
        from lexiscope.queries.status import status

        snapshot = self._folder.latest()
        megabytes = sum(file.size for file in snapshot.files) / 1e6
        self._reporter.note(f"{self.path}: snapshot {snapshot.number}, {megabytes:,.1f} MB")
        return status(snapshot, _stored_model(snapshot, model))

    def sql(
        self, query: str, *, model: str | None = None, tables: Mapping[str, PathLike] | None = None
    ) -> pa.Table:
        """Run a query over the views. `tables` names files to query beside them."""
        with self.stream_sql(query, model=model, tables=tables) as batches:
            return batches.read_all()

    def stream_sql(
        self, query: str, *, model: str | None = None, tables: Mapping[str, PathLike] | None = None
    ) -> AbstractContextManager[pa.RecordBatchReader]:
        """Like `sql`, for results larger than memory: `with store.stream_sql(q) as batches`."""
        files = {name: Path(path) for name, path in (tables or {}).items()}
        snapshot = self._folder.latest()
        return sql.run_sql(snapshot, query, _stored_model(snapshot, model), files, self._reporter)

    def connect(self, *, model: str | None = None) -> duckdb.DuckDBPyConnection:
        """A DuckDB connection with the views in place, fixed at the present snapshot."""
        snapshot = self._folder.latest()
        return sql.connect(snapshot, _stored_model(snapshot, model), self._reporter)

    def evaluate(
        self,
        dataset: str,
        set: str,
        *,
        method: str | Sequence[str] = "selection",
        shots: int | str | Iterable[int | str] | None = None,
        runs: int = 100,
        pool: bool = False,
        **options: Unpack[AnalysisOptions],
    ) -> pa.Table:
        """Zero-shot and n-shot figures on the test split, over `runs` seeded draws."""
        from lexiscope.queries.draws import parse_shots
        from lexiscope.queries.evaluate import evaluate

        snapshot = self._folder.latest()
        study = _study_options(snapshot, dataset, set, method, options, pool=pool)
        counts = None if shots is None else parse_shots(shots)
        return evaluate(snapshot, study, counts, runs, self._reporter)

    def select(
        self,
        dataset: str,
        set: str,
        *,
        method: str = "selection",
        shots: int | str = "all",
        pool: bool = False,
        **options: Unpack[AnalysisOptions],
    ) -> pa.Table:
        """Each descriptor's score and weight, and the cut-off, from one draw."""
        from lexiscope.queries.draws import parse_shots
        from lexiscope.queries.select import select

        snapshot = self._folder.latest()
        study = _study_options(snapshot, dataset, set, method, options, pool=pool)
        count, *others = parse_shots(shots)
        if others:
            raise UsageError(f"select takes one number of shots, or 'all', not {shots!r}")
        return select(snapshot, study, count)

    def variability(
        self,
        dataset: str,
        set: str,
        *,
        positive: str | None = None,
        splits: Names = None,
        ignore_labels: Names = None,
        top: int = 10,
        seed: int = 0,
        model: str | None = None,
    ) -> pa.Table:
        """How the zero-shot scores of the matching sets differ, as one row for each figure."""
        from lexiscope.queries.variability import variability

        images = self._images(dataset, model, ignore_labels)
        return variability(
            images,
            set,
            self._reporter,
            positive=positive,
            splits=_splits(splits),
            seed=seed,
            top=top,
        )

    def shape(
        self,
        dataset: str,
        set: str | None = None,
        *,
        descriptors: Names = None,
        model: str | None = None,
    ) -> pa.Table:
        """Spearman's correlation of similarities with the masks' roundness and rectangularity."""
        from lexiscope.queries.shape import study_shape

        return study_shape(self._images(dataset, model), _listed(descriptors), set).correlations

    def tsne(
        self,
        dataset: str,
        set: str,
        *,
        pool: bool = False,
        splits: Names = None,
        ignore_labels: Names = None,
        perplexity: float | None = None,
        sample: int = MAP_SAMPLE,
        seed: int = 0,
        model: str | None = None,
    ) -> pa.Table:
        """Each image's place on a map of its similarities to the set's descriptors."""
        from lexiscope.queries.descriptor_sets import embedded_sets, union
        from lexiscope.queries.tsne import tsne

        images = self._images(dataset, model, ignore_labels)
        sets = embedded_sets(images.snapshot, images.model.model, set)
        return pa.concat_tables(
            tsne(
                images,
                one,
                self._reporter,
                splits=_splits(splits),
                seed=seed,
                perplexity=perplexity,
                sample=sample,
            )
            for one in ([union(set, sets)] if pool else sets)
        )

    def report(
        self,
        dataset: str,
        output: PathLike = "report.html",
        *,
        set: Names = None,
        shots: int | str | Iterable[int | str] | None = None,
        runs: int = 100,
        sample: int = MAP_SAMPLE,
        figures: PathLike | None = None,
        figure_format: Names = None,
        thumbnails: bool = True,
        show_paths: bool = False,
        **options: Unpack[AnalysisOptions],
    ) -> pa.Table:
        """Write one HTML file with every analysis that applies. Returns the files written."""
        from lexiscope.queries.draws import parse_shots
        from lexiscope.queries.findings import Depth, gather
        from lexiscope.report.writing import ReportFiles, write_report

        files = ReportFiles(
            page=Path(output).expanduser(),
            figure_folder=None if figures is None else Path(figures).expanduser(),
            figure_formats=[
                word.strip().lower() for item in _listed(figure_format) for word in item.split(",")
            ],
            with_thumbnails=thumbnails,
            show_paths=show_paths,
        )
        depth = Depth(None if shots is None else parse_shots(shots), runs, sample)
        images = self._images(dataset, options.get("model"), options.get("ignore_labels"))
        study = _study_options(images.snapshot, dataset, "", "selection", options)
        findings = gather(images, study, _listed(set), depth, self._reporter)
        return write_report(findings, files, self._reporter)

    def _images(
        self, dataset: str, model: str | None, ignore_labels: Names = None
    ) -> "DatasetImages":
        from lexiscope.queries.cohorts import DatasetImages

        snapshot = self._folder.latest()
        return DatasetImages(
            snapshot, _stored_model(snapshot, model), dataset, _listed(ignore_labels)
        )


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _splits(names: Names) -> list[str]:
    return list(dict.fromkeys(map(split_name, _listed(names))))


def _stored_model(snapshot: Snapshot, model: str | None) -> str | None:
    return model and (stored_name(model, stored_models(snapshot)) or model)


def _study_options(
    snapshot: Snapshot,
    dataset: str,
    set_pattern: str,
    method: str | Sequence[str],
    options: AnalysisOptions,
    *,
    pool: bool = False,
) -> "StudyOptions":
    from lexiscope.queries.study import StudyOptions, check_methods

    check_methods(method)
    options["model"] = _stored_model(snapshot, options.get("model"))
    options["ignore_labels"] = _listed(options.get("ignore_labels"))
    return StudyOptions(dataset, set_pattern, pool=pool, **options)
