"""Carrying the steps out, one by one, whatever becomes of the others."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lexiscope.jobs.runs import Run
from lexiscope.nightly.schema import Config
from lexiscope.nightly.steps import FAILED, Night, Result, Step
from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import SILENT, Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.upkeep.dry_run import stand_in
from lexiscope.store.writer import writing

if TYPE_CHECKING:
    from lexiscope.api import Lexiscope

_SCHEMA = pa.schema(
    {
        "step": pa.string(),
        "target": pa.string(),
        "outcome": pa.string(),
        "seconds": pa.float64(),
        "counts": pa.map_(pa.string(), pa.int64()),
        "detail": pa.string(),
        "disk_bytes": pa.int64(),
    }
)

_Open = Callable[[StoreFolder], "Lexiscope"]


def run(
    folder: StoreFolder, path: Path, config: Config, open_store: _Open, reporter: Reporter
) -> pa.Table:
    record = Run("run", str(path))
    rows: list[dict[str, Any]] = []
    with writing(folder, reporter) as writer:
        outcome = "interrupted"
        try:
            for step in Night(open_store(folder), writer, config, reporter).steps():
                with record.stage(_name(step)):
                    rows.append(_attempt(step, reporter))
                record.counts.update({f"{step.kind} {n}": v for n, v in rows[-1]["counts"].items()})
            outcome = FAILED if any(row["outcome"] == FAILED for row in rows) else "done"
        finally:
            problems = [
                f"{r['step']} {r['target']}: {r['detail']}" for r in rows if r["outcome"] == FAILED
            ]
            try:
                with writer.transaction("run") as transaction:
                    record.record(transaction, outcome, "\n".join(problems) or None)
            except LexiscopeError as error:  # such as a full disk, which must not hide the steps
                rows.append(_row("record", "", Result(FAILED, detail=str(error)), 0))
    return pa.Table.from_pylist(rows, _SCHEMA).drop_columns("disk_bytes")


def rehearse(real: StoreFolder, config: Config, open_store: _Open, reporter: Reporter) -> pa.Table:
    """It takes no lock, and writes nothing to the store."""
    from lexiscope.nightly.rehearsal import Rehearsal

    reporter.note("A dry run: the lines below tell of a stand-in, and nothing is changed")
    with stand_in(real) as folder, writing(folder) as writer:
        steps = Rehearsal(open_store(folder), writer, config, reporter, real).steps()
        rows = [_attempt(step, SILENT) for step in steps]
    needed = sum(row["disk_bytes"] for row in rows)
    room = shutil.disk_usage(next(p for p in (real.root, *real.root.parents) if p.exists())).free
    disk = f"needs about {needed / 1e6:,.1f} MB, and {room / 1e6:,.0f} MB are free"
    result = Result(FAILED if needed > room else "enough", detail=disk)
    rows.append(_row("disk", str(real.root), result, 0))
    return pa.Table.from_pylist(rows, _SCHEMA).drop_columns("seconds")


def _attempt(step: Step, reporter: Reporter) -> dict[str, Any]:
    started = time.perf_counter()
    reporter.note(f"{_time()} {_name(step)}")
    try:
        result = step.carry_out()
    except (LexiscopeError, OSError) as error:
        result = Result(FAILED, detail=str(error))
    except Exception as error:  # a fault of ours or of a library must not cost the other steps
        result = Result(FAILED, detail=f"unexpected {type(error).__name__}: {error}")
    told = f": {result.detail}" if result.detail else ""
    reporter.note(f"{_time()} {_name(step)}: {result.outcome}{told}")
    return _row(step.kind, step.target, result, time.perf_counter() - started)


def _row(kind: str, target: str, result: Result, seconds: float) -> dict[str, Any]:
    return {"step": kind, "target": target, "seconds": round(seconds, 2), **vars(result)}


def _name(step: Step) -> str:
    return f"{step.kind} {step.target}".strip()


def _time() -> str:
    return clock.now().astimezone().isoformat(timespec="seconds")
