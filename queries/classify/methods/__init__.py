"""Ways to fit a classifier. A file here that defines `METHOD` is a method of the file's name."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from lexiscope.queries.classify.classifier import Rule
from lexiscope.queries.classify.tasks import Task
from lexiscope.queries.data.features import Features
from lexiscope.queries.stats.metrics import Flags, Indices
from lexiscope.store.common.errors import UsageError, listing


@dataclass(frozen=True)
class Training:
    """All that a method sees before a draw. It holds no label and no test image."""

    task: Task
    images: Features
    phrases: int


@dataclass(frozen=True)
class Draw:
    rows: Indices  # of the training images
    positive: Flags  # which of those are of the target class
    target: int


Fit = Callable[[Draw], Rule]


@dataclass(frozen=True)
class Method:
    prepare: Callable[[Training], Fit]
    # "set": each set, with its classes. "pool": the phrases of all matching sets together.
    descriptors: Literal["set", "pool", "none"]
    zero_shot: Callable[[Task, int], Rule] | None = None
    phrases: int = 0  # how many it picks by default, if it picks
    uses_unlabelled: bool = False


def method_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def find_method(name: str) -> Method:
    if name not in method_names():
        raise UsageError(f"unknown method {name!r}; choose from: {listing(method_names())}")
    method: Method = importlib.import_module(f"{__name__}.{name}").METHOD
    return method
