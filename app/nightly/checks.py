"""The check that follows each use of a saved classifier: what it watches, and what it says."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.snapshot import Snapshot
from lexiscope.wrapper import with_stored_model_names

# Those of which more is better.
_FIGURES = (
    "accuracy",
    "balanced_accuracy",
    "auc",
    "sensitivity",
    "specificity",
    "ppv",
    "npv",
    "average_precision",
)


class Check(NamedTuple):
    name: str
    floors: Mapping[str, float]
    with_drift: bool
    is_declared: bool  # else another check of the same name and dataset takes its place


class Finding(NamedTuple):
    row: dict[str, Any]  # for `nights`
    detail: str | None
    has_failed: bool  # to measure the figures that it needs
    state: Any  # for the next night


def parse_floors(floors: Any) -> dict[str, float]:
    if not isinstance(floors, dict):
        raise UsageError("`floor` must name its figure, as in floor = {auc = 0.9}")
    for name, floor in floors.items():
        if name not in _FIGURES:
            raise UsageError(f"`floor` takes {', '.join(_FIGURES)}, not {name}")
        if type(floor) not in (int, float) or not 0 < floor <= 1:
            raise UsageError(f"the floor of {name} must be above 0 and at most 1")
    return floors


def check_night(
    snapshot: Snapshot, check: Check, given: Any, dataset: str, state: Any, reporter: Reporter
) -> Finding:
    """`given` are options of evaluate or predict."""
    from lexiscope.queries.evaluate import EvaluateOptions  # an idle night needs neither
    from lexiscope.queries.monitoring import Night

    options = EvaluateOptions.taken_from(given, dataset=dataset, test_dataset=())
    night = Night(snapshot, with_stored_model_names(options, snapshot), state, reporter)
    is_evaluation = isinstance(given, EvaluateOptions)
    row = night.row(check.floors, with_drift=check.with_drift, needs_figures=is_evaluation)
    alarm = alarm_text(row)
    row |= {"name": check.name, "alarm": bool(alarm)}
    detail = "; ".join(filter(None, [alarm, night.fault, night.remark]))
    return Finding(row, detail or None, bool(night.fault), night.state)


def alarm_text(night: Mapping[str, Any]) -> str:
    """From a row of `nights`. It is empty if that has no alarm."""
    parts = []
    if night.get("drifted"):
        parts.append(
            f"the images have drifted: {night['unfamiliar_cases']:,} of "
            f"{counted(night['compared_cases'], 'new case')} are unlike the {night['reference']}"
        )
    for name in night["below_floor"]:
        floor, figure, where = night["floors"][name], night["figures"][name], ""
        if figure >= floor:
            figure, where = (night["new_figures"] or {}).get(name), " on the new images"
        shown = "" if figure is None else f" {figure:.3f},"
        parts.append(f"{name}{where} is{shown} below its floor of {floor:g}")
    if parts and (phrases := night.get("phrases")):
        moved = ", ".join(f"{text!r} {shift:+.1f}" for text, shift in phrases.items())
        parts.append(f"the phrases that moved most, in standard deviations: {moved}")
    return "; ".join(parts)
