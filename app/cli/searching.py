"""The commands that look for similar images and descriptors."""

from typing import Annotated

import typer

from lexiscope.cli.options import Dataset, Model, Output, RowFormat, Store, open_store
from lexiscope.render.output import Destination
from lexiscope.render.searching import render_audit, render_neighbours

_Top = Annotated[int, typer.Option(help="How many to return.")]
_Splits = Annotated[
    list[str] | None, typer.Option("--split", metavar="NAME", help="Only this split; repeatable.")
]
_Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="NAME", help="Only this label; repeatable.")
]
_Exact = Annotated[bool, typer.Option("--exact", help="Never use the approximate index.")]


def neighbours(
    context: typer.Context,
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]")] = None,
    image_id: Annotated[str | None, typer.Argument(metavar="[IMAGE_ID]")] = None,
    descriptor: Annotated[
        str | None, typer.Option(metavar="TEXT", help="In place of an image: a stored descriptor.")
    ] = None,
    set_pattern: Annotated[
        str | None, typer.Option("--set", help="Return descriptors of this set or glob.")
    ] = None,
    among: Annotated[
        str | None, typer.Option(metavar="DATASET", help="Return images of this other dataset.")
    ] = None,
    top: _Top = 10,
    splits: _Splits = None,
    labels: _Labels = None,
    exact: _Exact = False,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """List the images like an image, or the descriptors like an image or a descriptor."""
    destination = Destination(row_format, output)
    result = open_store(context, store).neighbours(
        dataset,
        image_id,
        descriptor=descriptor,
        set=set_pattern,
        among=among,
        top=top,
        splits=splits,
        labels=labels,
        exact=exact,
        model=model,
    )
    destination.write(result, render_neighbours)


def search(
    context: typer.Context,
    dataset: Dataset,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Any text.")],
    top: _Top = 10,
    splits: _Splits = None,
    labels: _Labels = None,
    exact: _Exact = False,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """List the images that best match a text. It writes nothing to the store."""
    destination = Destination(row_format, output)
    result = open_store(context, store).search(
        dataset, text, top=top, splits=splits, labels=labels, exact=exact, model=model
    )
    destination.write(result, render_neighbours)


def audit(
    context: typer.Context,
    dataset: Dataset,
    similarity: Annotated[
        float | None,
        typer.Option(help="Link images from this cosine up, in place of by their pixels."),
    ] = None,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """List identical and near-identical images, conflicting labels, and what crosses splits."""
    destination = Destination(row_format, output)
    result = open_store(context, store).audit(dataset, similarity=similarity, model=model)
    destination.write(result, summary=render_audit)
