"""Finding the descriptor sets that an analysis names."""

from collections import defaultdict
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.metrics import Flags
from lexiscope.store.errors import LexiscopeError, listing, unknown
from lexiscope.store.names import fold
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import DESCRIPTORS, SETS
from lexiscope.store.vectors import Keys


@dataclass(frozen=True)
class TwoClassSet:
    name: str
    positive: str
    negative: str
    descriptors: list[str]
    text_keys: Keys
    for_positive: Flags


def find_sets(
    snapshot: Snapshot, pattern: str, positive: str | None, *, pool: bool
) -> list[TwoClassSet]:
    """Each set that the glob matches, or with `pool` their union."""
    stored = snapshot.read(SETS)
    positives = dict(
        zip(*stored.select(["set_name", "positive"]).to_pydict().values(), strict=True)
    )
    names = sorted(name for name in positives if fnmatchcase(name, pattern))
    if not names:
        raise unknown("set", pattern, positives, hint="run `lexiscope descriptors import`")
    rows = snapshot.read(DESCRIPTORS).filter(pc.field("set_name").isin(pa.array(names)))
    members = defaultdict(list)
    for row in rows.sort_by("position").to_pylist():
        members[row["set_name"]].append(row)
    if not pool:
        return [_two_classes(name, members[name], positive or positives[name]) for name in names]

    own = {fold(positives[name]): positives[name] for name in names if positives[name]}
    if positive is None and len(own) > 1:
        raise LexiscopeError(
            f"the sets in {pattern!r} have different positive classes; "
            f"choose with --positive: {listing(own.values())}"
        )
    union = [row for name in names for row in members[name]]
    return [_two_classes(pattern, union, positive or next(iter(own.values()), None))]


def _two_classes(name: str, rows: list[dict[str, Any]], positive: str | None) -> TwoClassSet:
    classes: dict[str, str] = {}
    keys: dict[tuple[str, str], int] = {}
    for row in rows:
        if row["class_name"]:
            classes.setdefault(fold(row["class_name"]), row["class_name"])
            keys[fold(row["class_name"]), row["descriptor"]] = row["text_key"]
    if len(classes) != 2 or positive is None:
        raise LexiscopeError(
            f"this analysis needs a set of two classes, and {name!r} has {len(classes)}: "
            f"{listing(classes.values())}"
        )
    if fold(positive) not in classes:
        raise unknown("class", positive, classes.values())
    (negative,) = classes.keys() - {fold(positive)}
    return TwoClassSet(
        name=name,
        positive=classes[fold(positive)],
        negative=classes[negative],
        descriptors=[descriptor for _, descriptor in keys],
        text_keys=np.array(list(keys.values()), np.int32),
        for_positive=np.array([class_name != negative for class_name, _ in keys]),
    )
