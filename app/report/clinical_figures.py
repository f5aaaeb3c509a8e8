"""The figures of the report's one classifier."""

from matplotlib.figure import Figure

from lexiscope.queries.findings.validation import DecisionCurve, Validation
from lexiscope.report.charts import GREY, INK, POSITIVE, WIDTH, legend_below, new_chart, wrapped

_THRESHOLD, _BENEFIT = "Threshold probability", "Net benefit"


def calibration(validation: Validation) -> Figure:
    if positive := validation.overall["positive"]:
        name = wrapped(positive, 24, 1)
        figure, axes = new_chart(f"Probability of {name}", f"Share that is {name}", height=3.7)
    else:
        figure, axes = new_chart("Highest probability", "Share in that class", height=3.7)
    (ideal,) = axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    stated, observed = zip(*validation.calibration, strict=True)
    (line,) = axes.plot(stated, observed, "o-", color=POSITIVE, markersize=5)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    legend_below(figure, [(line, "the classifier"), (ideal, "perfect calibration")])
    return figure


def decisions(curves: list[DecisionCurve]) -> Figure:
    """A panel for each class, as each has its own prevalence and so its own scale."""
    columns = 1 if len(curves) == 1 else 2 if len(curves) <= 4 else 3
    rows = -(-len(curves) // columns)
    figure = Figure((WIDTH, max(3.7, 0.8 + 1.25 * rows)))
    for at, curve in enumerate(curves, start=1):
        axes = figure.add_subplot(rows, columns, at)
        entries = [
            (axes.plot(curve.thresholds, curve.classifier, color=POSITIVE)[0], "the classifier"),
            (axes.plot(curve.thresholds, curve.everyone, "--", color=GREY)[0], "treat all"),
            (axes.axhline(0, color=INK, linewidth=1), "treat none"),
        ]
        top = max(0.02, *curve.classifier, *curve.everyone)
        axes.set(xlim=(0, 1), ylim=(-0.25 * top, 1.1 * top))
        axes.grid()
        if columns == 1:
            axes.set(xlabel=_THRESHOLD, ylabel=_BENEFIT, title=wrapped(curve.scored_class, 48, 1))
        else:
            axes.set_title(wrapped(curve.scored_class, 48 // columns), fontsize=8)
            axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
            axes.tick_params(labelsize=8)
            axes.set_xlabel(_THRESHOLD.split()[0] if at > len(curves) - columns else "", size=9)
            figure.supylabel(_BENEFIT, size=10)
    legend_below(figure, entries, columns=3)
    return figure
