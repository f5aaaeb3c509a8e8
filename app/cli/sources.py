"""The commands that bring images and vectors into a store."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lexiscope.cli.options import Dataset, IgnoreLabels, Output, RowFormat, Store, open_store
from lexiscope.cli.shared_options import sharing
from lexiscope.jobs.ingest.listing import Layout
from lexiscope.render.output import Destination
from lexiscope.source_options import AddOptions, RowOptions

_Column = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column for this, if not a usual name.")
]
_Prune = Annotated[
    bool, typer.Option("--prune", help="Accept that over a tenth of the images have gone.")
]


def _every_option(
    root: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where the table's paths start.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="A workbook's sheet.")] = None,
    path_column: _Column = None,
    id_column: _Column = None,
    label_column: _Column = None,
    split_column: _Column = None,
    mask_column: _Column = None,
    group_column: _Column = None,
    frame_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column of frames, counted from 1.")
    ] = None,
    group_pattern: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Finds the group in a file's name.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The split of all these images.")] = None,
    test_fraction: Annotated[
        float | None, typer.Option(help="Make a split with this share of test images.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The seed of that split; default 0.")] = None,
    layout: Annotated[Layout | None, typer.Option(help="What the folder names mean.")] = None,
    margin: Annotated[
        int | None, typer.Option(help="Pixels kept around a mask's box; default 20.")
    ] = None,
    pad: Annotated[
        bool | None,
        typer.Option(
            "--pad/--no-pad", help="Keep the whole image, or its centre; default: whole if masked."
        ),
    ] = None,
    relabel: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Rename a class, or merge it; repeatable."),
    ] = None,
    ignore_labels: IgnoreLabels = None,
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
) -> None:
    """Only its signature is used."""


@sharing(_every_option, AddOptions.__annotations__)
def add(
    context: typer.Context,
    dataset: Dataset,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A folder, manifest, .tar or .npz, here or on s3://."
        ),
    ],
    preview: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw what the model will see.")
    ] = None,
    preview_count: Annotated[
        int | None, typer.Option(help="Images in the preview; default: 64.")
    ] = None,
    prune: _Prune = False,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
    **options: Any,
) -> None:
    """Catalogue a source of images, or bring it up to date."""
    Destination(row_format, output).write(
        open_store(context, store).add(
            dataset, source, preview=preview, preview_count=preview_count, prune=prune, **options
        )
    )


@sharing(_every_option, RowOptions.__annotations__)
def import_vectors(
    context: typer.Context,
    dataset: Dataset,
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A Parquet file, or clip-retrieval's folder.")
    ],
    model: Annotated[
        str, typer.Option(help="The model that made them, as for embed; or external:NAME.")
    ],
    vector_column: _Column = None,
    texts: Annotated[
        str | None, typer.Option(metavar="FILE", help="Parquet of descriptors and their vectors.")
    ] = None,
    check: Annotated[int, typer.Option(help="How many to compare with the model.")] = 32,
    prune: _Prune = False,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
    **options: Any,
) -> None:
    """Store image vectors that were made elsewhere."""
    Destination(row_format, output).write(
        open_store(context, store).import_vectors(
            dataset,
            source,
            model=model,
            vector_column=vector_column,
            texts=texts,
            check=check,
            prune=prune,
            **options,
        )
    )
