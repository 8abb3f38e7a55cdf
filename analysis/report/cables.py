"""The figure of a cable calibration."""

from typing import Any

import numpy as np

from ...schema.cable import LIGHT_M_PER_NS
from ...schema.files import reading_json
from ...schema.trial import Trial
from ..store.runs import Run
from .figure import Figure, new_figure

INTRODUCTION = (
    "The loopback's latency with one cable after another. What does not grow with the length is the "
    "tester's own offset."
)


def figures(run: Run, trials: list[Trial]) -> list[Figure]:
    if not (file := run.path / "cables.json").exists():
        return []
    with reading_json(file) as result:
        return [draw(result)]


def draw(result: dict[str, Any]) -> Figure:
    """`result` is what `--json` prints."""
    lengths, latencies, errors = np.array(
        [[one["length_m"], *one["latency_ns"].values()] for one in result["cables"]]
    ).T
    ns_per_m = 1 / (LIGHT_M_PER_NS * result["velocity_factor"]["value"])
    line = np.polynomial.Polynomial([result["offset_ns"]["value"], ns_per_m])
    ends = np.array([0, 1.05 * lengths[-1]])
    caption = (
        "Latency over cable length, with 95 % intervals. The line meets the axis at the offset."
    )
    with new_figure("cables", caption, result["source"], panels=2) as figure:
        views = [
            ("Fit", "latency", latencies, line(ends)),
            ("Residuals", "latency less the line", latencies - line(lengths), 0 * ends),
        ]
        for panel, (name, quantity, points, fitted) in zip(figure.panels, views, strict=True):
            figure.line(panel, "fit", ends, fitted, color="C1", linewidth=0.9)
            figure.keep(panel, "cables", lengths, points, errors)
            panel.errorbar(lengths, points, errors, fmt="o", color="C0", markersize=3)
            panel.set(xlabel="length [m]", ylabel=f"{quantity} [ns]", xlim=ends)
            panel.set_title(name)
    return figure
