"""The commands that describe a dataset, and the report."""

from pathlib import Path
from typing import Annotated, Unpack

import typer

from lexiscope.api.analyses import BOOTSTRAP, MAP_SAMPLE
from lexiscope.arguments import FittingOptions
from lexiscope.cli.options import (
    Dataset,
    IgnoreLabels,
    Model,
    Output,
    Pool,
    Positive,
    RowFormat,
    Seed,
    Store,
    open_store,
)
from lexiscope.cli.study_options import Bootstrap, Runs, with_fitting_options
from lexiscope.render.console import say
from lexiscope.render.descriptive import render_map, render_shape, render_variability
from lexiscope.render.output import Destination

_Set = Annotated[str, typer.Option("--set", help="A descriptor set's name, or a glob.")]
_Splits = Annotated[
    list[str] | None,
    typer.Option(
        "--split",
        "--train-split",
        "--test-split",
        metavar="NAME",
        help="Use only the splits named; repeatable. Default: every image.",
    ),
]
_Sample = Annotated[int, typer.Option(help="The most images in a t-SNE map.")]


def variability(
    context: typer.Context,
    dataset: Dataset,
    set_pattern: Annotated[str, typer.Option("--set", help="A glob, such as 'NAME/*'.")],
    positive: Positive = None,
    splits: _Splits = None,
    ignore_labels: IgnoreLabels = None,
    top: Annotated[int, typer.Option(help="The commonest descriptors to list in a class.")] = 10,
    seed: Seed = 0,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Compare the zero-shot scores of several sets, and of their ensemble."""
    destination = Destination(row_format, output)
    result = open_store(context, store).variability(
        dataset,
        set_pattern,
        positive=positive,
        splits=splits,
        ignore_labels=ignore_labels,
        top=top,
        seed=seed,
        model=model,
    )
    destination.write(result, summary=render_variability)


def shape(
    context: typer.Context,
    dataset: Dataset,
    descriptors: Annotated[
        list[str] | None,
        typer.Option(
            "--descriptor", metavar="TEXT", help="An embedded phrase, for the paper's; repeatable."
        ),
    ] = None,
    set_pattern: Annotated[
        str | None, typer.Option("--set", help="Use every descriptor of this set, or glob.")
    ] = None,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Correlate similarities with the masks' roundness and rectangularity."""
    destination = Destination(row_format, output)
    result = open_store(context, store).shape(
        dataset, set_pattern, descriptors=descriptors, model=model
    )
    destination.write(result, summary=render_shape)


def tsne(
    context: typer.Context,
    dataset: Dataset,
    set_pattern: _Set,
    pool: Pool = False,
    splits: _Splits = None,
    ignore_labels: IgnoreLabels = None,
    perplexity: Annotated[
        float | None, typer.Option(help="Default: 30, or a third of the images if that is less.")
    ] = None,
    sample: _Sample = MAP_SAMPLE,
    seed: Seed = 0,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Place each image on a map of its similarities to a set's descriptors."""
    destination = Destination(row_format, output)
    result = open_store(context, store).tsne(
        dataset,
        set_pattern,
        pool=pool,
        splits=splits,
        ignore_labels=ignore_labels,
        perplexity=perplexity,
        sample=sample,
        seed=seed,
        model=model,
    )
    destination.write(result, render_map)


@with_fitting_options
def report(
    context: typer.Context,
    dataset: Dataset,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")] = Path(
        "report.html"
    ),
    set_patterns: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="SET",
            help="A set or glob; repeatable. Default: those that fit the labels.",
        ),
    ] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save each figure in this folder.")
    ] = None,
    figure_format: Annotated[
        str | None, typer.Option(help="png, svg or pdf, or several with commas; default png.")
    ] = None,
    thumbnails: Annotated[
        bool, typer.Option(help="Show some of the images, with any text that is burnt into them.")
    ] = False,
    show_paths: Annotated[
        bool, typer.Option("--show-paths", help="Show paths, file names and image ids.")
    ] = False,
    shots: Annotated[str | None, typer.Option(help="Default: 0,1,2,3,5,10,15,20,all.")] = None,
    runs: Runs = 100,
    sample: _Sample = MAP_SAMPLE,
    bootstrap: Bootstrap = BOOTSTRAP,
    model: Model = None,
    store: Store = None,
    **options: Unpack[FittingOptions],
) -> None:
    """Write one self-contained HTML file with every analysis that applies."""
    written = open_store(context, store).report(
        dataset,
        output,
        set=set_patterns,
        shots=shots,
        runs=runs,
        sample=sample,
        figures=figures,
        figure_format=figure_format,
        thumbnails=thumbnails,
        show_paths=show_paths,
        bootstrap=bootstrap,
        model=model,
        **options,
    )
    say(f"Wrote {output}" + (f", and the figures in {figures}" if len(written) > 1 else ""))
