"""The rows that `verify` returns: one for each fault, or for a check that found none."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

import pyarrow as pa

from lexiscope.queries.verifying.contents import check_completeness, check_index, check_keys
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.options import Option, Options
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.data_files import DataFile, damage_to
from lexiscope.store.folder import StoreFolder
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.upkeep.remedies import FROM_BACKUP, REMEDIES

_COLUMNS = ("check", "outcome", "file", "detail", "remedy")
_CONTENTS = {"keys": check_keys, "completeness": check_completeness, "index": check_index}
_Row = tuple[str, str, str | None, str | None, str | None]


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
    checks, damaged = _check(folder, reporter)
    faults = [row for row in checks.to_pylist() if row["outcome"] == "failed"]
    if not options.repair or not faults:
        return checks
    for row in faults:
        reporter.note(f"Found: {row['file'] or row['check']}: {row['detail']}")
    job(folder, damaged, reporter)
    reporter.note("Repaired what could be repaired, and checking again")
    return _check(folder, reporter)[0]


def _check(folder: StoreFolder, reporter: Reporter) -> tuple[pa.Table, list[DataFile]]:
    snapshot = folder.latest()
    damaged: list[DataFile] = []
    rows = list(_check_files(folder, snapshot, damaged, reporter))
    is_readable = not any(file in snapshot.files for file in damaged)
    for name, check in _CONTENTS.items():
        faults = list(check(snapshot, reporter)) if is_readable else []
        for problem, files, lacking in faults:
            damaged += files
            table = files[0].table if files else lacking
            remedy = REMEDIES[table] if table else "restore the store from a backup"
            only = str(folder.root / files[0].path) if len(files) == 1 else None
            rows.append((name, "failed", only, problem, remedy))
        if not faults:
            rows.append((name, "ok" if is_readable else "not run", None, None, None))
        # The later checks rely on the keys.
        is_readable = is_readable and not (faults and check is check_keys)
    schema = pa.schema(dict.fromkeys(_COLUMNS, pa.string()))
    return pa.table(list(zip(*rows, strict=True)), schema=schema), damaged


def _check_files(
    folder: StoreFolder, snapshot: Snapshot, damaged: list[DataFile], reporter: Reporter
) -> Iterator[_Row]:
    """Those of the snapshot and of its pins."""
    pinned, faults = {}, 0
    for name in snapshot.pins:
        try:
            pinned[name] = {file.path: file for file in folder.find(snapshot.pins[name]).files}
        except LexiscopeError as error:
            faults += 1
            path = str(folder.snapshot_path(snapshot.pins[name]))
            yield "checksums", "failed", path, f"pin {name!r}: {error}", FROM_BACKUP
    own = {file.path: file for file in snapshot.files}
    files = {path: file for some in (own, *pinned.values()) for path, file in some.items()}
    with reporter.progress("Checking files", len(files)) as advance:
        for path, file in files.items():
            if damage := damage_to(folder.root, file):
                faults += 1
                damaged.append(file)
                pins = [name for name, some in pinned.items() if path in some]
                held = f"{counted(file.rows, 'row')} of {file.table}"
                held += f" for {file.partition}" if file.partition else ""
                detail = f"{damage}; it held {held}" + (f"; pinned as {listing(pins)}" * bool(pins))
                rebuild = REMEDIES.get(file.table) if path in own else None
                remedy = f"{FROM_BACKUP}; or {rebuild}" if rebuild else FROM_BACKUP
                yield "checksums", "failed", str(folder.root / path), detail, remedy
            advance(1)
    if not faults:
        size = sum(file.size for file in files.values()) / 1e6
        yield "checksums", "ok", None, f"{counted(len(files), 'file')}, {size:,.1f} MB", None
