"""The options of the commands that fit classifiers, declared once."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from lexiscope.arguments import FittingOptions, ImageOptions
from lexiscope.cli.options import IgnoreLabels, Positive, Seed

Runs = Annotated[int, typer.Option(help="Draws for each number of shots.")]
Bootstrap = Annotated[int, typer.Option(help="Resamples for the 95% intervals; 0 for none.")]

_Requirement = Annotated[
    float | None, typer.Option(help="Set the cut-off to reach this on the drawn images.")
]
_Command = TypeVar("_Command", bound=Callable[..., None])


def _every_option(
    positive: Positive = None,
    train_split: Annotated[str, typer.Option(help="The split to draw from.")] = "train",
    test_split: Annotated[
        str, typer.Option(help="The split that is scored, and never fitted on.")
    ] = "test",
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


def _taking(options: Any) -> Callable[[_Command], _Command]:
    """Make Typer see these options where the command has `**options`."""
    shared = inspect.signature(_every_option).parameters

    def decorate(command: _Command) -> _Command:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = [*own, *(shared[name] for name in options.__annotations__)]
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def with_image_options(command: _Command) -> _Command:
    return _taking(ImageOptions)(command)


def with_fitting_options(command: _Command) -> _Command:
    return _taking(FittingOptions)(command)
