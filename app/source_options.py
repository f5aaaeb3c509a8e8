"""The options of `add`, as the API takes them."""

import operator
import os
from collections.abc import Mapping
from typing import Any, TypedDict

from lexiscope.arguments import Names, PathLike, Paths, absolute_paths, listed
from lexiscope.jobs.ingest.listing import Layout, SourceOptions
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.names import fold


class RowOptions(TypedDict, total=False):
    """What a table's rows mean, named as on the command line."""

    root: PathLike | None
    path_column: str | None
    id_column: str | None
    label_column: str | None
    split_column: str | None
    group_column: str | None
    group_pattern: str | None
    split: str | None
    test_fraction: float | None
    seed: int | None


class AddOptions(RowOptions, total=False):
    layout: Layout | None
    margin: int | None
    pad: bool | None
    sheet: str | None
    mask_column: str | None
    frame_column: str | None
    relabel: Mapping[str, str] | Names
    ignore_labels: Names
    concepts: Paths
    metadata: Paths


def source_options(options: Mapping[str, Any], allowed: type[RowOptions]) -> SourceOptions:
    for name in options.keys() - allowed.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    convert: dict[str, Any] = {
        "root": os.fspath,
        "margin": operator.index,
        "seed": operator.index,
        "test_fraction": float,
        "relabel": _renamings,
        "ignore_labels": lambda names: [str(name) for name in listed(names) if name != ""],
        "concepts": absolute_paths,
        "metadata": absolute_paths,
    }
    given = {name: value for name, value in options.items() if value is not None}
    return SourceOptions(**{n: convert[n](v) if n in convert else v for n, v in given.items()})


def _renamings(given: Mapping[str, str] | Names) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {str(old): str(new) for old, new in given.items()}
    renamings: dict[str, str] = {}
    for text in filter(None, listed(given)):
        old, equals, new = text.rpartition("=")
        if not equals or not old.strip() or fold(old) in map(fold, renamings):
            raise UsageError(f"--relabel takes OLD=NEW, each old label once, not {text!r}")
        renamings[old] = new
    return renamings
