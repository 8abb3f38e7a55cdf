"""The figure of a cable calibration."""

import numpy as np

from ..analysis.statistics.histogram import Floats
from ..analysis.store.charts import Axis, Chart, Line, Panel
from ..schema.cable import LIGHT_M_PER_NS
from ..schema.source import Source
from ..schema.statistics import Estimate


def cables_chart(
    readings: list[tuple[float, Estimate]], offset_ns: float, velocity_factor: float, source: Source
) -> Chart:
    """Each reading is a length in metres, and its latency. The longest is the last."""
    lengths, latencies, errors = np.array(
        [[length_m, latency.value, latency.uncertainty] for length_m, latency in readings]
    ).T
    fit = np.polynomial.Polynomial([offset_ns, 1 / (LIGHT_M_PER_NS * velocity_factor)])
    ends = np.array([0, 1.05 * lengths[-1]])

    def panel(title: str, quantity: str, points: Floats, fitted: Floats) -> Panel:
        line = Line("fit", ends, fitted, color=1, width=0.9)
        cables = Line(
            "cables",
            lengths,
            points,
            y_errors=errors,
            color=0,
            stroke=None,
            marker="circle",
            marker_size=3,
        )
        x_axis = Axis("length [m]", low=0, high=ends[-1])
        return Panel(x_axis, Axis(f"{quantity} [ns]"), [line, cables], title=title)

    panels = [
        panel("Fit", "latency", latencies, fit(ends)),
        panel("Residuals", "latency less the line", latencies - fit(lengths), np.zeros(2)),
    ]
    caption = (
        "Latency over cable length, with 95 % intervals. The line meets the axis at the offset."
    )
    return Chart("cables", caption, source, panels)
