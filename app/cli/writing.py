"""The commands that embed."""

from pathlib import Path
from typing import Annotated

import typer

from lexiscope.cli.options import (
    NEW_FAILURES_STATUS,
    Output,
    RowFormat,
    Store,
    named_store,
    open_store,
)
from lexiscope.render.output import Destination


def embed(
    context: typer.Context,
    model: Annotated[
        str | None,
        typer.Option(
            help="ARCH/WEIGHTS, ARCH/FILE, hf-hub:REPO or local-dir:DIR; default: the store's."
        ),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda or cuda:N; default: a GPU if there is one.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="Images in a batch.")] = None,
    workers: Annotated[int | None, typer.Option(help="Decoding processes.")] = None,
    engine: Annotated[
        str, typer.Option(help="local, or ray for several GPUs or machines.")
    ] = "local",
    ray_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A cluster's head; default: start one.")
    ] = None,
    reindex: Annotated[
        bool, typer.Option("--reindex", help="Build the approximate index anew.")
    ] = False,
    fp32: Annotated[bool, typer.Option("--fp32", help="Use full precision on a GPU too.")] = False,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Embed every new image and descriptor, and extend the similarities."""
    destination = Destination(row_format, output)
    result = open_store(context, store).embed(
        model,
        device=device,
        batch_size=batch_size,
        workers=workers,
        fp32=fp32,
        reindex=reindex,
        engine=engine,
        ray_address=ray_address,
    )
    destination.write(result)
    if any(result["new_failures"].to_pylist()):
        raise typer.Exit(NEW_FAILURES_STATUS)


def demo(
    context: typer.Context,
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A new folder for the images and their store.")
    ] = Path("lexiscope-demo"),
    store: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: DIR/store.")] = None,
) -> None:
    """Run the whole pipeline on synthetic phantoms, with a real model."""
    from lexiscope.demo import run_demo

    run_demo(folder, named_store(context, store))
