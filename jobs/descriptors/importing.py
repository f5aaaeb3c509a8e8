"""Importing a descriptor file or a built-in set."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

import pyarrow as pa

from lexiscope.jobs.descriptors import builtin_sets
from lexiscope.jobs.descriptors.files import dict_descriptors, read_descriptors
from lexiscope.store.common.errors import LexiscopeError, unknown
from lexiscope.store.common.names import fold
from lexiscope.store.common.options import Names, Option, Options, PathLike
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.descriptor_sets import (
    Pair,
    check_set_name,
    distinct_pairs,
    read_sets,
    store_set,
)
from lexiscope.store.folder import StoreFolder
from lexiscope.store.upkeep.removals import Removals
from lexiscope.store.writer import writing

_DICT_NAME = "descriptors"


@dataclass(frozen=True)
class ImportDescriptorsOptions(Options):
    source: Annotated[
        PathLike | Mapping[str, Names],
        Option(
            "A JSON, YAML or CSV file, or a saved classifier; or builtin: and one of chest-xray, "
            "breast-ultrasound, shape, bank, bank-2 and control. In Python, it may be a dict of "
            "each class's descriptors.",
            "FILE",
            is_argument=True,
            parse=lambda given: given if isinstance(given, Mapping) else os.path.expanduser(given),  # noqa: PTH111
        ),
    ]
    name: Annotated[
        str | None,
        Option(
            "The set's name, without *, ? or [. By default it is the file's name without its "
            "ending, and for a dict it is descriptors.",
            "SET",
        ),
    ] = None
    _: KW_ONLY
    positive: Annotated[
        str | None, Option("The positive class; by default the first.", "CLASS")
    ] = None

    @property
    def set_name(self) -> str:
        source = _DICT_NAME if isinstance(self.source, Mapping) else os.fspath(self.source)
        is_builtin = source.startswith(builtin_sets.PREFIX)
        usual = source.removeprefix(builtin_sets.PREFIX) if is_builtin else Path(source).stem
        return usual if self.name is None else self.name


def import_descriptors(
    folder: StoreFolder, options: ImportDescriptorsOptions, reporter: Reporter
) -> pa.Table:
    """Store a file of descriptors, or a built-in set, as a set.

    A set never changes. The same import again does nothing, and other descriptors under a name
    that is taken are refused.

    Returns
    -------
    set_name, class, descriptors, is_positive
        The number of descriptors in each class.

    Examples
    --------
    >>> store.import_descriptors("builtin:chest-xray")["class"].to_pylist()
    ['pneumonia', 'normal']
    """
    name, positive = options.set_name, options.positive
    pairs, origin = _read(options.source)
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
        stored = read_sets(transaction.snapshot, [name])
        if not stored:
            store_set(transaction, name, pairs, chosen, origin)
        else:
            if set(stored[0].pairs) != set(pairs):
                raise LexiscopeError(
                    f"the set {name!r} already holds other descriptors, and a set never changes; "
                    "choose another --name"
                )
            if positive is not None and chosen != stored[0].positive:
                raise LexiscopeError(
                    f"the set {name!r} already has the positive class {stored[0].positive!r}; "
                    "choose another --name, or give --positive to the analysis"
                )
            chosen = stored[0].positive
    outcome = "already in the store" if stored else "imported"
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


def _read(given: PathLike | Mapping[str, Names]) -> tuple[list[Pair], str]:
    """The descriptors, and the origin to record."""
    if isinstance(given, Mapping):
        return distinct_pairs("the dict", dict_descriptors(given)), "Python"
    source = os.fspath(given)
    if source.startswith(builtin_sets.PREFIX):
        return builtin_sets.read_builtin(source.removeprefix(builtin_sets.PREFIX))
    path = Path(source)
    return distinct_pairs(str(path), read_descriptors(path)), path.name
