"""Panels that runs and captures have in common."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from ..statistics.histogram import Floats, Histogram
from ..statistics.survey import Survey
from ..store.charts import Axis, Band, Bins, Line, Panel, Rule, time_unit
from ..store.expected import Expected

_HOLE_STEPS, _FINEST_HOLES = 10, 200


def _bulk(values: Histogram) -> tuple[float, float]:
    """The range in ns that holds most values, whatever the outliers."""
    low, high = values.quantile_ns(0.01), values.quantile_ns(0.99)
    tenth, ninetieth = values.quantile_ns(0.1), values.quantile_ns(0.9)
    reach = 3 * max(ninetieth - tenth, values.step_ns)
    low, high = max(low, tenth - reach), min(high, ninetieth + reach)
    margin = max((high - low) / 8, 3 * min(values.step_ns, high - low or 1))
    return low - margin, high + margin


def _histogram(
    values: Histogram, low_ns: float, high_ns: float, quantity: str
) -> tuple[Panel, float, Floats]:
    """Also returns the nanoseconds in a unit of the axis, and the edges of the bins in ns."""
    edges, shares = values.binned(low_ns, high_ns)
    scale, unit = time_unit(max(abs(low_ns), abs(high_ns)) / 10)
    outside = 1 - shares.sum()
    panel = Panel(
        Axis(f"{quantity} [{unit}]"),
        Axis("packets [%]", margin=0.3),
        [Bins(quantity, edges / scale, 100 * shares)],
        left_note=f"{100 * outside:.2g} % outside" if outside > 1e-9 else "",
    )
    return panel, scale, edges


def histogram_panel(values: Histogram, quantity: str, mark_ns: float | None = None) -> Panel:
    """Shows the bulk of the values, and says how many lie outside."""
    panel, scale, _ = _histogram(values, *_bulk(values), quantity)
    if mark_ns is not None:
        panel.series.append(Rule(mark_ns / scale))
    return panel


def gaps_panel(survey: Survey, expected: Expected | None) -> Panel:
    """A histogram of the gaps, beside those that were intended."""
    gaps = survey.histogram("gaps")
    mean_ns = survey.series.mean_intended_gap_ns if survey.series else None
    if not expected or not mean_ns or expected.pattern.name == "cbr":
        panel, scale, edges = _histogram(gaps, *_bulk(gaps), "gap")
        margin_ns = 0.05 * np.ptp(edges)
        if mean_ns and edges[0] - margin_ns < mean_ns < edges[-1] + margin_ns:
            panel.series.append(Rule(mean_ns / scale, legend_name="intended", width=0.8))
            panel.legend = "upper right"
        return panel
    intended = expected.gaps(mean_ns, 1_000_000)
    panel, scale, edges = _histogram(gaps, 0, 1.1 * np.quantile(intended, 0.99), "gap")
    counts, _ = np.histogram(intended, edges)
    centres = (edges[:-1] + edges[1:]) / 2 / scale
    panel.series.append(Line("intended", centres, 100 * counts / len(intended), color=1, width=0.9))
    panel.legend = "center right"
    return panel


def cdf_panel(series: dict[str, Histogram], quantity: str) -> Panel:
    """The share of packets at or below each value, over the bulk of them."""
    lows, highs = zip(*map(_bulk, series.values()), strict=True)
    low, high = min(lows), max(highs)
    scale, unit = time_unit(max(abs(low), abs(high)) / 10)
    panel = Panel(
        Axis(f"{quantity} [{unit}]", low=low / scale, high=high / scale),
        Axis("share at or below"),
        legend="lower right" if len(series) > 1 else None,
    )
    for name, values in series.items():
        x, shares = values.cumulative()
        x, shares = np.r_[min(low, x[0]), x, max(high, x[-1])], np.r_[0, shares, 1]
        panel.series.append(Line(name, x / scale, shares, steps="after"))
    return panel


def _after_holes(starts: Floats) -> NDArray[np.intp]:
    """The stretches that begin far later than is usual, and by enough to be seen."""
    steps = np.diff(starts)
    if not steps.size:
        return np.empty(0, np.intp)
    least = max(_HOLE_STEPS * np.median(steps), np.ptp(starts) / _FINEST_HOLES)
    return np.flatnonzero(steps > least) + 1


def time_series_panel(course: Floats, quantity: str) -> Panel:
    """Each stretch's mean, and its range, so that no outlier is averaged away."""
    starts, counts, lows, means, highs = course
    if starts.any():
        x_scale, x_unit = time_unit(np.ptp(starts) / 2)
        x, x_label = starts / x_scale, f"time [{x_unit}]"
    else:
        # A log of latencies has an order, but no times.
        x, x_label = counts.cumsum() - counts, "packet"
    scale, unit = time_unit(max(abs(lows.min()), abs(highs.max())) / 10)
    has_outliers = 0 < 50 * np.median(means) < highs.max() and lows.min() > 0
    panel = Panel(Axis(x_label), Axis(f"{quantity} [{unit}]", log=bool(has_outliers)))
    columns = [x, lows / scale, means / scale, highs / scale]
    x, lows, means, highs = np.insert(columns, _after_holes(starts), np.nan, axis=1)
    if counts[0] <= 1:
        panel.series.append(Line(quantity, x, means, marker="dot", marker_size=2, width=0.4))
        return panel
    panel.legend = "above"
    panel.series += [
        Band("minimum", "maximum", x, lows, highs, color=5, outline=0.5, legend_name="range"),
        # Dots show what lies alone between two holes.
        Line(
            f"mean of {counts[0]:,.0f}",
            x,
            means,
            color=0,
            width=0.6,
            marker="dot",
            marker_size=2,
            marks_only_breaks=True,
        ),
    ]
    return panel


def tail_panel(
    series: dict[str, Histogram], quantity: str, log_x: bool = False, colors: Sequence[int] = ()
) -> Panel:
    """The share of packets at or above each value, on a log scale."""
    highest_ns = max(values.values_ns[-1] for values in series.values())
    scale, unit = (1, "ns") if log_x else time_unit(highest_ns / 10)
    panel = Panel(
        Axis(f"{quantity} [{unit}]", log=log_x, low=1 if log_x else None),
        Axis("share at or above", log=True),
        legend="free" if len(series) > 1 or colors else None,
    )
    for (name, values), color in zip_longest(series.items(), colors):
        x, shares = values.tail()
        panel.series.append(
            Line(
                name,
                x / scale,
                shares,
                color=color,
                steps="before",
                marker="circle" if len(x) == 1 else None,
            )
        )
    return panel
