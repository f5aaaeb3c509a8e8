"""Ways to fit a classifier. A file here that defines `METHOD` is a method of the file's name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.tasks import Task
from lexiscope.queries.data.features import Features
from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.plugins import Plugins


@dataclass(frozen=True)
class Training:
    """All that a method sees before a draw. It holds no label and no test image."""

    task: Task
    images: Features
    phrases: int


@dataclass(frozen=True)
class Draw:
    """The labelled images for one fit of one class against the rest."""

    rows: Indices  # of the training images
    positive: Flags  # which of those are of the target class
    target: int


Fit = Callable[[Draw], DecisionFunction]
# From the drawn rows and their labels: a function for each of `Task.targets`, and the cut-offs.
JointFit = Callable[[Indices, Indices], tuple[list[DecisionFunction], Floats]]


@dataclass(frozen=True)
class Joint:
    """Marks a `prepare` that fits all classes at once."""

    prepare: Callable[[Training], JointFit]


@dataclass(frozen=True)
class Method:
    """`prepare` does the work that all draws share, and returns the function that fits one."""

    prepare: Callable[[Training], Fit] | Joint
    # "set": each set, with its classes. "pool": the phrases of all matching sets together.
    descriptors: Literal["set", "pool", "none"]
    zero_shot: Callable[[Task, int], DecisionFunction] | None = None
    phrases: int = 0  # how many it picks by default, if it picks
    phrases_per_class: int = 0  # or this many times the classes, if that is more
    uses_unlabelled: bool = False
    uses_layers: bool = False


_METHODS = Plugins[Method](__name__, "METHOD")


def method_names() -> list[str]:
    return list(_METHODS)


def find_method(name: str) -> Method:
    if name not in _METHODS:
        raise UsageError(f"unknown method {name!r}; choose from: {listing(_METHODS)}")
    return _METHODS[name]
