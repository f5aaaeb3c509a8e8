"""Every verb, and the one wrapper through which the command line, Python and a night call it.

A verb is a function with an options model beside it. By the names of its parameters it asks for
what it needs: `options`, `reporter`, `job`, and the store as a `snapshot`, `folder` or `store`.
"""

import inspect
import os
import pkgutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import pyarrow as pa

from lexiscope.jobs.models.names import stored_name
from lexiscope.render import ablation, classifiers, concepts, descriptive, searching
from lexiscope.render.output import PLAIN, Destination, Layout
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.options import (
    Options,
    Parameter,
    PathLike,
    listed,
    parameters,
)
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import stored_models
from lexiscope.store.snapshot import Snapshot

STORE_VARIABLE, USUAL_STORE = "LEXISCOPE_STORE", "lexiscope-store"
FAILED, NEW_FAILURES = 1, 3  # exit statuses

Rows: TypeAlias = pa.Table | pa.RecordBatchReader


@dataclass
class OpenStore:
    folder: StoreFolder
    reporter: Reporter
    is_named: bool = True  # else a nightly file may name another

    @classmethod
    def at(cls, path: PathLike | None, snapshot: int | str | None, reporter: Reporter) -> Self:
        root = Path(path or os.environ.get(STORE_VARIABLE) or USUAL_STORE)
        return cls(StoreFolder(root, snapshot), reporter, is_named=bool(path))


@dataclass(frozen=True)
class Verb:
    command: str
    path: str  # of its function, which is imported only when it is needed
    summary: str
    layout: Layout | None = PLAIN  # None prints no rows
    job: str | None = None  # what it needs from jobs/, as a query may not import that
    check_output: str | None = None  # refuses an --output that would spoil the store
    exit_status: Callable[[pa.Table], int] | None = None

    @cached_property
    def function(self) -> Any:
        return _imported(self.path)

    @cached_property
    def model(self) -> type[Options]:
        model: type[Options] = self._needs["options"].annotation
        return model

    @property
    def parameters(self) -> dict[str, Parameter]:
        return parameters(self.model)

    @property
    def method(self) -> str:
        """Its name on a store in Python."""
        name = self.path.rpartition(":")[2]
        return f"concepts.{name}" if self.command.startswith("concepts ") else name

    @property
    def reads_snapshot(self) -> bool:
        """Whether it analyses the store, and so can be given an older snapshot."""
        is_analysis = self.path.startswith(("queries.", "report."))
        return is_analysis and bool(self._needs.keys() & {"snapshot", "folder"})

    @property
    def takes_destination(self) -> bool:
        """Whether --format and --output are for its rows. Some verbs write files of their own."""
        return not self.parameters.keys() & {"format", "output"}

    @cached_property
    def _needs(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    def call(self, store: OpenStore, options: Options) -> Any:
        """A table, a reader of batches, or a context manager that gives such a reader."""
        at_hand: dict[str, Any] = {
            "store": store,
            "folder": store.folder,
            "reporter": store.reporter,
        }
        if self.reads_snapshot and ("snapshot" in self._needs or "model" in self.parameters):
            at_hand["snapshot"] = snapshot = store.folder.latest()
            options = _with_stored_model_names(options, snapshot)
        at_hand |= {"options": options, "job": self.job and _imported(self.job)}
        return self.function(**{name: at_hand[name] for name in self._needs if name in at_hand})

    def table(self, store: OpenStore, options: Options) -> pa.Table:
        with self._rows(store, options) as rows:
            return rows if isinstance(rows, pa.Table) else rows.read_all()

    def write(self, store: OpenStore, options: Options, destination: Destination) -> Rows:
        if destination.path:
            self._check_output(store, options, destination.path)
        with self._rows(store, options) as rows:
            if self.layout:
                destination.write(rows, self.layout)
        return rows

    def files(self, options: Options) -> list[tuple[Parameter, str]]:
        """The paths that these options name."""
        return [
            (parameter, os.fspath(path))
            for name, parameter in self.parameters.items()
            if parameter.is_path and not isinstance(value := getattr(options, name), dict)
            for path in listed(value or ())
        ]

    def _rows(self, store: OpenStore, options: Options) -> AbstractContextManager[Rows]:
        result = self.call(store, options)
        return nullcontext(result) if isinstance(result, Rows) else result

    def _check_output(self, store: OpenStore, options: Options, output: Path) -> None:
        for parameter, path in self.files(options):
            if Path(path).resolve() == output.resolve():
                raise UsageError(
                    f"--output would overwrite {path}, which is also {parameter.spelling}; "
                    "name another file"
                )
        if self.check_output:
            _imported(self.check_output)(store.folder, output)


def _imported(path: str) -> Any:
    return pkgutil.resolve_name(f"lexiscope.{path}")


def stored_model_name(snapshot: Snapshot, name: str) -> str:
    """A model may be named as it was for `embed`, such as by a relative path."""
    return name and (stored_name(name, stored_models(snapshot)) or name)


def _with_stored_model_names(options: Any, snapshot: Snapshot) -> Any:
    if not (given := getattr(options, "model", None)):
        return options
    names = [stored_model_name(snapshot, name) for name in listed(given)]
    return replace(options, model=names[0] if isinstance(given, str) else names)


def _embed_status(models: pa.Table) -> int:
    return NEW_FAILURES if any(models["new_failures"].to_pylist()) else 0


def _run_status(steps: pa.Table) -> int:
    if "failed" in steps["outcome"].to_pylist():
        return FAILED
    counted = {name for counts in steps["counts"].to_pylist() for name, _ in counts}
    return NEW_FAILURES if "new_failures" in counted else 0


def _verify_status(checks: pa.Table) -> int:
    return 0 if set(checks["outcome"].to_pylist()) == {"ok"} else FAILED


_ALL = (
    Verb("add", "jobs.ingest.add:add", "Catalogue a source of images, or bring it up to date."),
    Verb(
        "descriptors import",
        "jobs.descriptors.importing:import_descriptors",
        "Store a file of descriptors as a set.",
    ),
    Verb(
        "descriptors generate",
        "jobs.descriptors.generate:generate_descriptors",
        "Ask an LLM for descriptor sets.",
    ),
    Verb(
        "embed",
        "jobs.embed.job:embed",
        "Embed every new image and descriptor.",
        exit_status=_embed_status,
    ),
    Verb(
        "import-vectors",
        "jobs.ingest.import_vectors:import_vectors",
        "Store image vectors that were made elsewhere.",
    ),
    Verb("status", "queries.status:status", "Show what is embedded, pending or failed."),
    Verb(
        "audit",
        "queries.audit:audit",
        "List copies, conflicting labels and leaks between splits.",
        Layout(summary=searching.render_audit),
    ),
    Verb(
        "evaluate",
        "queries.evaluate:evaluate",
        "Measure zero-shot and few-shot classification.",
        Layout(summary=classifiers.render_evaluation),
    ),
    Verb(
        "compare",
        "queries.compare:compare",
        "Compare methods, sets or models on the same draws.",
        Layout(summary=classifiers.render_comparison),
    ),
    Verb(
        "select",
        "queries.select:select",
        "Fit one classifier, and list its descriptors.",
        Layout(summary=classifiers.render_selection),
    ),
    Verb(
        "predict",
        "queries.predict:predict",
        "Classify images with a saved classifier.",
        Layout(classifiers.render_predictions),
    ),
    Verb(
        "ablate",
        "queries.ablate:ablate",
        "Score subsets of a set's descriptors.",
        Layout(digest=ablation.render_ablation),
    ),
    Verb(
        "variability",
        "queries.variability:variability",
        "Compare the zero-shot scores of several sets.",
        Layout(summary=descriptive.render_variability),
    ),
    Verb(
        "shape",
        "queries.shape:shape",
        "Correlate shape words with the shapes of the masks.",
        Layout(summary=descriptive.render_shape),
    ),
    Verb("tsne", "queries.tsne:tsne", "Place each image on a map.", Layout(descriptive.render_map)),
    Verb(
        "neighbours",
        "queries.neighbours:neighbours",
        "List similar images or descriptors.",
        Layout(searching.render_neighbours),
    ),
    Verb(
        "search",
        "queries.search:search",
        "List the images that best match a text.",
        Layout(searching.render_neighbours),
        job="jobs.models.query_text:text_vector",
    ),
    Verb(
        "concepts evaluate",
        "queries.concepts.evaluate:evaluate",
        "Measure each method's F1 on the test split.",
        Layout(summary=concepts.render_concept_evaluation),
        job="jobs.concepts.job",
    ),
    Verb(
        "concepts predict",
        "queries.concepts.predict:predict",
        "Predict the concepts of the test images.",
        Layout(concepts.render_submission, csv_columns=["ID", "CUIs"]),
        job="jobs.concepts.job",
        check_output="queries.concepts.predict:check_output",
    ),
    Verb(
        "concepts score",
        "queries.concepts.score:score",
        "Give the F1 of a submission.",
        job="jobs.ingest.tables.concept_files:read_concepts",
    ),
    Verb("report", "report.writing:report", "Write every analysis as one HTML file.", layout=None),
    Verb("sql", "queries.sql:sql", "Run SQL over the views.", Layout(descriptive.render_query)),
    Verb("export", "queries.export:export", "Write vectors and similarities as files."),
    Verb(
        "run",
        "nightly.run:run",
        "Do all that a TOML file declares, as a nightly job.",
        exit_status=_run_status,
    ),
    Verb(
        "verify",
        "queries.verify:verify",
        "Check the store for damage.",
        job="jobs.maintenance.repair:repair",
        exit_status=_verify_status,
    ),
    Verb("compact", "jobs.maintenance.compact:compact", "Merge small files, and free disk space."),
    Verb("pin", "jobs.maintenance.pin:pin", "Keep a snapshot permanently."),
    Verb("remove", "jobs.maintenance.remove:remove", "Take something out of the store."),
)
VERBS = {verb.command: verb for verb in _ALL}
