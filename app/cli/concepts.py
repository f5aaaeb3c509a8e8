"""The commands of concept detection."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lexiscope.api.analyses import BOOTSTRAP
from lexiscope.cli.options import Dataset, Model, Output, RowFormat, Seed, Store, open_store
from lexiscope.cli.shared_options import sharing
from lexiscope.cli.study_options import Bootstrap, TestSplit, TrainSplit
from lexiscope.render.concepts import render_concept_evaluation, render_submission
from lexiscope.render.output import Destination, Format
from lexiscope.store.common.errors import UsageError

_METHODS = "frequent, knn, ridge or cnn"


def _options(
    by_modality: Annotated[
        bool | None,
        typer.Option("--by-modality/--pooled", help="One model a modality; default: only cnn."),
    ] = None,
    train_split: TrainSplit = "train",
    test_split: TestSplit = "test",
    seed: Seed = 0,
    model: Model = None,
    threshold: Annotated[
        float | None, typer.Option(help="Predict concepts with this score or more; default: tuned.")
    ] = None,
    top: Annotated[int | None, typer.Option(help="Predict this many concepts an image.")] = None,
    neighbours: Annotated[int | None, typer.Option(help="For knn; default: tuned.")] = None,
    unweighted: Annotated[bool, typer.Option("--unweighted", help="For knn: equal votes.")] = False,
    input_size: Annotated[int | None, typer.Option(help="For cnn, in pixels; default 600.")] = None,
    epochs: Annotated[int | None, typer.Option(help="For cnn; default 3.")] = None,
    device: Annotated[
        str | None, typer.Option(help="For knn and cnn: cpu, cuda or cuda:N.")
    ] = None,
    feature_maps: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For cnn: save each layer's maps here.")
    ] = None,
) -> None:
    """Only its signature is used."""


@sharing(_options)
def evaluate(
    context: typer.Context,
    dataset: Dataset,
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", metavar="NAME", help=f"{_METHODS}; default: the first three."),
    ] = None,
    bootstrap: Bootstrap = BOOTSTRAP,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
    **options: Any,
) -> None:
    """Measure each method's F1 on the test split, overall and by modality."""
    destination = Destination(row_format, output)
    if methods:
        options["method"] = methods
    result = open_store(context, store).concepts.evaluate(dataset, bootstrap=bootstrap, **options)
    destination.write(result, summary=render_concept_evaluation)


@sharing(_options)
def predict(
    context: typer.Context,
    dataset: Dataset,
    method: Annotated[str, typer.Option(help=f"{_METHODS}.")],
    order: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The ids to predict, such as a truth file.")
    ] = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
    **options: Any,
) -> None:
    """Predict the test split's concepts. As CSV, this is an ImageCLEF submission."""
    destination = Destination(row_format, output)
    if order and output and order.resolve() == output.resolve():
        raise UsageError(f"--output would overwrite {order}")
    concepts = open_store(context, store).concepts
    if output:
        concepts.check_output(output)
    rows = concepts.predict(dataset, method=method, order=order, **options)
    is_submission = destination.format == Format.csv
    destination.write(rows.select(["ID", "CUIs"]) if is_submission else rows, render_submission)


def score(
    context: typer.Context,
    predicted: Annotated[Path, typer.Argument(metavar="PREDICTED", help="A submission.")],
    truth: Annotated[Path, typer.Argument(metavar="TRUTH", help="The true concepts.")],
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Give a submission's F1. It needs no store."""
    Destination(row_format, output).write(
        open_store(context, store).concepts.score(predicted, truth)
    )
