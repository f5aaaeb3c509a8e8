"""Refusing an option that is given twice. The parser would keep the last and drop the rest."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

from lexiscope.store.common.errors import UsageError


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


def _refuse_repeats(command: Command | Group, context: Any, arguments: list[str]) -> None:
    _, _, given = command.make_parser(context).parse_args(list(arguments))
    for option, times in Counter(given).items():
        if times == 1 or not isinstance(option, TyperOption) or option.multiple:
            continue
        if option.secondary_opts:
            raise UsageError(f"give {option.opts[0]} or {option.secondary_opts[0]}, and only once")
        if not option.is_flag:
            raise UsageError(f"{option.opts[0]} takes one value, and is given {times} times")
