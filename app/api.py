"""The Python API: a store with a method for each verb."""

import html
import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

import pyarrow as pa

from lexiscope.reference import docstring, signature
from lexiscope.render.console import ConsoleReporter
from lexiscope.render.text import html_table
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.options import Options, PathLike
from lexiscope.store.common.reporting import SILENT, Reporter
from lexiscope.verbs import VERBS
from lexiscope.wrapper import OpenStore, Verb, stored_model_name

if TYPE_CHECKING:
    import duckdb

    from lexiscope.explore.opening import ExploreOptions
    from lexiscope.jobs.descriptors.generate import GenerateOptions
    from lexiscope.jobs.descriptors.importing import ImportDescriptorsOptions
    from lexiscope.jobs.embed.options import EmbedOptions
    from lexiscope.jobs.ingest.add import AddOptions
    from lexiscope.jobs.ingest.import_vectors import ImportVectorsOptions
    from lexiscope.jobs.maintenance.compact import CompactOptions
    from lexiscope.jobs.maintenance.pin import PinOptions
    from lexiscope.jobs.maintenance.remove import RemoveOptions
    from lexiscope.nightly.run import RunOptions
    from lexiscope.queries.ablate import AblateOptions
    from lexiscope.queries.associate import AssociateOptions
    from lexiscope.queries.audit import AuditOptions
    from lexiscope.queries.compare import CompareOptions
    from lexiscope.queries.concepts.evaluate import EvaluateConceptsOptions
    from lexiscope.queries.concepts.predict import PredictConceptsOptions
    from lexiscope.queries.concepts.score import ScoreOptions
    from lexiscope.queries.evaluate import EvaluateOptions
    from lexiscope.queries.export import ExportOptions
    from lexiscope.queries.neighbours import NeighboursOptions
    from lexiscope.queries.predict import PredictOptions
    from lexiscope.queries.search import SearchOptions
    from lexiscope.queries.select import SelectOptions
    from lexiscope.queries.shape import ShapeOptions
    from lexiscope.queries.sql import SqlOptions
    from lexiscope.queries.status import StatusOptions
    from lexiscope.queries.suggest import SuggestOptions
    from lexiscope.queries.tsne import TsneOptions
    from lexiscope.queries.variability import VariabilityOptions
    from lexiscope.queries.verify import VerifyOptions
    from lexiscope.report.writing import ReportOptions

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")


class Method(Generic[_Given, _Result]):
    """A verb as a method. Its module is imported when the method is first looked up."""

    def __init__(
        self, name: str, verb: Verb, run: Callable[[Verb, OpenStore, Options], _Result]
    ) -> None:
        self._name, self._verb, self._run = name, verb, run

    def __get__(self, instance: Any, owner: type) -> Callable[_Given, _Result]:
        function = self._function()
        setattr(owner, self._name, function)
        return function if instance is None else MethodType(function, instance)

    def _function(self) -> Any:
        verb, declared = self._verb, signature(self._verb)
        positional = inspect.Signature(
            [own for own in declared.parameters.values() if own.kind != own.KEYWORD_ONLY]
        )

        def method(store: "_Verbs", /, *values: Any, **named: Any) -> Any:
            # Only what is positional is bound, so that the model refuses an unknown keyword.
            shared = {name: named[name] for name in positional.parameters if name in named}
            given = positional.bind_partial(*values, **shared).arguments | named
            return self._run(verb, store._store, verb.model.parse(given))

        first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        returns = pa.Table if self._run is Verb.table else declared.empty
        vars(method)["__signature__"] = inspect.Signature(
            [first, *declared.parameters.values()], return_annotation=returns
        )
        method.__name__ = method.__qualname__ = self._name
        method.__doc__ = docstring(verb)
        return method


if TYPE_CHECKING:
    # These tell an editor that a method's parameters are those of its options model.

    def _gives_table(model: Callable[_Given, Any]) -> Method[_Given, pa.Table]: ...

    def _gives_stream(model: Callable[_Given, Any]) -> Method[_Given, pa.RecordBatchReader]: ...


class _Verbs:
    def __init__(self, store: OpenStore) -> None:
        self._store = store


class Concepts(_Verbs):
    """The verbs of concept detection."""

    if TYPE_CHECKING:
        evaluate = _gives_table(EvaluateConceptsOptions)
        predict = _gives_table(PredictConceptsOptions)
        score = _gives_table(ScoreOptions)


class Lexiscope(_Verbs):
    """A store. Each call sees one snapshot, and every verb returns an Arrow table."""

    if TYPE_CHECKING:
        add = _gives_table(AddOptions)
        import_descriptors = _gives_table(ImportDescriptorsOptions)
        generate_descriptors = _gives_table(GenerateOptions)
        embed = _gives_table(EmbedOptions)
        import_vectors = _gives_table(ImportVectorsOptions)
        status = _gives_table(StatusOptions)
        audit = _gives_table(AuditOptions)
        suggest = _gives_table(SuggestOptions)
        evaluate = _gives_table(EvaluateOptions)
        compare = _gives_table(CompareOptions)
        select = _gives_table(SelectOptions)
        predict = _gives_table(PredictOptions)
        ablate = _gives_table(AblateOptions)
        variability = _gives_table(VariabilityOptions)
        associate = _gives_table(AssociateOptions)
        shape = _gives_table(ShapeOptions)
        tsne = _gives_table(TsneOptions)
        neighbours = _gives_table(NeighboursOptions)
        search = _gives_table(SearchOptions)
        explore = _gives_table(ExploreOptions)
        report = _gives_table(ReportOptions)
        sql = _gives_table(SqlOptions)
        export = _gives_table(ExportOptions)
        run = _gives_table(RunOptions)
        verify = _gives_table(VerifyOptions)
        compact = _gives_table(CompactOptions)
        pin = _gives_table(PinOptions)
        remove = _gives_table(RemoveOptions)
        stream_ablation = _gives_stream(AblateOptions)
        stream_sql = _gives_stream(SqlOptions)

    def __init__(
        self, path: PathLike | None, *, snapshot: int | str | None = None, quiet: bool = False
    ) -> None:
        super().__init__(OpenStore.at(path, snapshot, Reporter() if quiet else ConsoleReporter()))

    def __repr__(self) -> str:
        shown = self._store.folder.shown
        snapshot = "" if shown is None else f", snapshot={shown!r}"
        return f"lexiscope.open({str(self.path)!r}{snapshot})"

    def _repr_html_(self) -> str:
        """A notebook shows the store's status."""
        status, quiet = VERBS["status"], replace(self._store, reporter=SILENT)
        try:
            shown = html_table(status.table(quiet, status.model()))
        except (LexiscopeError, OSError) as error:  # as where nothing has been added yet
            shown = f"<p>{html.escape(str(error))}</p>"
        # Without these classes, Jupyter reads the text between two $ as a formula.
        heading = f"<p><code>{html.escape(repr(self))}</code></p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{shown}</div>'

    @property
    def path(self) -> Path:
        """The store's folder."""
        return self._store.folder.root

    @property
    def concepts(self) -> Concepts:
        """The verbs `evaluate`, `predict` and `score` of concept detection."""
        return Concepts(self._store)

    def connect(self, *, model: str | None = None) -> "duckdb.DuckDBPyConnection":
        """Open a DuckDB connection with the views in place, fixed at the present snapshot.

        Parameters
        ----------
        model : str, optional
            The model to use, if the store has several.

        Examples
        --------
        >>> store.connect().sql("SELECT DISTINCT dataset FROM images").fetchall()
        [('chest',)]
        """
        from lexiscope.queries.sql import connect

        snapshot = self._store.folder.latest()
        return connect(snapshot, model and stored_model_name(snapshot, model), self._store.reporter)


for _verb in VERBS.values():
    _group, _, _name = _verb.method.rpartition(".")
    setattr(Concepts if _group else Lexiscope, _name, Method(_name, _verb, Verb.table))
for _name, _command in (("stream_ablation", "ablate"), ("stream_sql", "sql")):
    setattr(Lexiscope, _name, Method(_name, VERBS[_command], Verb.call))
