"""What an LLM is asked: the prompt, the schema of its reply, and the settings."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from lexiscope.jobs.io.paths import read_text
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.files import check_input
from lexiscope.store.common.names import check_name, fold, tidy
from lexiscope.store.common.options import Option, Options, PathLike, listed

DEFAULT_LLM = "gpt-6.2-sol"
DEFAULT_COUNT = 20
MAX_COUNT = 200
MAX_PROMPT_BYTES = 1024**2

PROMPT = """\
I am classifying {subject}. The classes are {classes}.

The images will be read by CLIP, a vision-language model that learnt from everyday pictures and \
their captions. It has had no medical training. It scores how well a phrase matches an image, and \
the class whose phrases match best is chosen.

For each class, write {count} short phrases that say how its images look.
- Each phrase describes a shape or a texture, in plain words that anyone would know.
- Use no medical terms, and name no disease, no organ and none of the classes.
- Choose features that tell the classes apart: no phrase should also fit another class.
- Within a class, make the phrases differ from each other.
"""


@dataclass(frozen=True)
class Request:
    prompt: str
    classes: list[str]
    positive: str
    count: int | None  # of descriptors in each class; None leaves it to the LLM
    model: str
    temperature: float | None
    max_tokens: int | None

    def schema(self) -> dict[str, Any]:
        phrases = {
            "type": "array",
            "items": {"type": "string"},
            "minItems": self.count or 1,
            "maxItems": self.count or MAX_COUNT,
        }
        return {
            "type": "object",
            "properties": dict.fromkeys(self.classes, phrases),
            "required": self.classes,
            "additionalProperties": False,
        }


def _parse_count(count: int | str) -> int | str:
    word = str(count).strip().lower()
    if word == "any":
        return word
    if not (word.isdecimal() and len(word) < 20 and 1 <= int(word) <= MAX_COUNT):
        raise UsageError(f"--count takes a number from 1 to {MAX_COUNT}, or 'any', not {count!r}")
    return int(word)


@dataclass(frozen=True, kw_only=True)
class RequestOptions(Options):
    classes: Annotated[
        str | list[str], Option("Two or more classes, named as in the labels.", "A,B")
    ]
    subject: Annotated[
        str | None,
        Option(
            'What the images are, such as "chest X-rays". It is required, unless your own prompt '
            "does not use {subject}.",
            "TEXT",
        ),
    ] = None
    count: Annotated[
        int | str | None,
        Option(
            f"The descriptors in each class, up to {MAX_COUNT}; by default {DEFAULT_COUNT}. With "
            "any, the LLM decides.",
            "N|any",
            parse=_parse_count,
        ),
    ] = None
    positive: Annotated[
        str | None, Option("The positive class; by default the first.", "CLASS")
    ] = None
    prompt: Annotated[
        PathLike | None,
        Option("Your own prompt. It may use {subject}, {classes} and {count}.", "FILE"),
    ] = None
    llm: Annotated[str | None, Option(f"The LLM's name; by default {DEFAULT_LLM}.", "NAME")] = None
    temperature: Annotated[
        float | None,
        Option("How random the replies are; by default the server chooses.", minimum=0),
    ] = None
    max_tokens: Annotated[
        int | None, Option("The longest reply. By default the server chooses it.", minimum=1)
    ] = None


def make_request(options: RequestOptions) -> Request:
    names, positive, count = _class_names(options.classes), options.positive, options.count
    by_fold = {fold(name): name for name in names}
    if positive is not None and fold(positive) not in by_fold:
        raise UsageError(f"unknown class {positive!r}; choose --positive from: {listing(names)}")
    template = PROMPT if options.prompt is None else _read_prompt(Path(options.prompt))
    # A prompt without {count} may state its own, which ours would contradict.
    usual_count = DEFAULT_COUNT if "{count}" in template else None
    number = usual_count if count is None else None if count == "any" else int(count)
    return Request(
        prompt=_fill(template, tidy(options.subject or ""), names, number),
        classes=names,
        positive=by_fold[fold(positive or names[0])],
        count=number,
        model=options.llm or DEFAULT_LLM,
        temperature=options.temperature,
        max_tokens=options.max_tokens,
    )


def _class_names(classes: str | Sequence[str]) -> list[str]:
    given = classes.split(",") if isinstance(classes, str) else listed(classes)
    names = [tidy(str(name)) for name in given]
    if len(names) < 2 or not all(names) or len(set(map(fold, names))) < len(names):
        raise UsageError(f"--classes takes two or more different names, as A,B, not {classes!r}")
    for name in names:
        check_name("class", name)
    return names


def _read_prompt(path: Path) -> str:
    check_input(path, "prompt file", MAX_PROMPT_BYTES)
    template = read_text(path)
    if not template.strip():
        raise LexiscopeError(f"the prompt file {path} is empty")
    return template


def _fill(template: str, subject: str, classes: list[str], count: int | None) -> str:
    """Other braces stay as they are, so that a prompt can show JSON."""
    if "{subject}" in template and not subject:
        raise UsageError('say what the images are with --subject, such as "chest X-rays"')
    if subject and "{subject}" not in template:
        raise UsageError("the prompt has no {subject}, so --subject would not reach the LLM")
    if not subject.isprintable():
        raise UsageError(f"--subject must be printable text, not {subject!a}")
    *others, last = (json.dumps(name, ensure_ascii=False) for name in classes)
    names = f"{', '.join(others)} and {last}"
    values = {"subject": subject, "classes": names, "count": str(count or "")}
    # With no count, the space after {count} goes too.
    task = re.sub(
        r"\{(subject|classes|count)\}( ?)",
        lambda found: values[found[1]] and values[found[1]] + found[2],
        template.strip(),
    )
    size = f"{count} " if count else ""
    return (
        f"{task}\n\nReply with one JSON object and nothing else. Its keys are {names}. "
        f"Each value is that class's list of {size}phrases, as strings."
    )
