"""The commands that keep a store going: the nightly run, checks, compaction, pins and removal."""

from pathlib import Path
from typing import Annotated

import typer

from lexiscope.cli.options import NEW_FAILURES_STATUS, Output, RowFormat, Store, open_store
from lexiscope.render.output import Destination
from lexiscope.store.upkeep.history import KEEP_DAYS
from lexiscope.store.upkeep.removals import Kind

_DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done; do nothing.")]


def run(
    context: typer.Context,
    config: Annotated[
        Path, typer.Argument(metavar="[FILE]", help="What the store should hold.")
    ] = Path("lexiscope.toml"),
    dry_run: _DryRun = False,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Bring everything that a TOML file declares up to date."""
    destination = Destination(row_format, output)
    steps = open_store(context, store).run(config, dry_run=dry_run)
    destination.write(steps)
    if "failed" in steps["outcome"].to_pylist():
        raise typer.Exit(1)
    if any(name == "new_failures" for counts in steps["counts"].to_pylist() for name, _ in counts):
        raise typer.Exit(NEW_FAILURES_STATUS)


def verify(
    context: typer.Context,
    repair: Annotated[
        bool, typer.Option("--repair", help="Drop damaged files, and rebuild what can be.")
    ] = False,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Check every file, the keys, the similarities and the index."""
    destination = Destination(row_format, output)
    checks = open_store(context, store).verify(repair=repair)
    destination.write(checks)
    if set(checks["outcome"].to_pylist()) != {"ok"}:
        raise typer.Exit(1)


def compact(
    context: typer.Context,
    keep_days: Annotated[
        float, typer.Option(help="How long a superseded snapshot stays readable.")
    ] = KEEP_DAYS,
    erase: Annotated[
        bool, typer.Option("--erase", help="Erase what was removed, even from pinned snapshots.")
    ] = False,
    dry_run: _DryRun = False,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Merge small files, and free those that no retained snapshot needs."""
    Destination(row_format, output).write(
        open_store(context, store).compact(keep_days=keep_days, erase=erase, dry_run=dry_run)
    )


def pin(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="With none, the pins are listed.")
    ] = None,
    snapshot: Annotated[
        str | None, typer.Option(metavar="N", help="The snapshot to keep; default: the newest.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take the pin away.")] = False,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Keep a snapshot for good, under a name that --snapshot takes."""
    Destination(row_format, output).write(
        open_store(context, store).pin(name, snapshot=snapshot, remove=remove)
    )


def remove(
    context: typer.Context,
    kind: Annotated[Kind, typer.Argument(help="What to remove.")],
    name: Annotated[str, typer.Argument(metavar="NAME", help="The dataset, set or model.")],
    members: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="The dataset's images or groups.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let it be added again.")] = False,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Take something out of the store, and keep later jobs from bringing it back."""
    Destination(row_format, output).write(
        open_store(context, store).remove(kind, name, members, undo=undo)
    )
