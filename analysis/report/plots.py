"""Panels that runs and captures have in common."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes

from ..histogram import Histogram
from ..survey import Expected, Survey
from .figure import Figure, time_unit


def central_histogram(figure: Figure, panel: Axes, values: Histogram, quantity: str) -> float:
    """Shows the bulk of the values, and says how many lie outside. Returns the axis' unit in ns."""
    low, high = values.quantile_ns(0.01), values.quantile_ns(0.99)
    tenth, ninetieth = values.quantile_ns(0.1), values.quantile_ns(0.9)
    reach = 3 * max(ninetieth - tenth, values.step_ns)
    low, high = max(low, tenth - reach), min(high, ninetieth + reach)
    margin = max((high - low) / 8, 3 * min(values.step_ns, high - low or 1))
    scale, _ = figure.histogram(panel, values, low - margin, high + margin, quantity)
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
        figure.line(panel, label, x / scale, shares, drawstyle="steps-pre", color=colour)
    panel.set(xlabel=f"{quantity} [{unit}]", ylabel="share at or above", yscale="log")
    if log_x:
        panel.set_xlim(left=1)
    if len(series) > 1 or colours:
        panel.legend()
