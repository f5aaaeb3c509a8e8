"""The figures of the method comparison and the ablations."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from matplotlib.figure import Figure

from lexiscope.queries.ablation.digest import Digest
from lexiscope.render.wording import Row, grouped, method_name
from lexiscope.report.charts import (
    GREEN,
    GREY,
    INK,
    NEGATIVE,
    POSITIVE,
    PURPLE,
    SHOTS_AXIS,
    band,
    legend_below,
    new_chart,
    scatter_by_label,
)

_METHOD_COLOURS = (INK, NEGATIVE, GREEN, POSITIVE, PURPLE, GREY)


def methods(evaluation: pa.Table) -> Figure:
    return _by_method(evaluation.to_pylist(), "auc", "AUC", _METHOD_COLOURS)


def differences(table: pa.Table) -> Figure:
    rows = [row for row in table.to_pylist() if row["metric"] == "auc"]
    figure = _by_method(rows, "difference", "AUC, less selection's", _METHOD_COLOURS[1:])
    figure.axes[0].axhline(0, color=INK, linewidth=1)
    return figure


def _by_method(rows: list[Row], column: str, name: str, colours: Sequence[str]) -> Figure:
    figure, axes = new_chart(SHOTS_AXIS, name, height=3.7)
    shots = sorted(grouped(rows, "shots"), key=lambda count: (count == "all", len(count), count))
    by_method, entries = grouped(rows, "method"), []
    for at, own in enumerate(by_method.values()):
        colour = colours[at % len(colours)]
        shift = 0.6 * ((at + 0.5) / len(by_method) - 0.5)
        places = [shots.index(row["shots"]) + shift for row in own]
        if own[0]["resamples"]:
            lows, highs = ([row[f"{column}_{end}"] for row in own] for end in ("low", "high"))
            axes.vlines(places, lows, highs, color=colour, linewidth=1.2)
        (dots,) = axes.plot(places, [row[column] for row in own], "o", color=colour, markersize=4.5)
        entries.append((dots, method_name(own[0])))
    axes.set_xticks(range(len(shots)), shots)
    axes.set_xlim(-0.5, len(shots) - 0.5)
    axes.grid(False, axis="x")
    legend_below(figure, entries)
    return figure


def by_size(ablations: Mapping[str, Digest]) -> Figure:
    def columns(design: str, *names: str) -> list[list[Any]]:
        return [[row[name] for row in ablations[design].by_size] for name in ("size", *names)]

    figure, axes = new_chart("Descriptors", "Test AUC", height=3.7)
    whole = ablations["single"].by_size[0]["set_test_auc"]
    entries: list[tuple[Any, str]] = [
        (axes.axhline(whole, color=INK, linestyle="--", linewidth=1), "the whole set")
    ]
    if "subsets" in ablations:
        sizes, means, spreads = columns("subsets", "test_auc", "test_auc_sd")
        entries.append((band(axes, sizes, means, spreads, GREEN, "o"), "random, mean ± SD"))
    if "forward" in ablations:
        (line,) = axes.plot(*columns("forward", "test_auc"), "o-", color=PURPLE, markersize=4)
        entries.append((line, "chosen forward"))
    if "control" in ablations:
        sizes, means, spreads = columns("control", "test_auc", "test_auc_sd")
        entries.append((axes.errorbar(sizes, means, spreads, fmt="s", color=GREY), "meaningless"))
    legend_below(figure, entries)
    return figure


def alone(single: Digest, classes: Sequence[str]) -> Figure:
    figure, axes = new_chart("Training AUC", "Test AUC", height=3.7)
    train, test, sides = (
        [row[name] for row in single.by_descriptor] for name in ("train_auc", "test_auc", "class")
    )
    axes.axline((0.5, 0.5), slope=1, color=GREY, linestyle=":", linewidth=1)
    legend_below(figure, scatter_by_label(axes, (train, test), sides, classes))
    return figure
