"""Panels that runs and captures have in common."""

import numpy as np
from matplotlib.axes import Axes

from ..histogram import Histogram
from ..theory import exponential_cdf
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


def poisson_histogram(figure: Figure, panel: Axes, gaps: Histogram, mean_ns: float) -> None:
    scale, width = figure.histogram(panel, gaps, 0, 5 * mean_ns, "gap")
    starts, cdf = np.linspace(0, 5 * mean_ns, 100), exponential_cdf(mean_ns)
    shares = 100 * (cdf(starts + width) - cdf(starts))
    figure.line(panel, "exponential", (starts + width / 2) / scale, shares, color="C1")
    panel.margins(y=0.3)
    panel.legend(loc="center right")


def tail(
    figure: Figure, panel: Axes, series: dict[str, Histogram], quantity: str, log_x: bool = False
) -> None:
    """The share of packets at or above each value, on a log scale."""
    scale, unit = time_unit(max(values.values_ns[-1] for values in series.values()) / 10)
    if log_x:
        scale, unit = 1, "ns"
        panel.set_xscale("log", nonpositive="mask")
    for label, values in series.items():
        x, shares = values.tail()
        figure.line(panel, label, x / scale, shares, drawstyle="steps-pre")
    panel.set(xlabel=f"{quantity} [{unit}]", ylabel="share at or above", yscale="log")
    if log_x:
        panel.set_xlim(left=1)
    if len(series) > 1:
        panel.legend()
