"""Reading an LLM's reply. Some servers accept a schema and ignore it, so nothing is trusted."""

import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, Self

from lexiscope.jobs.descriptors.files import Members
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import counted
from lexiscope.store.descriptor_sets import Pair, distinct_pairs

MAX_REPLY_CHARACTERS = 1_000_000
# A reasoning model's drafts are not its answer. Its template may supply the opening tag.
_THINKING = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
_ANY_OBJECT = re.compile(r'(?=\{\s*")')
_OPENING_OBJECT = re.compile(r"\A\s*(```\w*\s*)?(?=\{)")
_MAX_OBJECTS = 1000

Fault = Literal["refused", "cut off", "malformed"]


class UnusableReply(Exception):
    def __init__(self, outcome: Fault, problem: str) -> None:
        super().__init__(problem)
        self.outcome = outcome


@dataclass(frozen=True)
class Reply:
    """A chat completion. `text` is None if the response is not one."""

    response: str
    text: str | None = None
    refusal: str | None = None
    finish_reason: str | None = None
    llm: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @classmethod
    def from_response(cls, response: str) -> Self:
        try:
            body = json.loads(response)
        except (ValueError, RecursionError):
            return cls(response)
        choice = ("choices", 0)
        parts = _at(body, list, *choice, "message", "content") or ()
        text = _at(body, str, *choice, "message", "content") or "".join(
            _at(part, str, "text") or "" for part in parts if _at(part, str, "type") == "text"
        )
        return cls(
            response,
            text=text if _at(body, dict, *choice, "message") is not None else None,
            refusal=_at(body, str, *choice, "message", "refusal"),
            finish_reason=_at(body, str, *choice, "finish_reason"),
            llm=_at(body, str, "model"),
            prompt_tokens=_token_count(body, "prompt_tokens"),
            completion_tokens=_token_count(body, "completion_tokens"),
        )

    def descriptors(self, classes: list[str], count: int | None) -> list[Pair]:
        """The whole set that the reply holds, in the order of `classes`."""
        if self.refusal:
            raise UnusableReply("refused", f"the LLM refused: {excerpt(self.refusal)}")
        if self.finish_reason == "content_filter":
            raise UnusableReply("refused", "the server's content filter refused the reply")
        if self.text is None:
            raise _malformed(f"is not a chat completion: {excerpt(self.response)}")
        if len(self.text) > MAX_REPLY_CHARACTERS:
            raise _malformed(f"is longer than the limit of {MAX_REPLY_CHARACTERS:,} characters")
        answer = _THINKING.sub("", self.text)
        if self.finish_reason != "length":
            return _only_set(answer, classes, count)
        # An object after other words may be a draft, in thinking that never reached its end.
        with suppress(UnusableReply):
            for members in _objects(answer, _OPENING_OBJECT):
                return _checked(members, classes, count)
        raise UnusableReply(
            "cut off",
            "the reply was cut off at the token limit; raise --max-tokens or the server's "
            "context size",
        )


def excerpt(text: str) -> str:
    return repr(textwrap.shorten(text[:1000], 160, placeholder="…"))


def _at(value: Any, kind: type, *steps: str | int) -> Any:
    try:
        for step in steps:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value if type(value) is kind else None


def _token_count(body: object, name: str) -> int | None:
    count = _at(body, int, "usage", name)
    return count if count is not None and 0 <= count < 2**32 else None


def _malformed(problem: str) -> UnusableReply:
    return UnusableReply("malformed", f"the reply {problem}")


def _only_set(text: str, classes: list[str], count: int | None) -> list[Pair]:
    sets: list[list[Pair]] = []
    faults = []
    for members in _objects(text, _ANY_OBJECT):
        try:
            sets.append(_checked(members, classes, count))
        except UnusableReply as fault:
            faults.append(fault)
    if any(other != sets[0] for other in sets):
        raise _malformed("holds several different sets")
    if not sets:
        raise faults[0] if faults else _malformed(f"holds no whole JSON object: {excerpt(text)}")
    return sets[0]


def _objects(text: str, starts: re.Pattern[str]) -> Iterator[Members]:
    """Every whole JSON object, whether in a code fence, in prose or inside another object."""
    decoder = json.JSONDecoder(object_pairs_hook=Members)
    for start in islice(starts.finditer(text), _MAX_OBJECTS):
        try:
            yield decoder.raw_decode(text, start.end())[0]
        except (ValueError, RecursionError):
            continue


def _checked(members: Members, classes: list[str], count: int | None) -> list[Pair]:
    pairs: list[Pair] = []
    for name in classes:
        lists = [texts for key, texts in members if fold(str(key)) == fold(name)]
        if not lists:
            keys = listing(repr(str(key)[:40]) for key, _ in members)
            raise _malformed(f"lacks the class {name!r}; its keys are: {keys}")
        for texts in lists:
            if type(texts) is not list or not all(isinstance(text, str) for text in texts):
                raise _malformed(f"has something other than a list of phrases for {name!r}")
            # "..." stands for phrases that the LLM left out.
            pairs += [(name, text) for text in texts if any(map(str.isalpha, text))]
    try:
        pairs = distinct_pairs("the reply", pairs)
    except LexiscopeError as error:
        raise UnusableReply("malformed", str(error)) from None

    # CLIP reads "Round" as "round", which would then weigh double.
    firsts: dict[Pair, Pair] = {}
    for class_name, text in pairs:
        firsts.setdefault((class_name, fold(text)), (class_name, text))
    phrases = {name: frozenset(pair[1] for pair in firsts if pair[0] == name) for name in classes}
    for name, distinct in phrases.items():
        if 2 * len(distinct) < (count or 1):
            asked = f", of the {count} asked for" if count else ""
            raise _malformed(f"has {counted(len(distinct), 'distinct phrase')} for {name!r}{asked}")
    if len(set(phrases.values())) < len(classes):
        raise _malformed("gives two classes the same descriptors")
    return list(firsts.values())
