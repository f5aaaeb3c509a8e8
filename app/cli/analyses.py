"""The commands that analyse a dataset."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from lexiscope.api import MAP_SAMPLE, AnalysisOptions
from lexiscope.cli.options import Dataset, Model, Output, RowFormat, Store, open_store
from lexiscope.console import say
from lexiscope.output import Destination
from lexiscope.summaries import (
    render_evaluation,
    render_map,
    render_selection,
    render_shape,
    render_variability,
)

_Set = Annotated[str, typer.Option("--set", help="A descriptor set's name, or a glob.")]
_Method = Annotated[str, typer.Option(help="How to fit the classifier.")]
_Pool = Annotated[bool, typer.Option("--pool", help="Use the union of the matching sets.")]
_Positive = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The positive class; default: the set's.")
]
_TrainSplit = Annotated[str, typer.Option(help="The split to draw from.")]
_TestSplit = Annotated[str, typer.Option(help="The split that is scored, and never fitted on.")]
_Splits = Annotated[
    list[str] | None,
    typer.Option(
        "--split",
        "--train-split",
        "--test-split",
        help="Use only the splits named; repeatable. Default: every image.",
    ),
]
_Sample = Annotated[int, typer.Option(help="The most images in a t-SNE map.")]
_Runs = Annotated[int, typer.Option(help="Draws for each number of shots.")]
_IgnoreLabels = Annotated[
    list[str] | None,
    typer.Option("--ignore-label", help="Leave out images with this label; repeatable."),
]
_Seed = Annotated[int, typer.Option(help="The seed of whatever is random.")]
_Replace = Annotated[bool, typer.Option("--replace", help="Draw with replacement.")]
_Requirement = Annotated[
    float | None, typer.Option(help="Set the cut-off to reach this on the drawn images.")
]


def evaluate(
    context: typer.Context,
    dataset: Dataset,
    set_pattern: _Set,
    method: _Method = "selection",
    shots: Annotated[
        str | None, typer.Option(help="Training images of each class; default: 0,1,10,20,all.")
    ] = None,
    runs: _Runs = 100,
    pool: _Pool = False,
    positive: _Positive = None,
    train_split: _TrainSplit = "train",
    test_split: _TestSplit = "test",
    ignore_labels: _IgnoreLabels = None,
    seed: _Seed = 0,
    replace: _Replace = False,
    sensitivity: _Requirement = None,
    specificity: _Requirement = None,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Measure zero-shot and few-shot classification on the test split."""
    destination = Destination(row_format, output)
    result = open_store(context, store).evaluate(
        dataset,
        set_pattern,
        method=method,
        shots=shots,
        runs=runs,
        pool=pool,
        **_analysis_options(locals()),
    )
    destination.write(result, summary=render_evaluation)


def select(
    context: typer.Context,
    dataset: Dataset,
    set_pattern: _Set,
    method: _Method = "selection",
    shots: Annotated[str, typer.Option(help="Training images of each class, or all.")] = "all",
    pool: _Pool = False,
    positive: _Positive = None,
    train_split: _TrainSplit = "train",
    test_split: _TestSplit = "test",
    ignore_labels: _IgnoreLabels = None,
    seed: _Seed = 0,
    replace: _Replace = False,
    sensitivity: _Requirement = None,
    specificity: _Requirement = None,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """List the descriptors that selection keeps, with their weights."""
    destination = Destination(row_format, output)
    result = open_store(context, store).select(
        dataset, set_pattern, method=method, shots=shots, pool=pool, **_analysis_options(locals())
    )
    destination.write(result, summary=render_selection)


def variability(
    context: typer.Context,
    dataset: Dataset,
    set_pattern: Annotated[str, typer.Option("--set", help="A glob, such as 'NAME/*'.")],
    positive: _Positive = None,
    splits: _Splits = None,
    ignore_labels: _IgnoreLabels = None,
    top: Annotated[int, typer.Option(help="The commonest descriptors to list in a class.")] = 10,
    seed: _Seed = 0,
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
        typer.Option("--descriptor", help="An embedded phrase, for the paper's; repeatable."),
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
    pool: _Pool = False,
    splits: _Splits = None,
    ignore_labels: _IgnoreLabels = None,
    perplexity: Annotated[
        float | None, typer.Option(help="Default: 30, or a third of the images if that is less.")
    ] = None,
    sample: _Sample = MAP_SAMPLE,
    seed: _Seed = 0,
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


def report(
    context: typer.Context,
    dataset: Dataset,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")] = Path(
        "report.html"
    ),
    set_patterns: Annotated[
        list[str] | None,
        typer.Option(
            "--set", help="A set or glob; repeatable. Default: those that fit the labels."
        ),
    ] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save each figure in this folder.")
    ] = None,
    figure_format: Annotated[
        str | None, typer.Option(help="png, svg or pdf, or several with commas; default png.")
    ] = None,
    no_thumbnails: Annotated[
        bool, typer.Option("--no-thumbnails", help="Show none of the images.")
    ] = False,
    show_paths: Annotated[
        bool, typer.Option("--show-paths", help="Show paths, file names and image ids.")
    ] = False,
    shots: Annotated[str | None, typer.Option(help="Default: 0,1,2,3,5,10,15,20,all.")] = None,
    runs: _Runs = 100,
    sample: _Sample = MAP_SAMPLE,
    positive: _Positive = None,
    train_split: _TrainSplit = "train",
    test_split: _TestSplit = "test",
    ignore_labels: _IgnoreLabels = None,
    seed: _Seed = 0,
    replace: _Replace = False,
    sensitivity: _Requirement = None,
    specificity: _Requirement = None,
    model: Model = None,
    store: Store = None,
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
        thumbnails=not no_thumbnails,
        show_paths=show_paths,
        **_analysis_options(locals()),
    )
    say(f"Wrote {output}" + (f", and the figures in {figures}" if len(written) > 1 else ""))


def _analysis_options(arguments: dict[str, Any]) -> AnalysisOptions:
    """Pick from a command's arguments those that every analysis takes."""
    return cast(
        AnalysisOptions, {name: arguments[name] for name in AnalysisOptions.__annotations__}
    )
