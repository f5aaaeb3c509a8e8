"""Checking the values of a source's options, and giving each one spelling to be stored in."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from lexiscope.jobs.ingest.tables.cells import label_key
from lexiscope.jobs.ingest.tables.python_tables import from_data_frame, is_data_frame
from lexiscope.jobs.io.paths import absolute
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.names import split_name
from lexiscope.store.common.options import Names, PathLike, as_text, listed

Role = Literal["split", "class", "group", "skip"]  # of one level of folders
USUAL_LAYOUTS = "unlabelled, class, split-class, split"
# The centre and the width, in Hounsfield units.
WINDOWS = {"lung": (-600, 1500), "bone": (400, 1800), "soft-tissue": (40, 400), "brain": (40, 80)}
SLICES = ("all", "masked", "largest", "middle")


def files(paths: PathLike | Sequence[PathLike]) -> list[str]:
    named = (os.fspath(path) for path in listed(paths) if path != "")
    return list(
        dict.fromkeys(p if "://" in p else str(Path(p).expanduser().absolute()) for p in named)
    )


def tables(name: str, given: Any) -> list[str]:
    """Files, or tables in Python, which are known by their place in the list."""
    some = enumerate([given] if is_data_frame(given) else listed(given), start=1)
    return files([from_data_frame(f"{name}-{n}", t) if is_data_frame(t) else t for n, t in some])


def folders(given: PathLike | Sequence[PathLike]) -> list[str]:
    """Spelled as a source is, so that it shows whether they are inside one."""
    return list(dict.fromkeys(map(absolute, files(given))))


def layout_roles(layout: str) -> list[Role]:
    known: dict[str, Role] = {role: role for role in get_args(Role)}
    names = [] if layout in ("", "unlabelled") else layout.split("-")
    if not known.keys() >= set(names) or any(names.count(n) > 1 for n in names if n != "skip"):
        raise UsageError(
            f"unknown layout {layout!r}; choose from: {USUAL_LAYOUTS}, or join split, class, group "
            "and skip with '-', in the order of the folders"
        )
    return [known[name] for name in names]


def layout(given: str) -> str:
    layout_roles(given)
    return given


def renamings(given: Mapping[str, str] | Names) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {as_text(old): as_text(new) for old, new in given.items()}
    renamed: dict[str, str] = {}
    for text in map(str, filter(None, listed(given))):
        old, equals, new = text.rpartition("=")
        if not equals or label_key(old) in map(label_key, renamed):
            raise UsageError(f"--relabel takes OLD=NEW, once for each old label, not {text!r}")
        renamed[old] = new
    return renamed


def split_lists(given: Mapping[str, PathLike] | Names) -> dict[str, str]:
    if isinstance(given, Mapping):
        given = [f"{name}={os.fspath(path)}" for name, path in given.items()]
    lists: dict[str, str] = {}
    for text in map(as_text, filter(None, listed(given))):
        name, _, path = text.partition("=")
        if not name.strip() or not path or split_name(name) in lists:
            raise UsageError(f"--split-list takes NAME=FILE, once for each split, not {text!r}")
        lists[split_name(name)] = files(path)[0]
    return lists


def centre_and_width(window: str) -> tuple[float, float]:
    if window in WINDOWS:
        return WINDOWS[window]
    try:
        centre, width = map(float, window.replace("\N{MINUS SIGN}", "-").split(","))
    except ValueError:
        centre = width = math.nan
    if not (math.isfinite(centre + width) and width > 1):
        raise UsageError(
            f"--window takes {listing(WINDOWS)}, or CENTRE,WIDTH such as -600,1500 with a width "
            f"above 1, not {window!r}"
        )
    return centre, width


def window(given: Any) -> str:
    text = given if isinstance(given, str) else ",".join(map(str, given))
    if not text:
        return text
    numbers = centre_and_width(re.sub(r"(?<=[a-z])[ _]", "-", text.strip().lower()))
    named = (name for name, usual in WINDOWS.items() if usual == numbers)
    return next(named, "{:.10g},{:.10g}".format(*numbers))


def slices(given: str) -> str:
    if given and given not in SLICES:
        raise UsageError(f"unknown slices {given!r}; choose from: {listing(SLICES)}")
    return given
