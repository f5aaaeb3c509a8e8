"""Ending a refusal of `add` with the whole command that would probably work.

Any refusal can name the options to change, as in `LexiscopeError("…", fix={"layout": "class"})`.
"""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.options import Options, Parameter, listed, parameters
from lexiscope.store.folder import store_root


@contextmanager
def suggesting(options: Options, store: Path) -> Iterator[None]:
    try:
        yield
    except LexiscopeError as error:
        if error.fix:
            # --prune gives something up, so it is not for trying.
            lead = "if you are sure, run" if error.fix.get("prune") else "try"
            error.args = (f"{error}; {lead}: {_command(options, error.fix, store)}",)
        raise


def _command(options: Options, fix: Mapping[str, object], store: Path) -> str:
    values = vars(options) | dict(fix)
    words = ["lexiscope", "add"]
    for name, parameter in parameters(type(options)).items():
        if values[name] not in (None, parameter.default):
            words += _words(parameter, values[name])
    if store != store_root(None).expanduser().resolve():
        words += ["--store", str(store)]
    return shlex.join(words)


def _words(parameter: Parameter, value: Any) -> list[str]:
    if parameter.option.is_argument:
        return [str(value)]
    if isinstance(value, bool):
        return [parameter.flags[0].split("/")[0 if value else -1]]
    if isinstance(value, Mapping):
        value = [f"{name}={one}" for name, some in value.items() for one in listed(some)]
    return [word for one in listed(value) or [""] for word in (parameter.spelling, str(one))]
