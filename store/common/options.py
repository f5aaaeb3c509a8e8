"""How a verb declares its options: once, as a typed model with defaults, limits and help.

    @dataclass(frozen=True)
    class AuditOptions(Options):
        dataset: Dataset
        _: KW_ONLY
        similarity: Annotated[float | None, Option("Link images.", above=0, maximum=1)] = None

The command line, the Python method, the nightly file and the reference page are made from that.
It is not a pydantic model, because importing pydantic would slow every quick command.
"""

import inspect
import math
import operator
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from difflib import get_close_matches
from functools import cache, cached_property, reduce
from numbers import Number
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, cast, get_args, get_origin

from lexiscope.store.common.errors import OptionError, UsageError, listing
from lexiscope.store.common.names import split_name

PathLike = str | os.PathLike[str]
Names = Sequence[str]  # one text counts as a list of one

_LIMITS = {
    "minimum": operator.ge,
    "above": operator.gt,
    "maximum": operator.le,
    "below": operator.lt,
}


@dataclass(frozen=True)
class Option:
    """What the type and the default do not say."""

    help: str
    metavar: str | None = None
    flag: str | None = None  # if not the name: "--split", "--pad/--no-pad" or "--one --alias"
    is_argument: bool = False  # on the command line it stands without a flag
    is_output: bool = False  # a file that the verb replaces
    minimum: float | None = None
    above: float | None = None
    maximum: float | None = None
    below: float | None = None
    # Checks a value and gives its usual form. It must accept that form too.
    parse: Callable[[Any], Any] | None = None

    @property
    def limits(self) -> str:
        """In words; empty if there are none."""
        if self.minimum is not None and self.maximum is not None:
            return f"from {self.minimum:,} to {self.maximum:,}"
        forms = ("{:,} or more", "above {:,}", "at most {:,}", "below {:,}")
        limits = zip(forms, (getattr(self, name) for name in _LIMITS), strict=True)
        return " and ".join(form.format(limit) for form, limit in limits if limit is not None)

    def allows(self, number: float) -> bool:
        limits = ((holds, getattr(self, name)) for name, holds in _LIMITS.items())
        return number != math.inf and all(at is None or holds(number, at) for holds, at in limits)


@dataclass(frozen=True)
class Parameter:
    """One option of one verb."""

    name: str
    annotation: Any
    default: Any  # MISSING if it is required
    is_positional: bool  # in Python
    option: Option

    @cached_property
    def type(self) -> Any:
        """The annotation without None."""
        return reduce(operator.or_, (t for t in _members(self.annotation) if t is not NoneType))

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    @property
    def is_repeatable(self) -> bool:
        # An argument that may be a dict in Python is still one word.
        kinds = (Sequence,) if self.option.is_argument else (Sequence, Mapping)
        return any(get_origin(member) in kinds for member in _members(self.type))

    @property
    def is_path(self) -> bool:
        return "PathLike" in repr(self.type)

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.type) if get_origin(self.type) is Literal else ()

    @property
    def flags(self) -> list[str]:
        return (self.option.flag or f"--{self.name.replace('_', '-')}").split()

    @property
    def spelling(self) -> str:
        """On the command line."""
        if self.option.is_argument:
            return self.option.metavar or self.name.upper()
        return self.flags[0].partition("/")[0]

    @property
    def usage(self) -> str:
        """Of an argument."""
        optional = f"[{self.spelling}]" + "..." * self.is_repeatable
        return self.spelling if self.is_required else optional

    def checked(self, given: Any) -> Any:
        """The value in its usual form. None stands for the default."""
        value = self.default if given is None else given
        if value is MISSING:
            raise OptionError(self.name, self.spelling, "is required")
        if value is None:
            return None
        if self.choices and value not in self.choices:
            raise UsageError(f"unknown {self.name} {value!r}; choose from: {listing(self.choices)}")
        convert, expected = _TYPES.get(self.type, (lambda same: same, ""))
        try:
            value = convert(value)
            value = self.option.parse(value) if self.option.parse else value
        except TypeError:
            problem = f"must be {expected}, not {given!r}" if expected else f"cannot be {given!r}"
            raise OptionError(self.name, self.spelling, problem) from None
        if self.option.limits and not self.option.allows(value):
            problem = f"must be {self.option.limits}, not {given}"
            raise OptionError(self.name, self.spelling, problem)
        return value


@dataclass(frozen=True)
class Options:
    """A verb's options. The values are checked when it is made.

    A subclass that has rules between its options extends `__post_init__`.
    """

    def __post_init__(self) -> None:
        for name, parameter in parameters(type(self)).items():
            object.__setattr__(self, name, parameter.checked(getattr(self, name)))

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """From what a user gave, by name."""
        known = parameters(cls)
        for name in given:
            if name not in known:
                raise unknown_option(name, known)
        return cls(**{name: given.get(name) for name in known})

    @classmethod
    def taken_from(cls, other: "Options", **changes: Any) -> Self:
        """With those values of another model that this one also has."""
        shared = {name: value for name, value in vars(other).items() if name in parameters(cls)}
        return cls(**shared | changes)

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def refuse_given(self, cause: str, *names: str) -> None:
        """These options have no effect beside the option `cause`."""
        for name in names:
            parameter = parameters(type(self))[name]
            if getattr(self, name) != parameter.checked(None):
                raise UsageError(f"{parameter.spelling} has no effect with {cause}; leave it out")

    def refuse_unused(
        self, kind: str, users: Mapping[str, Sequence[str]], chosen: Collection[str]
    ) -> None:
        """`users` has, for some options, the methods or designs on which they have an effect."""
        for name, allowed in users.items():
            parameter = parameters(type(self))[name]
            if getattr(self, name) != parameter.default and not set(allowed) & set(chosen):
                raise UsageError(f"{parameter.spelling} is for {kind}{' or '.join(allowed)}")


def parameters(model: type[Options]) -> dict[str, Parameter]:
    """The positional ones first, and then a model's own before those that it inherits."""
    return _parameters(cast(Any, model))


@cache
def _parameters(model: Any) -> dict[str, Parameter]:
    assert "__dataclass_fields__" in vars(model), f"{model.__name__} needs @dataclass"
    declared = [name for base in model.__mro__ for name in inspect.get_annotations(base)]
    ordered = sorted(fields(model), key=lambda f: 1 + declared.index(f.name) if f.kw_only else 0)
    return {
        field.name: Parameter(field.name, annotation, field.default, not field.kw_only, option)
        for field in ordered
        for annotation, option in [get_args(field.type)]
    }


def advice(name: str, known: Collection[str]) -> str:
    likely = get_close_matches(name, known, n=1)
    return f"did you mean {likely[0]}?" if likely else f"choose from: {', '.join(known)}"


def unknown_option(name: str, known: Collection[str]) -> OptionError:
    return OptionError(name, name, f"is an unknown option; {advice(name, known)}")


def listed(value: Any) -> list[Any]:
    if isinstance(value, Mapping):  # its keys alone would say something else
        raise TypeError
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def words(value: Any) -> list[str]:
    """The distinct words of a list, or of text with commas, in lower case."""
    found = (word.strip().lower() for item in listed(value) for word in as_text(item).split(","))
    return list(dict.fromkeys(found))


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _of_type(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise TypeError
    return value


def as_text(value: Any) -> str:
    """Of a name or a label, which in Python may be a number."""
    if value is None or (isinstance(value, Iterable) and not isinstance(value, str)):
        raise TypeError
    return str(value)


def _flag(value: Any) -> bool:
    if isinstance(value, float) or value not in (True, False):
        raise TypeError
    return bool(value)


_TYPES: dict[Any, tuple[Callable[[Any], Any], str]] = {
    bool: (_flag, "true or false"),
    int: (lambda value: operator.index(_of_type(value, object)), "a whole number"),
    float: (lambda value: float(_of_type(value, Number)), "a number"),
    str: (lambda value: _of_type(value, str), "text"),
    PathLike: (os.path.expanduser, "a path"),
    Names: (lambda value: list(map(as_text, listed(value))), "text or a list"),
}


def _seed(seed: int) -> int:
    if not 0 <= seed < 2**63:
        raise UsageError(f"--seed must be from 0 to 2**63 - 1, not {seed}")
    return seed


def _device(device: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise UsageError(f"unknown device {device!r}; choose from: cpu, cuda, cuda:N")
    return device


def _png(path: str) -> str:
    if not path.lower().endswith(".png"):
        raise UsageError(f"--pictures takes a .png file, not {path}")
    return path


def split_names(names: Names) -> list[str]:
    return list(dict.fromkeys(map(split_name, names)))


# Options that several verbs have.
Dataset = Annotated[str, Option("The dataset's name.", is_argument=True)]
Model = Annotated[str | None, Option("The model to use, if the store has several.", "NAME")]
Seed = Annotated[int, Option("The seed for every random choice.", parse=_seed)]
Pool = Annotated[bool, Option("Join all the matching sets into one.")]
Positive = Annotated[
    str | None, Option("The positive class, of two. By default it is that of the set.", "CLASS")
]
IgnoreLabels = Annotated[
    Names, Option("Leave out the images with this label.", "LABEL", "--ignore-label")
]
Splits = Annotated[
    Names, Option("Use only the images of this split.", "NAME", "--split", parse=split_names)
]
AnySplits = Annotated[
    Names,
    Option(
        "Use only the images of this split. Nothing is fitted, so the three flags mean the same.",
        "NAME",
        "--split --train-split --test-split",
        parse=split_names,
    ),
]
DEVICE = Option(
    "cpu, cuda or cuda:N. By default it is a GPU, if there is one.", "NAME", parse=_device
)
DryRun = Annotated[bool, Option("Say what would be done, and change nothing.")]
MAX_PICTURES = 200
# The wrapper draws them, since a query may not open an image.
Pictures = Annotated[
    PathLike | None,
    Option(
        f"Also draw the images, up to {MAX_PICTURES}, as a captioned sheet in this PNG file.",
        "FILE.png",
        is_output=True,
        parse=_png,
    ),
]
