"""Importing a descriptor file or a built-in set."""

from collections import Counter
from pathlib import Path

import pyarrow as pa

from lexiscope.jobs.descriptors import builtin_sets
from lexiscope.jobs.descriptors.files import Pair, read_descriptors
from lexiscope.jobs.descriptors.sets import check_set_name, distinct_pairs, store_set, stored_set
from lexiscope.store.common.errors import LexiscopeError, unknown
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.folder import StoreFolder
from lexiscope.store.upkeep.removals import Removals
from lexiscope.store.writer import writing


def import_descriptors(
    folder: StoreFolder, source: str, name: str | None, positive: str | None, reporter: Reporter
) -> pa.Table:
    """Return the number of descriptors in each class of the set."""
    own_name, pairs, origin = _read(source)
    name = own_name if name is None else name
    check_set_name(name)
    classes = {fold(class_name): class_name for class_name, _ in pairs if class_name}
    if positive is not None and fold(positive) not in classes:
        raise unknown("class", positive, classes.values())
    chosen = next(iter(classes.values()), None) if positive is None else classes[fold(positive)]

    with (
        writing(folder, reporter) as writer,
        writer.transaction("descriptors import") as transaction,
    ):
        Removals(transaction.snapshot).refuse("set", name)
        stored = stored_set(transaction.snapshot, name)
        if stored is None:
            store_set(transaction, name, pairs, chosen, origin)
        else:
            stored_pairs, stored_positive = stored
            if set(stored_pairs) != set(pairs):
                raise LexiscopeError(
                    f"the set {name!r} already holds other descriptors, and a set never changes; "
                    "choose another --name"
                )
            if positive is not None and chosen != stored_positive:
                raise LexiscopeError(
                    f"the set {name!r} already has the positive class {stored_positive!r}; "
                    "choose another --name, or give --positive to the analysis"
                )
            chosen = stored_positive
    outcome = "imported" if stored is None else "already in the store"
    reporter.note(f"{name}: {counted(len(pairs), 'descriptor')} from {origin}, {outcome}")
    sizes = Counter(class_name for class_name, _ in pairs)
    return pa.table(
        {
            "set_name": [name] * len(sizes),
            "class": pa.array(list(sizes), pa.string()),
            "descriptors": list(sizes.values()),
            "is_positive": [chosen is not None and class_name == chosen for class_name in sizes],
        }
    )


def _read(source: str) -> tuple[str, list[Pair], str]:
    """The source's own name, its descriptors, and the origin to record."""
    if source.startswith(builtin_sets.PREFIX):
        name = source.removeprefix(builtin_sets.PREFIX)
        return name, *builtin_sets.read_builtin(name)
    path = Path(source).expanduser()
    return path.stem, distinct_pairs(str(path), read_descriptors(path)), path.name
