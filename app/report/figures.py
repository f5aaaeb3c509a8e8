"""The report's figures. Each draws rows that an analysis has computed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL.Image import Image

from lexiscope.queries.ablation.summary import AblationSummary
from lexiscope.queries.findings.classification import RocCurve
from lexiscope.queries.findings.sets import Extremes
from lexiscope.queries.shape import ShapeStudy
from lexiscope.render.text import Row, by_statistic, grouped, method_name, shots_name
from lexiscope.report.charts import (
    GREEN,
    GREY,
    INK,
    LABEL_COLOURS,
    NEGATIVE,
    POSITIVE,
    PURPLE,
    SHOTS_AXIS,
    WIDTH,
    band,
    legend_below,
    new_chart,
    scatter_by_label,
    wrapped,
)
from lexiscope.store.descriptor_sets import Member

_MAX_BARS = 10
_METHOD_COLOURS = (INK, NEGATIVE, GREEN, POSITIVE, PURPLE, GREY)


def by_shots(evaluation: pa.Table, metric: str, name: str) -> Figure:
    figure, axes = new_chart(SHOTS_AXIS, name)
    legend_below(figure, _over_shots(axes, evaluation, metric, INK, "mean ± SD"))
    return figure


def kept_by_shots(evaluation: pa.Table) -> Figure:
    figure, axes = new_chart(SHOTS_AXIS, "Descriptors kept")
    entries = [
        entry
        for which, colour in (("positive", POSITIVE), ("negative", NEGATIVE))
        for entry in _over_shots(
            axes, evaluation, f"kept_{which}", colour, wrapped(evaluation[which][0].as_py(), 18, 1)
        )
    ]
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    legend_below(figure, entries)
    return figure


def _over_shots(
    axes: Axes, evaluation: pa.Table, column: str, colour: str, label: str
) -> list[tuple[Any, str]]:
    rows = {row["shots"]: row for row in evaluation.to_pylist()}
    whole = rows.pop("all", None)
    counts = sorted(map(int, rows))
    means, deviations = (
        [rows[str(n)][name] or 0 for n in counts] for name in (column, f"{column}_sd")
    )
    entries = [(band(axes, counts, means, deviations, colour, marker="o"), label)]
    if whole:
        line = axes.axhline(whole[column], color=colour, linestyle="--", linewidth=1)
        entries.append((line, "whole training split"))
    return entries


def roc(curves: list[RocCurve]) -> Figure:
    """Of one class at several numbers of shots, or of several classes at one."""
    by_class = len({curve.scored_class for curve in curves}) > 1
    height = 3.4 + 0.11 * len(curves) * by_class
    figure, axes = new_chart("1 − specificity", "Sensitivity", height)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    entries = []
    for at, curve in enumerate(curves):
        turn, colour = divmod(at, len(LABEL_COLOURS))
        (line,) = axes.plot(
            curve.false_positive_rate,
            curve.true_positive_rate,
            color=LABEL_COLOURS[colour]
            if by_class
            else {0: PURPLE, "all": INK}.get(curve.shots, GREEN),
            linestyle=("-", "--", "-.")[turn % 3],
        )
        name = wrapped(curve.scored_class, 18, 1) if by_class else shots_name(str(curve.shots))
        entries.append((line, f"{name}, {curve.auc:.3f}"))
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    if by_class:
        axes.set_title(
            f"Each class against the rest, with its AUC; {shots_name(str(curves[0].shots))}"
        )
        legend_below(figure, entries)
    else:
        axes.legend(
            *zip(*entries, strict=True),
            loc="lower right",
            title="AUC",
            frameon=True,
            edgecolor="none",
        )
    return figure


def weights(selection: pa.Table, label: int) -> Figure:
    """The heaviest descriptors of one class, on a scale that fits every class."""
    rows = [row for row in selection.to_pylist() if row["weight"]]
    shown = [row for row in rows if row["class"] == row["classes"][label]][:_MAX_BARS]
    bar_count = min(_MAX_BARS, max(Counter(row["class"] for row in rows).values()))
    figure, axes = new_chart("Share of the class's score", "", height=0.8 + 0.33 * bar_count)
    colour = LABEL_COLOURS[label] if label < len(LABEL_COLOURS) else GREY
    bars = axes.barh(range(len(shown)), [abs(row["weight"]) for row in shown], 0.65, color=colour)
    axes.bar_label(bars, fmt="{:.1%}", padding=3, fontsize=8)
    axes.set_yticks(range(len(shown)), [wrapped(row["descriptor"], 26) for row in shown])
    axes.set(ylim=(bar_count - 0.5, -0.5), xticks=[], title=wrapped(shown[0]["class"], 24, 1))
    axes.set_xlim(0, 1.25 * max(abs(row["weight"]) for row in rows))
    axes.grid(False)
    axes.spines["bottom"].set_visible(False)
    return figure


def tsne(points: pa.Table, classes: Sequence[str]) -> Figure:
    figure, axes = new_chart("t-SNE 1", "t-SNE 2", height=4.4)
    xs, ys, labels = (points[name].to_pylist() for name in ("x", "y", "label"))
    legend_below(figure, scatter_by_label(axes, (xs, ys), labels, classes))
    axes.set(xticks=[], yticks=[])
    axes.set_aspect("equal", "datalim")
    return figure


def shape(study: ShapeStudy, at: int, classes: Sequence[str]) -> Figure:
    row = study.correlations.to_pylist()[at]
    figure, axes = new_chart(f"{row['feature'].capitalize()} of the mask", "Similarity")
    labels = study.masks["label"].to_pylist()
    legend_below(figure, scatter_by_label(axes, study.points(at), labels, classes))
    rho = "" if row["spearman"] is None else f", ρ = {row['spearman']:.2f}"  # noqa: RUF001
    axes.set_title(wrapped(f"“{row['descriptor']}”{rho}", 48))
    return figure


def auc_by_set(variability: pa.Table) -> Figure:
    rows = by_statistic(variability)
    figure, axes = new_chart("Sets, from the lowest AUC to the highest", "Zero-shot AUC")
    aucs = sorted(row["value"] for row in rows["auc"])
    entries = [(axes.plot(range(1, len(aucs) + 1), aucs, "o", color=INK, markersize=4)[0], "a set")]
    for statistic, label, colour in (
        ("auc_mean", "mean", GREY),
        ("ensemble_auc", "ensemble", GREEN),
    ):
        line = axes.axhline(rows[statistic][0]["value"], color=colour, linestyle="--")
        entries.append((line, label))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    legend_below(figure, entries, columns=3)
    return figure


def growth(variability: pa.Table) -> Figure:
    rows = by_statistic(variability)
    named, means, deviations = (
        [row["value"] for row in rows[f"growth_auc{ending}"]] for ending in ("", "_mean", "_sd")
    )
    sizes = range(1, len(named) + 1)
    figure, axes = new_chart("Sets in the ensemble", "Zero-shot AUC")
    shuffled = band(axes, sizes, means, deviations, GREEN)
    (in_order,) = axes.plot(sizes, named, color=INK, linewidth=1)
    legend_below(figure, [(shuffled, "shuffled, mean ± SD"), (in_order, "in name order")])
    return figure


def contact_sheet(matches: list[tuple[Member, Extremes]], pictures: Mapping[str, Image]) -> Figure:
    """The page's thumbnails as one figure, for a paper."""
    half = len(matches[0][1].best)
    figure = Figure((2 * WIDTH, 1.9 * len(matches)))
    strips = figure.subfigures(len(matches), squeeze=False)[:, 0]
    for strip, (member, ends) in zip(strips, matches, strict=True):
        strip.suptitle(
            wrapped(member.descriptor, 90, 1), x=0.005, ha="left", weight="bold", size=10
        )
        for axes, at in zip(strip.subplots(1, 2 * half), range(2 * half), strict=True):
            match = (ends.best + ends.worst)[at]
            axes.set(xticks=[], yticks=[], frame_on=False)
            if match.image_id in pictures:
                axes.imshow(pictures[match.image_id].convert("RGB"))
            end = "best" if at < half else "worst"
            label = wrapped(match.label or "", 14, 1)
            axes.set_xlabel(f"{end}, {match.similarity:.3f}\n{label}", fontsize=8)
    return figure


def methods(evaluation: pa.Table) -> Figure:
    return _by_method(evaluation.to_pylist(), "auc", "AUC", _METHOD_COLOURS)


def differences(table: pa.Table) -> Figure:
    rows = [row for row in table.to_pylist() if row["metric"] == "auc"]
    name = f"Difference in AUC from {rows[0]['baseline_method']}"
    figure = _by_method(rows, "difference", name, _METHOD_COLOURS[1:])
    figure.axes[0].axhline(0, color=INK, linewidth=1)
    return figure


def _by_method(rows: list[Row], column: str, name: str, colours: Sequence[str]) -> Figure:
    figure, axes = new_chart(SHOTS_AXIS, name, height=3.7)
    shots = sorted(grouped(rows, "shots"), key=lambda count: (count == "all", len(count), count))
    by_method, entries = grouped(rows, "method"), []
    for at, of_method in enumerate(by_method.values()):
        colour = colours[at % len(colours)]
        shift = 0.6 * ((at + 0.5) / len(by_method) - 0.5)
        xs = [shots.index(row["shots"]) + shift for row in of_method]
        if of_method[0]["resamples"]:
            lows, highs = ([row[f"{column}_{end}"] for row in of_method] for end in ("low", "high"))
            axes.vlines(xs, lows, highs, color=colour, linewidth=1.2)
        (dots,) = axes.plot(
            xs, [row[column] for row in of_method], "o", color=colour, markersize=4.5
        )
        entries.append((dots, method_name(of_method[0])))
    axes.set_xticks(range(len(shots)), shots)
    axes.set_xlim(-0.5, len(shots) - 0.5)
    axes.grid(False, axis="x")
    legend_below(figure, entries)
    return figure


def by_size(ablations: Mapping[str, AblationSummary]) -> Figure:
    def columns(design: str, *names: str) -> list[list[Any]]:
        return [[row[name] for row in ablations[design].by_size] for name in ("size", *names)]

    figure, axes = new_chart("Descriptors", "Test AUC", height=3.7)
    whole = ablations["single"].by_size[0]["set_test_auc"]
    entries: list[tuple[Any, str]] = [
        (axes.axhline(whole, color=INK, linestyle="--", linewidth=1), "the whole set")
    ]
    if "subsets" in ablations:
        sizes, means, deviations = columns("subsets", "test_auc", "test_auc_sd")
        entries.append((band(axes, sizes, means, deviations, GREEN, "o"), "random, mean ± SD"))
    if "forward" in ablations:
        (line,) = axes.plot(*columns("forward", "test_auc"), "o-", color=PURPLE, markersize=4)
        entries.append((line, "chosen forward"))
    if "control" in ablations:
        sizes, means, deviations = columns("control", "test_auc", "test_auc_sd")
        entries.append(
            (axes.errorbar(sizes, means, deviations, fmt="s", color=GREY), "meaningless")
        )
    legend_below(figure, entries)
    return figure


def alone(single: AblationSummary, classes: Sequence[str]) -> Figure:
    figure, axes = new_chart("Training AUC", "Test AUC", height=3.7)
    train, test, labels = (
        [row[name] for row in single.by_descriptor] for name in ("train_auc", "test_auc", "class")
    )
    axes.axline((0.5, 0.5), slope=1, color=GREY, linestyle=":", linewidth=1)
    legend_below(figure, scatter_by_label(axes, (train, test), labels, classes))
    return figure
