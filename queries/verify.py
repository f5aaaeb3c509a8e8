"""The verb `verify`: check the store, and repair it if asked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import pyarrow as pa

from lexiscope.store.common.options import Option, Options
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.data_files import DataFile
from lexiscope.store.folder import StoreFolder
from lexiscope.store.upkeep.checks import check_store

Repair = Callable[[StoreFolder, list[DataFile], Reporter], None]


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(Options):
    repair: Annotated[bool, Option("Drop damaged files, and rebuild what can be rebuilt.")] = False


def verify(
    folder: StoreFolder, options: VerifyOptions, reporter: Reporter, job: Repair
) -> pa.Table:
    """Check every file's checksum, the keys, the similarities and the index.

    A fault gives the exit status 1. In Python it raises nothing, so look at the column outcome.

    Returns
    -------
    check, outcome, file, detail, remedy
        There is one row for each fault, and one for each check that found none.

    Examples
    --------
    >>> set(store.verify()["outcome"].to_pylist())
    {'ok'}
    """
    checks, damaged = check_store(folder, reporter)
    faults = [row for row in checks.to_pylist() if row["outcome"] == "failed"]
    if not options.repair or not faults:
        return checks
    for row in faults:
        reporter.note(f"Found: {row['file'] or row['check']}: {row['detail']}")
    job(folder, damaged, reporter)
    reporter.note("Repaired what could be repaired. Checking the store again")
    return check_store(folder, reporter)[0]
