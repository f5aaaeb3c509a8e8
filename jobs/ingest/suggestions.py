"""Ending a refusal of `add` with the whole command that would probably work.

Any refusal can name the options to change, as in `LexiscopeError("…", fix={"layout": "class"})`.
"""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lexiscope.jobs.ingest.tables.python_tables import PythonTable
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.options import Options, Parameter, listed, parameters
from lexiscope.store.folder import store_root


@contextmanager
def suggesting(options: Options, store: Path) -> Iterator[None]:
    try:
        yield
    except LexiscopeError as error:
        # Leaving out an option that is only stored would give the same command again.
        if any(vars(options).get(name) != value for name, value in error.fix.items()):
            # --prune gives something up, so it is not for trying.
            lead = "if you are sure, run" if error.fix.get("prune") else "try"
            error.args = (f"{error}; {lead}: {_command(options, error.fix, store)}",)
        raise


def _command(options: Options, fix: Mapping[str, object], store: Path) -> str:
    values, known = vars(options) | dict(fix), parameters(type(options))
    given = {
        name: values[name] for name in known if values[name] not in (None, known[name].default)
    }
    if any(isinstance(one, PythonTable) for value in given.values() for one in _each(value)):
        return f"store.add({', '.join(f'{name}={_in_python(v)}' for name, v in given.items())})"
    words = ["lexiscope", "add"]
    for name, value in given.items():
        words += _words(known[name], value)
    if store != store_root(None).expanduser().resolve():
        words += ["--store", str(store)]
    return shlex.join(words)


def _words(parameter: Parameter, value: Any) -> list[str]:
    if parameter.option.is_argument:
        return [str(value)]
    if isinstance(value, bool):
        return [parameter.flags[0].split("/")[0 if value else -1]]
    return [word for one in _each(value) or [""] for word in (parameter.spelling, str(one))]


def _each(value: Any) -> list[Any]:
    return [f"{k}={v}" for k, v in value.items()] if isinstance(value, Mapping) else listed(value)


def _in_python(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_in_python, value))}]"
    return "table" if isinstance(value, PythonTable) else repr(value)
