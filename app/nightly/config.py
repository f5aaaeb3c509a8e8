"""Reading lexiscope.toml. Every mistake in it is found before any work, and names its key.

A section's keys are the options of its verb, so none of them is declared here.
"""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_origin

from lexiscope.jobs.descriptors.builtin_sets import PREFIX
from lexiscope.jobs.io.paths import read_text
from lexiscope.jobs.models.names import absolute_name
from lexiscope.nightly.checks import Check, parse_floors
from lexiscope.render.output import Layout, format_for
from lexiscope.store.common.errors import LexiscopeError, OptionError, UsageError
from lexiscope.store.common.options import (
    Names,
    Option,
    Options,
    Parameter,
    PathLike,
    parameters,
    unknown_option,
)
from lexiscope.verbs import VERBS
from lexiscope.wrapper import Verb

_Table = dict[str, Any]
_CHECK_KEYS = ("name", "floor", "drift")


class Entry(NamedTuple):
    """One call of a verb."""

    verb: Verb
    options: Any
    given: _Table  # the options that the file names
    output: Path | None = None
    check: Check | None = None

    @property
    def reads(self) -> list[Path]:
        named = self.verb.files(self.options)
        return [Path(path).resolve() for parameter, path in named if not parameter.option.is_output]

    @property
    def writes(self) -> set[Path]:
        named = self.verb.files(self.options)
        paths = [path for parameter, path in named if parameter.option.is_output]
        return {Path(path).resolve() for path in (*paths, self.output) if path}


@dataclass
class Config:
    store: str | None = None
    models: list[str] = field(default_factory=list)
    sections: dict[str, list[Entry]] = field(default_factory=dict)

    def checks(self) -> dict[tuple[str, str], list[Entry]]:
        """The entries that share a check, by its dataset and name. The first sets its options."""
        entries = [entry for section in self.sections.values() for entry in section]
        checks = [(entry.check, entry) for entry in entries if entry.check]
        shared = defaultdict(list)
        for check, entry in sorted(checks, key=lambda pair: not pair[0].is_declared):
            for dataset in getattr(entry.options, "tested_datasets", [entry.options.dataset]):
                shared[dataset, check.name].append(entry)
        return shared


@dataclass(frozen=True, kw_only=True)
class _OwnKeys(Options):
    """The keys that are no verb's options."""

    store: Annotated[PathLike | None, Option("The store.")] = None
    models: Annotated[Names, Option("The models to embed with.")] = ()
    output: Annotated[PathLike | None, Option("Where a verb's rows go.")] = None
    enabled: Annotated[bool, Option("Whether to compact.")] = True
    command: Annotated[str | None, Option("The verb of an entry in [[commands]].")] = None
    name: Annotated[str | None, Option("The name of a check in the view `nights`.")] = None
    floor: Annotated[object, Option("Each figure's lowest value.", parse=parse_floors)] = None
    drift: Annotated[bool, Option("Whether new images are compared with training images.")] = True


def read_config(path: Path) -> Config:
    if not path.is_file():
        raise LexiscopeError(f"the file {path} does not exist")
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    reader = _Reader(path.parent)
    config = reader.config(document)
    if problems := reader.problems or list(_clashes(path, config)):
        raise UsageError(f"{path}: {'; '.join(problems)}")
    return config


class _Reader:
    """Paths start at `base`. It goes on after a faulty entry, to report them all."""

    def __init__(self, base: Path) -> None:
        self._base = base
        self.problems: list[str] = []

    def config(self, document: _Table) -> Config:
        lists: dict[str, Callable[[_Table], Entry]] = {
            "datasets": lambda table: self._entry("add", table, keys={"dataset": "name"}),
            "sets": lambda table: self._entry("descriptors import", table),
            "generations": lambda table: self._entry("descriptors generate", table),
            "predictions": self._prediction,
            "evaluations": self._evaluation,
            "reports": self._report,
            "commands": self._command,
        }
        config = Config(sections={name: [] for name in (*lists, "embed", "compact")})
        with self._at(""):
            known = ["store", "models", *config.sections]
            for key in sorted(document.keys() - known):
                raise unknown_option(key, known)
            config.store = self._own(document, "store")
            config.models = [absolute_name(m, self._base) for m in self._own(document, "models")]
        for name, read in lists.items():
            for where, table in self._tables(name, document.get(name, [])):
                with self._at(where):
                    config.sections[name].append(read(table))
        with self._at("embed"):
            embed = self._entry("embed", _one_table(document, "embed"))
            if embed.options.model and config.models:
                raise UsageError("name the models in `models`, or one here, but not both")
            config.models = config.models or list(filter(None, [embed.options.model]))
            config.sections["embed"].append(embed)
        with self._at("compact"):
            table = _one_table(document, "compact")
            compact = self._entry("compact", table, "enabled")
            config.sections["compact"] += [compact] if self._own(table, "enabled") else []
        return config

    def _tables(self, name: str, tables: Any) -> list[tuple[str, _Table]]:
        if isinstance(tables, list) and all(isinstance(table, dict) for table in tables):
            return [(f"{name}[{number}]", table) for number, table in enumerate(tables, start=1)]
        self.problems.append(f"{name}: write each as [[{name}]]")
        return []

    @contextmanager
    def _at(self, where: str) -> Iterator[None]:
        try:
            yield
        except OptionError as error:
            self.problems.append(f"{where}.{error.name} {error.problem}".removeprefix("."))
        except UsageError as error:
            as_keys = re.sub(r"--([\w-]+)", lambda flag: flag[1].replace("-", "_"), str(error))
            self.problems.append(f"{where}: {as_keys}")

    def _entry(
        self, command: str, table: _Table, *own_keys: str, keys: Mapping[str, str] | None = None
    ) -> Entry:
        """`keys` has the file's name for an option, where that differs."""
        verb = VERBS[command]
        names = {(keys or {}).get(name, name): name for name in verb.parameters}
        for key in sorted(table.keys() - names.keys() - set(own_keys)):
            raise unknown_option(key, [*names, *own_keys])
        given = {name: table[key] for key, name in names.items() if key in table}
        for name, parameter in verb.parameters.items():
            if parameter.is_path and (name in given or isinstance(parameter.default, str)):
                given[name] = self._located(parameter, given.get(name, parameter.default))
        if "model" in given:
            given["model"] = _each(given["model"], lambda name: absolute_name(name, self._base))
        try:
            options = verb.model.parse(given)
        except OptionError as error:
            key = (keys or {}).get(error.name, error.name)
            raise OptionError(key, key, error.problem) from None
        output = given.get("output") or self._own(table, "output")
        return Entry(verb, options, given, output and Path(output))

    def _prediction(self, table: _Table) -> Entry:
        """By a saved classifier, or of concepts by a method."""
        kinds = {"classifier": "predict", "method": "concepts predict"}
        if len(table.keys() & kinds) != 1:
            raise UsageError("give either `classifier`, or a `method` of concept detection")
        own, other = sorted(kinds, key=lambda key: key not in table)
        for key in sorted(table.keys() - VERBS[kinds[own]].parameters.keys() - {"output"}):
            if key in VERBS[kinds[other]].parameters:
                raise UsageError(f"`{key}` needs `{other}`")
        entry = self._rows_entry(kinds[own], _with_output(table))
        every_column = Layout(csv_columns=entry.verb.layout and entry.verb.layout.csv_columns)
        return entry._replace(verb=replace(entry.verb, layout=every_column))

    def _evaluation(self, table: _Table) -> Entry:
        if "classifier" not in table:
            raise OptionError("classifier", "classifier", "is required; `select --save` writes one")
        for key in table.keys() & {"by", "per_class"} if "output" not in table else ():
            raise OptionError(key, key, "needs an `output`, as a night's row is for all the images")
        entry = self._rows_entry("evaluate", table)
        return entry._replace(check=entry.check and entry.check._replace(is_declared=True))

    def _report(self, table: _Table) -> Entry:
        entry = self._entry("report", _with_output(table))
        if not str(entry.output).lower().endswith((".html", ".htm")):
            raise UsageError("`output` must end in .html")
        return entry

    def _command(self, table: _Table) -> Entry:
        command = self._own(table, "command")
        choices = [name for name, verb in VERBS.items() if name != "run" and not verb.keeps_running]
        if command not in choices:
            raise OptionError("command", "command", f"must be one of: {', '.join(choices)}")
        if not VERBS[command].takes_destination:
            return self._entry(command, table, "command")
        return self._rows_entry(command, table, "command")

    def _rows_entry(self, command: str, table: _Table, *own_keys: str) -> Entry:
        is_checked = command in ("evaluate", "predict") and "classifier" in table
        entry = self._entry(command, table, "output", *own_keys, *_CHECK_KEYS * is_checked)
        if is_checked:
            name, floors, drift = (self._own(table, key) for key in _CHECK_KEYS)
            is_declared = bool(table.keys() & _CHECK_KEYS)
            check = Check(name or table["classifier"], floors or {}, drift, is_declared)
            entry = entry._replace(check=check)
        try:
            format_for(entry.output or Path())
        except UsageError:
            raise UsageError("`output` must end in .parquet, .csv, .json or .txt") from None
        return entry

    def _own(self, table: _Table, key: str) -> Any:
        parameter = parameters(_OwnKeys)[key]
        value = table.get(key)
        return parameter.checked(self._located(parameter, value) if parameter.is_path else value)

    def _located(self, parameter: Parameter, paths: Any) -> Any:
        key = parameter.name
        if parameter.option.is_argument and isinstance(paths, dict):  # descriptors, not files
            return paths
        if get_origin(parameter.type) is Mapping and isinstance(paths, list | str):  # of NAME=FILE
            paths = {name: str(path) for name, path in parameter.checked(paths).items()}

        def located(path: str) -> str:
            if not path:
                raise OptionError(key, key, "is empty; give a path, or leave the key out")
            is_elsewhere = "://" in path or path.startswith(PREFIX)
            return path if is_elsewhere else str(self._base / Path(path).expanduser())

        return _each(paths, located)


def _each(value: Any, change: Callable[[str], str]) -> Any:
    """Changes a text, or each in a list or table. The options model refuses anything else."""
    if isinstance(value, list):
        return [_each(item, change) for item in value]
    if isinstance(value, dict):
        return {name: _each(item, change) for name, item in value.items()}
    return change(value) if isinstance(value, str) else value


def _one_table(document: _Table, name: str) -> _Table:
    if not isinstance(table := document.get(name, {}), dict):
        raise UsageError(f"write it once, as [{name}]")
    return table


def _with_output(table: _Table) -> _Table:
    if "output" not in table:
        raise OptionError("output", "output", "is required")
    return table


def _clashes(path: Path, config: Config) -> Iterator[str]:
    sources = Counter(
        (one.options.dataset, one.options.source) for one in config.sections["datasets"]
    )
    for name, source in (pair for pair, count in sources.items() if count > 1):
        yield f"datasets: {name!r} has the source {source} twice"
    for (dataset, name), (_, *others) in config.checks().items():
        if any(entry.check and entry.check.is_declared for entry in others):
            yield f"{dataset!r} has two checks named {name!r}; give one of them another `name`"
    # An analysis in [[commands]] may read what an earlier step wrote. No other input is replaced.
    entries = [entry for section in config.sections.values() for entry in section]
    readers = [one for one in config.sections["commands"] if one.verb.path.startswith("queries.")]
    taken = {path.resolve()}.union(*(one.reads for one in entries if one not in readers))
    for entry in entries:
        taken.update(entry.reads)
        for file in sorted(entry.writes & taken):
            yield f"output: {file} is also an input, or another output"
        taken |= entry.writes
