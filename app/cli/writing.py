"""The commands that catalogue and embed images."""

from pathlib import Path
from typing import Annotated

import typer

from lexiscope.cli.options import Dataset, Output, RowFormat, Store, named_store, open_store
from lexiscope.jobs.sources.listing import Layout
from lexiscope.output import Destination

NEW_FAILURES_STATUS = 3

_Column = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The manifest's column for this, if not a usual name."),
]


def add(
    context: typer.Context,
    dataset: Dataset,
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A folder of images, or a CSV or TSV manifest.")
    ],
    split: Annotated[str | None, typer.Option(help="The split of all these images.")] = None,
    layout: Annotated[Layout | None, typer.Option(help="What the folder names mean.")] = None,
    margin: Annotated[
        int | None, typer.Option(help="Pixels kept around a mask's box; default 20.")
    ] = None,
    root: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the manifest's paths start.")
    ] = None,
    path_column: _Column = None,
    id_column: _Column = None,
    label_column: _Column = None,
    split_column: _Column = None,
    mask_column: _Column = None,
    group_column: _Column = None,
    concepts: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Each image's concepts, or a folder of such; repeatable."
        ),
    ] = None,
    metadata: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Further columns by id, such as modality; repeatable."),
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Accept that over a tenth of the files have gone.")
    ] = False,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Catalogue a source of images, or bring it up to date."""
    Destination(row_format, output).write(
        open_store(context, store).add(
            dataset,
            source,
            split=split,
            layout=layout,
            margin=margin,
            root=root,
            path_column=path_column,
            id_column=id_column,
            label_column=label_column,
            split_column=split_column,
            mask_column=mask_column,
            group_column=group_column,
            concepts=concepts,
            metadata=metadata,
            prune=prune,
        )
    )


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
        model, device=device, batch_size=batch_size, workers=workers, fp32=fp32, reindex=reindex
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
