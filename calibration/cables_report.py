"""The report on a cable calibration."""

from pathlib import Path

import numpy as np

from ..analysis.report.figure import new_figure
from ..analysis.report.page import Section, write_page
from ..analysis.runs import require_unused
from ..analysis.tables import Table
from ..schema.source import Source
from .cables import CableFit


def write_report(folder: Path, title: str, fit: CableFit, table: Table, source: Source) -> None:
    require_unused(folder)
    latencies = np.array([one.value for one in fit.latencies_ns])
    errors = [one.uncertainty for one in fit.latencies_ns]
    line = np.polynomial.Polynomial([fit.offset_ns.value, fit.ns_per_m.value])
    ends = np.array([0, 1.05 * fit.lengths_m[-1]])
    caption = (
        "Latency over cable length, with 95 % intervals. The line meets the axis at the offset."
    )
    with new_figure("cables", caption, source, panels=2) as figure:
        views = [
            ("Fit", "latency", latencies, line(ends)),
            ("Residuals", "latency less the line", latencies - line(fit.lengths_m), 0 * ends),
        ]
        for panel, (name, quantity, points, fitted) in zip(figure.panels, views, strict=True):
            figure.line(panel, "fit", ends, fitted, color="C1", linewidth=0.9)
            figure.keep(panel, "cables", fit.lengths_m, points)
            panel.errorbar(fit.lengths_m, points, errors, fmt="o", color="C0", markersize=3)
            panel.set(xlabel="length [m]", ylabel=f"{quantity} [ns]", xlim=ends)
            panel.set_title(name)
    write_page(folder, title, [[Section(table, figures=[figure])]])
