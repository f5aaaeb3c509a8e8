"""Writing a verb's options as a command that a shell reads back exactly."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from lexiscope.store.common.options import Options, Parameter, listed, parameters, words


def changed(model: type[Options], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that differ from their defaults."""
    return {
        name: value
        for name, parameter in parameters(model).items()
        if (value := values[name]) is not None
        and (parameter.is_required or value not in (parameter.default, parameter.checked(None)))
    }


def command_line(command: str, model: type[Options], values: Mapping[str, Any], *more: str) -> str:
    """`more` are further words, such as `--store` and its folder."""
    known, arguments, flags = parameters(model), [], []
    for name, value in changed(model, values).items():
        if known[name].option.is_argument:
            arguments.append(str(value))
        else:
            flags += _flags(known[name], value)
    if any(word.startswith("-") for word in arguments):  # it would be read as a flag
        line = [*flags, *more, "--", *arguments]
    else:
        line = [*arguments, *flags, *more]
    return " ".join(["lexiscope", command, *map(_quoted, line)])


def each_value(value: Any) -> list[Any]:
    return [f"{k}={v}" for k, v in value.items()] if isinstance(value, Mapping) else listed(value)


def _flags(parameter: Parameter, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [parameter.flags[0].split("/")[0 if value else -1]]
    texts = list(map(str, each_value(value))) or [""]
    if parameter.option.parse is words or parameter.option.metavar == "N,N":
        texts = [",".join(texts)]
    return [word for text in texts for word in (parameter.spelling, text)]


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # A page or a terminal would not show these characters as they are.
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
