"""Each verb's Python signature, its docstring and its help, all made from its options model.

`python -m lexiscope.reference` prints the page docs/reference/commands.md.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator

from lexiscope.store.common.options import Parameter
from lexiscope.verbs import VERBS
from lexiscope.wrapper import Verb

_PAGE_HEAD = """\
# Commands and Python verbs

<!-- `make docs` writes this page from each verb's options model and docstring. -->

Each command is also a method of a store in Python, and can be a step of the nightly job. In Python
and in `lexiscope.toml`, use the name in the column "Keyword", and give a repeatable option as a
list. [Conventions](conventions.md) describes `--store`, `--snapshot`, `--format`, `--output` and
the exit statuses.
"""


def signature(verb: Verb) -> inspect.Signature:
    kinds = inspect.Parameter
    return inspect.Signature(
        [
            inspect.Parameter(
                name,
                kinds.POSITIONAL_OR_KEYWORD if parameter.is_positional else kinds.KEYWORD_ONLY,
                default=kinds.empty if parameter.is_required else parameter.default,
                annotation=parameter.annotation,
            )
            for name, parameter in verb.parameters.items()
        ]
    )


def sections(verb: Verb) -> dict[str, str]:
    """Of its function's docstring. What comes before the first title is under ""."""
    parts = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(verb.function) or "")
    return dict(zip(["", *parts[1::2]], parts[::2], strict=True))


def meaning(parameter: Parameter) -> str:
    """Its help, with its choices or limits."""
    option, sentences = parameter.option, [parameter.option.help]
    if parameter.choices:
        sentences.append(f"Choose from {', '.join(parameter.choices)}.")
    if option.limits:
        sentences.append(f"It must be {option.limits}.")
    return " ".join(sentences)


def shown_default(parameter: Parameter) -> str:
    """As it would be typed; empty if there is nothing to show."""
    default = parameter.default
    if parameter.is_required or default is None or default is False:
        return ""
    return ",".join(default) if isinstance(default, tuple) else str(default).removesuffix(".0")


def docstring(verb: Verb) -> str:
    """In scikit-learn's manner."""
    lines = []
    for name, parameter in verb.parameters.items():
        kind = re.sub(r"\b(\w+\.)+", "", inspect.formatannotation(parameter.type))
        default = "" if parameter.is_required else f", default={parameter.default!r}"
        lines.append(f"{name} : {kind}{default}")
        lines.append(textwrap.indent(textwrap.fill(meaning(parameter), 84), " " * 4))
    written = sections(verb)
    titled = {"Parameters": "\n".join(lines)} | written
    parts = (f"{title}\n{'-' * len(title)}\n{text}" for title, text in titled.items() if title)
    return "\n\n".join([written[""], *parts])


def page() -> str:
    contents = [
        f"| [`{command}`](#{command.replace(' ', '-')}) | {verb.summary} |"
        for command, verb in VERBS.items()
    ]
    blocks = [_PAGE_HEAD.strip(), "\n".join(["| Command | Purpose |", "|---|---|", *contents])]
    return "\n\n".join([*blocks, *(part for verb in VERBS.values() for part in _entry(verb))])


def _entry(verb: Verb) -> Iterator[str]:
    written = sections(verb)
    yield f"## `{verb.command}`"
    yield written[""]
    arguments = [p.usage for p in verb.parameters.values() if p.option.is_argument]
    positional = [name for name, p in verb.parameters.items() if p.is_positional]
    command = " ".join(["lexiscope", verb.command, *arguments])
    yield f"`{command}`, or `store.{verb.method}({', '.join(positional)})`"
    rows = ["| Option | Keyword | Default | Meaning |", "|---|---|---|---|"]
    for name, parameter in verb.parameters.items():
        flags = re.findall(r"[\w-]+", " ".join(parameter.flags))
        typed = [parameter.spelling] if parameter.option.is_argument else flags
        repeats = parameter.is_repeatable and not parameter.option.is_argument
        cells = (
            ", ".join(f"`{one}`" for one in typed) + " (repeatable)" * repeats,
            f"`{name}`",
            "required" if parameter.is_required else shown_default(parameter),
            meaning(parameter),
        )
        rows.append(f"| {' | '.join(cells)} |")
    yield "\n".join(rows)
    if "Returns" in written:
        rows = ["| Returned columns | Meaning |", "|---|---|"]
        for names, text in re.findall(r"^(\S.*)\n((?: .*\n?)+)", written["Returns"], re.M):
            rows.append(f"| `{names.replace(', ', '`, `')}` | {' '.join(text.split())} |")
        yield "\n".join(rows)
    yield f"```pycon\n{written['Examples']}\n```"


if __name__ == "__main__":
    print(page())
