"""The look that all figures share, and how they become files."""

import io
import math
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import printable

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
POSITIVE, NEGATIVE, GREEN, PURPLE = "#D55E00", "#0072B2", "#009E73", "#CC79A7"
INK, GREY = "#1f2933", "#8a949e"
LABEL_COLOURS = (POSITIVE, NEGATIVE, GREEN, PURPLE, "#E69F00", "#56B4E9", "#000000")
# Narrow enough for its text to stay readable on a phone.
WIDTH = 4.6
SHOTS_AXIS = "Training images of each class"
_MAX_POINTS = 50_000  # of more, evenly spaced ones are drawn, which fill a figure as well

_STYLE = {
    "text.parse_math": False,  # a descriptor may hold dollar signs
    "font.size": 10,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.titlesize": 10,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",  # text stays text, in whatever script the viewer has fonts for
    "svg.hashsalt": "lexiscope",
    "pdf.fonttype": 42,  # journals refuse Type 3
}
# With no date in it, the same figure is the same file.
_METADATA: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def report_style() -> Iterator[None]:
    """Figures are drawn and saved inside this, whatever the user's own settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def new_chart(x_label: str, y_label: str, height: float = 3.4) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height))
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid()
    return figure, axes


def legend_below(figure: Figure, entries: Sequence[tuple[Any, str]], columns: int = 2) -> None:
    handles, labels = zip(*entries, strict=True)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def band(
    axes: Axes,
    xs: Sequence[int],
    means: Sequence[float],
    deviations: Sequence[float],
    colour: str,
    marker: str = "",
) -> Any:
    low, high = ([m + s * sd for m, sd in zip(means, deviations, strict=True)] for s in (-1, 1))
    band = axes.fill_between(xs, low, high, color=colour, alpha=0.14, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return band, axes.plot(xs, means, color=colour, marker=marker, markersize=4)[0]


def wrapped(text: str, width: int, lines: int = 2) -> str:
    """Users' text, wrapped for a figure. The page's tables have it in full."""
    return textwrap.fill(printable(text), width, max_lines=lines, placeholder="…")


def scatter_by_label(
    axes: Axes,
    points: tuple[Sequence[float], Sequence[float]],
    labels: Sequence[str | None],
    classes: Sequence[str],
) -> list[tuple[Any, str]]:
    """`classes` get the first colours. Return the legend's entries."""
    sizes = Counter(labels)
    first = [fold(name) for name in classes]
    named = sorted(
        (label for label in sizes if label),
        key=lambda x: (first.index(fold(x)) if fold(x) in first else len(first), -sizes[x], x),
    )
    colours: dict[str | None, str] = dict(zip(named, LABEL_COLOURS, strict=False))
    many = len(labels) > 1000
    # One collection, in an order unrelated to the labels, so that no class hides another.
    xs, ys = points
    order = sorted(range(len(xs)), key=xs.__getitem__)[:: math.ceil(len(xs) / _MAX_POINTS) or 1]
    axes.scatter(
        [xs[at] for at in order],
        [ys[at] for at in order],
        c=[colours.get(labels[at], GREY) for at in order],
        s=4 if many else 14,
        alpha=0.7,
        linewidths=0,
        rasterized=many,
    )
    groups = [(c, f"{wrapped(x or '', 18, 1)} ({sizes[x]:,})") for x, c in colours.items()]
    if rest := sum(size for label, size in sizes.items() if label not in colours):
        groups.append((GREY, f"{'other' if len(named) > len(colours) else 'no label'} ({rest:,})"))
    return [(axes.plot([], [], "o", color=colour)[0], text) for colour, text in groups]


def rendered(figure: Figure, ending: str, dpi: int) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=ending, dpi=dpi, metadata=_METADATA.get(ending))
    return content.getvalue()
