"""The verb `run`. A step that fails does not stop the others."""

import shutil
import time
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa

from lexiscope.nightly.config import Config, read_config
from lexiscope.nightly.steps import ALARM, FAILED, Result, Step, Steps
from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.options import DryRun, Option, Options, PathLike
from lexiscope.store.common.reporting import SILENT, Reporter
from lexiscope.store.folder import StoreFolder, scratch_copy, store_root
from lexiscope.store.nights import mark_reported
from lexiscope.store.runs import Run
from lexiscope.store.writer import writing
from lexiscope.wrapper import OpenStore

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


@dataclass(frozen=True)
class RunOptions(Options):
    config: Annotated[PathLike, Option("The TOML file.", "FILE", is_argument=True)] = (
        "lexiscope.toml"
    )
    _: KW_ONLY
    dry_run: DryRun = False


def run(store: OpenStore, options: RunOptions) -> pa.Table:
    """Bring everything that a TOML file declares up to date, and do only what is new.

    A failed step gives the exit status 1. An alarm, of drifted images or of a figure below its
    floor, gives 4. In Python neither raises anything, so look at the column outcome. A store that
    was opened with no path is the file's store from then on.

    Returns
    -------
    step, target, outcome, counts, detail
        There is one row for each step. A run also gives its seconds, and a dry run its disk_bytes.

    Examples
    --------
    >>> store.run("lexiscope.toml", dry_run=True)["step"].to_pylist()
    ['add', 'embed', 'compact', 'disk']
    """
    path = Path(options.config).absolute()
    config = read_config(path)
    if not store.is_named:
        store.folder = StoreFolder(store_root(config.store, path.parent), store.folder.shown)
    return _dry_run(store, config) if options.dry_run else _real_run(store, path, config)


def _real_run(store: OpenStore, path: Path, config: Config) -> pa.Table:
    folder, reporter = store.folder, store.reporter
    record = Run("run", str(path))
    rows: list[dict[str, Any]] = []
    with writing(folder, reporter) as writer:
        outcome = "interrupted"
        try:
            for step in Steps(store, writer, config):
                with record.stage(_name(step)):
                    rows.append(_attempt(step, reporter))
                record.counts.update({f"{step.kind} {n}": v for n, v in rows[-1]["counts"].items()})
            outcomes = {row["outcome"] for row in rows}
            outcome = next((worst for worst in (ALARM, FAILED) if worst in outcomes), "done")
        finally:
            problems = [
                f"{r['step']} {r['target']}: {r['detail']}"
                for r in rows
                if r["outcome"] in (ALARM, FAILED)
            ]
            try:
                with writer.transaction("run") as transaction:
                    record.record(transaction, outcome, "\n".join(problems) or None)
                    if outcome == ALARM:
                        mark_reported(transaction)
            except LexiscopeError as error:  # such as a full disk, which must not hide the steps
                rows.append(_row("record", "", Result(FAILED, detail=str(error)), 0))
    return pa.Table.from_pylist(rows, _SCHEMA).drop_columns("disk_bytes")


def _dry_run(store: OpenStore, config: Config) -> pa.Table:
    """It takes no lock, and writes nothing to the store."""
    from lexiscope.nightly.dry_run import DryRunSteps  # a real night needs none of its imports

    real = store.folder
    store.reporter.note("This is a dry run. It works on a temporary copy, and changes nothing")
    with scratch_copy(real) as folder, writing(folder) as writer:
        rows = [_attempt(step, SILENT) for step in DryRunSteps(store, writer, config)]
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
    detail = f": {result.detail}" if result.detail else ""
    reporter.note(f"{_time()} {_name(step)}: {result.outcome}{detail}")
    return _row(step.kind, step.target, result, time.perf_counter() - started)


def _row(kind: str, target: str, result: Result, seconds: float) -> dict[str, Any]:
    return {"step": kind, "target": target, "seconds": round(seconds, 2), **vars(result)}


def _name(step: Step) -> str:
    return f"{step.kind} {step.target}".strip()


def _time() -> str:
    return clock.now().astimezone().isoformat(timespec="seconds")
