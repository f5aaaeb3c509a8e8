"""Declaring options once for several commands."""

import inspect
from collections.abc import Callable, Iterable
from typing import TypeVar

_Command = TypeVar("_Command", bound=Callable[..., None])


def sharing(
    declaration: Callable[..., None], names: Iterable[str] | None = None
) -> Callable[[_Command], _Command]:
    """Make Typer see the declaration's parameters, or some of them, in place of `**options`."""
    shared = inspect.signature(declaration).parameters

    def decorate(command: _Command) -> _Command:
        *own, _ = inspect.signature(command).parameters.values()
        return with_parameters(command, [*own, *(shared[name] for name in names or shared)])

    return decorate


def with_parameters(command: _Command, parameters: list[inspect.Parameter]) -> _Command:
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
