"""The figure of a comparison of clocks."""

from collections.abc import Mapping

from ..analysis.report.figure import Figure, new_figure
from ..schema.source import Source
from .clocks import ClockFit, allan_deviation


def clocks_figure(fits: Mapping[str, ClockFit], source: Source) -> Figure:
    caption = "Each clock against the cycle counter. The noise of reading it is included."
    with new_figure("clocks", caption, source, panels=3) as figure:
        drift, wander, stability = figure.panels
        for name, fit in fits.items():
            seconds = fit.times_ns / 1e9
            figure.line(drift, name, seconds, (fit.offsets_ns - fit.offset_ns.value) / 1e3)
            figure.line(wander, name, seconds, fit.residuals_ns, linewidth=0.5, alpha=0.7)
            figure.line(stability, name, *allan_deviation(fit.times_ns, fit.offsets_ns), marker=".")
        drift.set(xlabel="time [s]", ylabel="change of offset [µs]", title="Drift")
        wander.set(xlabel="time [s]", ylabel="offset less the fit [ns]", title="Residuals")
        stability.set(xlabel="averaging time [s]", ylabel="Allan deviation", title="Stability")
        stability.loglog()
        drift.legend()
    return figure
