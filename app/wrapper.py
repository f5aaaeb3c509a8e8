"""The one wrapper through which the command line, Python and the nightly job call a verb.

A verb is a function with an options model beside it. By the names of its parameters it asks for
what it needs: `options`, `reporter`, `job`, and the store as a `snapshot`, `folder` or `store`.
"""

import ast
import importlib.util
import inspect
import os
import pkgutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeAlias

import pyarrow as pa

from lexiscope.jobs.models.names import stored_name
from lexiscope.render.output import PLAIN, Destination, Layout
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.options import Options, Parameter, PathLike, listed, parameters
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder, store_root
from lexiscope.store.models import stored_models
from lexiscope.store.snapshot import Snapshot

Rows: TypeAlias = pa.Table | pa.RecordBatchReader


@dataclass
class OpenStore:
    folder: StoreFolder
    reporter: Reporter
    is_named: bool = True  # else a nightly file may name another

    @classmethod
    def at(cls, path: PathLike | None, snapshot: int | str | None, reporter: Reporter) -> Self:
        return cls(StoreFolder(store_root(path), snapshot), reporter, is_named=bool(path))


@dataclass(frozen=True)
class Verb:
    command: str
    path: str  # of its function, which is imported only when it is needed
    layout: Layout | None = PLAIN  # None prints no rows
    job: str | None = None  # what it needs from jobs/, as a query may not import that
    check_output: str | None = None  # refuses an --output that would spoil the store
    exit_status: Callable[[pa.Table], int] | None = None
    keeps_running: bool = False  # in threads, after it has given its rows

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
    def summary(self) -> str:
        """The first line of its docstring. A list of the verbs must not wait to import them all."""
        module, _, name = self.path.partition(":")
        spec = importlib.util.find_spec(f"lexiscope.{module}")
        source = ast.parse(Path(str(spec and spec.origin)).read_bytes())
        (function,) = (n for n in source.body if isinstance(n, ast.FunctionDef) and n.name == name)
        return str(ast.get_docstring(function)).partition("\n")[0]

    @property
    def method(self) -> str:
        """Its name on a store in Python."""
        name = self.path.rpartition(":")[2]
        return f"concepts.{name}" if self.command.startswith("concepts ") else name

    @property
    def reads_snapshot(self) -> bool:
        """Whether it analyses the store, and so can be given an older snapshot."""
        is_analysis = self.path.startswith(("queries.", "report.", "explore."))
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
        available = {"store": store, "folder": store.folder, "reporter": store.reporter}
        if "snapshot" in self._needs:
            available["snapshot"] = snapshot = store.folder.latest()
            options = with_stored_model_names(options, snapshot)
        available |= {"options": options, "job": self.job and _imported(self.job)}
        run = partial(self.function, **{n: available[n] for n in self._needs if n in available})
        if not getattr(options, "pictures", None):
            return run()
        from lexiscope.render.pictures import PictureSheet

        sheet = PictureSheet(snapshot, self.command, options, store.reporter)
        sheet.draw(rows := run())
        return rows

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


def with_stored_model_names(options: Any, snapshot: Snapshot) -> Any:
    for option in ("model", "join"):
        if given := getattr(options, option, None):
            names = [stored_model_name(snapshot, name) for name in listed(given)]
            options = replace(options, **{option: names[0] if isinstance(given, str) else names})
    return options
