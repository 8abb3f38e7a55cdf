"""The figure of a comparison of clocks."""

from collections.abc import Mapping

from ..analysis.store.charts import Axis, Chart, Line, Panel
from ..schema.source import Source
from .clocks import ClockFit, allan_deviation


def clocks_figure(fits: Mapping[str, ClockFit], source: Source) -> Chart:
    drift = Panel(Axis("time [s]"), Axis("change of offset [µs]"), title="Drift", legend="free")
    wander = Panel(Axis("time [s]"), Axis("offset less the fit [ns]"), title="Residuals")
    stability = Panel(
        Axis("averaging time [s]", log=True), Axis("Allan deviation", log=True), title="Stability"
    )
    for name, fit in fits.items():
        seconds = fit.times_ns / 1e9
        averaging_s, deviations = allan_deviation(fit.times_ns, fit.offsets_ns)
        drift.series.append(Line(name, seconds, (fit.offsets_ns - fit.offset_ns.value) / 1e3))
        wander.series.append(Line(name, seconds, fit.residuals_ns, width=0.5, opacity=0.7))
        stability.series.append(Line(name, averaging_s, deviations, marker="dot"))
    caption = "Each clock against the cycle counter. The noise of reading it is included."
    return Chart("clocks", caption, source, [drift, wander, stability])
