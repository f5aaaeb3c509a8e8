"""The options of the commands that fit classifiers, declared once."""

from typing import Annotated

import typer

from lexiscope.arguments import FittingOptions, ImageOptions
from lexiscope.cli.options import IgnoreLabels, Positive, Seed
from lexiscope.cli.shared_options import sharing

TrainSplit = Annotated[str, typer.Option(help="The split to fit on.")]
TestSplit = Annotated[str, typer.Option(help="The split that is scored, and never fitted on.")]
Runs = Annotated[int, typer.Option(help="Draws for each number of shots.")]
Bootstrap = Annotated[int, typer.Option(help="Resamples for the 95% intervals; 0 for none.")]

_Requirement = Annotated[
    float | None, typer.Option(help="Set the cut-off so that new images reach this on average.")
]


def _every_option(
    positive: Positive = None,
    train_split: TrainSplit = "train",
    test_split: TestSplit = "test",
    test_dataset: Annotated[
        str | None, typer.Option(metavar="DATASET", help="Take the test images from this dataset.")
    ] = None,
    separate_groups: Annotated[
        bool,
        typer.Option("--separate-groups", help="Equal group ids in the two datasets are chance."),
    ] = False,
    ignore_labels: IgnoreLabels = None,
    seed: Seed = 0,
    replace: Annotated[bool, typer.Option("--replace", help="Draw with replacement.")] = False,
    phrases: Annotated[
        int | None, typer.Option(help="How many to pick; default: sparse 10, propagated 20.")
    ] = None,
    sensitivity: _Requirement = None,
    specificity: _Requirement = None,
) -> None:
    """Only its signature is used."""


with_image_options = sharing(_every_option, ImageOptions.__annotations__)
with_fitting_options = sharing(_every_option, FittingOptions.__annotations__)
