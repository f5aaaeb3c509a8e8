"""Ending a refusal of `add` with the whole command that would probably work.

Any refusal can name the options to change, as in `LexiscopeError("…", fix={"layout": "class"})`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lexiscope.jobs.ingest.tables.python_tables import PythonTable
from lexiscope.store.common.command_lines import changed, command_line, each_value
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.options import Options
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
    values = vars(options) | dict(fix)
    given = changed(type(options), values)
    if any(isinstance(one, PythonTable) for value in given.values() for one in each_value(value)):
        return f"store.add({', '.join(f'{name}={_in_python(v)}' for name, v in given.items())})"
    is_usual = store == store_root(None).expanduser().resolve()
    return command_line(
        "add", type(options), values, *([] if is_usual else ["--store", str(store)])
    )


def _in_python(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_in_python, value))}]"
    return "table" if isinstance(value, PythonTable) else repr(value)
