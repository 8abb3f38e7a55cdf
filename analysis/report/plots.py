"""Panels that runs and captures have in common."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ..statistics.histogram import Floats, Histogram
from ..statistics.survey import Survey
from ..store.expected import Expected
from .figure import Figure, time_unit

_HOLE_STEPS, _FINEST_HOLES = 10, 200


def _bulk(values: Histogram) -> tuple[float, float]:
    """The range in ns that holds most values, whatever the outliers."""
    low, high = values.quantile_ns(0.01), values.quantile_ns(0.99)
    tenth, ninetieth = values.quantile_ns(0.1), values.quantile_ns(0.9)
    reach = 3 * max(ninetieth - tenth, values.step_ns)
    low, high = max(low, tenth - reach), min(high, ninetieth + reach)
    margin = max((high - low) / 8, 3 * min(values.step_ns, high - low or 1))
    return low - margin, high + margin


def central_histogram(figure: Figure, panel: Axes, values: Histogram, quantity: str) -> float:
    """Shows the bulk of the values, and says how many lie outside. Returns the axis' unit in ns."""
    scale, _ = figure.histogram(panel, values, *_bulk(values), quantity)
    panel.margins(y=0.3)
    return scale


def gap_histogram(figure: Figure, panel: Axes, survey: Survey, expected: Expected | None) -> None:
    """The gaps, beside those that were intended."""
    gaps, mean_ns = survey.histogram("gaps"), survey.series and survey.series.mean_intended_gap_ns
    if not expected or not mean_ns or expected.pattern.name == "cbr":
        scale = central_histogram(figure, panel, gaps, "gap")
        if mean_ns and panel.get_xlim()[0] < mean_ns / scale < panel.get_xlim()[1]:
            panel.axvline(mean_ns / scale, ymax=0.85, color="C1", linewidth=0.8, label="intended")
            panel.legend(loc="upper right")
        return
    intended = expected.gaps(mean_ns, 1_000_000)
    scale, edges = figure.histogram(panel, gaps, 0, 1.1 * np.quantile(intended, 0.99), "gap")
    shares = 100 * np.histogram(intended, edges)[0] / len(intended)
    centres = (edges[:-1] + edges[1:]) / 2 / scale
    figure.line(panel, "intended", centres, shares, color="C1", linewidth=0.9)
    panel.margins(y=0.3)
    panel.legend(loc="center right")


def cdf(figure: Figure, panel: Axes, series: dict[str, Histogram], quantity: str) -> None:
    """The share of packets at or below each value, over the bulk of them."""
    lows, highs = zip(*map(_bulk, series.values()), strict=True)
    low, high = min(lows), max(highs)
    scale, unit = time_unit(max(abs(low), abs(high)) / 10)
    for label, values in series.items():
        x, shares = values.cumulative()
        x, shares = np.r_[min(low, x[0]), x, max(high, x[-1])], np.r_[0, shares, 1]
        figure.line(panel, label, x / scale, shares, drawstyle="steps-post")
    panel.set(xlabel=f"{quantity} [{unit}]", ylabel="share at or below")
    panel.set_xlim(low / scale, high / scale)
    if len(series) > 1:
        panel.legend(loc="lower right")


def _after_holes(starts: Floats) -> NDArray[np.intp]:
    """The stretches that begin far later than is usual, and by enough to be seen."""
    if not (steps := np.diff(starts)).size:
        return np.empty(0, np.intp)
    least = max(_HOLE_STEPS * np.median(steps), np.ptp(starts) / _FINEST_HOLES)
    return np.flatnonzero(steps > least) + 1


def time_series(figure: Figure, panel: Axes, course: Floats, quantity: str) -> None:
    """Each stretch's mean, and its range, so that no outlier is averaged away."""
    starts, counts, lows, means, highs = course
    x_scale, x_unit = time_unit(np.ptp(starts) / 2)
    # A log of latencies has an order, but no times.
    x, x_label = starts / x_scale, f"time [{x_unit}]"
    if not starts.any():
        x, x_label = counts.cumsum() - counts, "packet"
    scale, unit = time_unit(max(abs(lows.min()), abs(highs.max())) / 10)
    has_outliers = 0 < 50 * np.median(means) < highs.max() and lows.min() > 0
    holes = _after_holes(starts)
    # A line is not drawn to or from NaN. Dots show the ends, and what lies alone between holes.
    x, lows, means, highs = np.insert([x, lows, means, highs], holes, np.nan, axis=1)
    if counts[0] > 1:
        breaks = np.flatnonzero(np.isnan(x))
        ends = {"marker": ".", "markersize": 2, "markevery": [*breaks - 1, *breaks + 1]}
        figure.keep(panel, "minimum", x, lows / scale)
        figure.keep(panel, "maximum", x, highs / scale)
        panel.fill_between(x, lows / scale, highs / scale, color="C5", linewidth=0.5, label="range")
        figure.line(
            panel, f"mean of {counts[0]:,.0f}", x, means / scale, color="C0", linewidth=0.6, **ends
        )
        panel.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, borderaxespad=0)
    else:
        figure.line(panel, quantity, x, means / scale, marker=".", markersize=2, linewidth=0.4)
    panel.set(xlabel=x_label, ylabel=f"{quantity} [{unit}]")
    if has_outliers:
        panel.set_yscale("log")


def tail(
    figure: Figure,
    panel: Axes,
    series: dict[str, Histogram],
    quantity: str,
    log_x: bool = False,
    colours: Sequence[str] = (),
) -> None:
    """The share of packets at or above each value, on a log scale."""
    scale, unit = time_unit(max(values.values_ns[-1] for values in series.values()) / 10)
    if log_x:
        scale, unit = 1, "ns"
        panel.set_xscale("log", nonpositive="mask")
    for (label, values), colour in zip_longest(series.items(), colours):
        x, shares = values.tail()
        style = {"marker": "o" if len(x) == 1 else None, "drawstyle": "steps-pre"}
        figure.line(panel, label, x / scale, shares, color=colour, **style)
    panel.set(xlabel=f"{quantity} [{unit}]", ylabel="share at or above", yscale="log")
    if log_x:
        panel.set_xlim(left=1)
    if len(series) > 1 or colours:
        panel.legend()
