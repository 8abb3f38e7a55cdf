"""The parts of a report that set several results side by side."""

from itertools import islice
from operator import call

import numpy as np

from ...schema.quantities import show_pps
from ...schema.source import Source
from ...schema.table import Table
from ..statistics.comparison import Comparison, Pair
from ..statistics.findings import Findings
from ..statistics.percentiles import supported
from ..statistics.stored import is_valid
from ..store.charts import Axis, Band, Chart, Line, Marker, Panel, time_unit
from ..store.presentations import Section
from .comparison_table import comparison_table
from .findings_table import show_ns
from .plots import cdf_panel, tail_panel

_MOST_DRAWN = 12
_AGAINST_LOAD: dict[str, Marker] = {"p50": "circle", "p99": "square", "p99.9": "triangle-up"}
# Rates that differ by less are one load, measured again.
_DISTINCT_RATES = 1.02


def _overlays(comparison: Comparison, drawn: list[tuple[Pair, str]], name: str) -> Chart:
    source = Source.least_real(comparison.sources)
    labels = ["A", "B"]
    if len(set(comparison.sources)) > 1:
        labels = [f"{label}, {own}" for label, own in zip(labels, comparison.sources, strict=True)]
    caption = f"A is {comparison.a}, and B is {comparison.b}."
    if any(max(row.repeats) > 1 for row in comparison.differences):
        caption += " Of several repeats, the first is drawn."
    panels = []
    for pair, quantity in drawn:
        values = [analyze().histogram(quantity) for analyze in pair.findings]
        both, axis = dict(zip(labels, values, strict=True)), quantity.removesuffix("s")
        bulk, tail = cdf_panel(both, axis), tail_panel(both, axis)
        bulk.title, tail.title = pair.case or "CDF", "Tail"
        panels += [bulk, tail]
    return Chart(name, caption, source, panels, panel_inches=2)


def comparison_section(comparison: Comparison, number: int = 2) -> Section:
    """`number` is B's place among the report's results."""
    drawable = (
        (pair, quantity)
        for pair in comparison.pairs
        for quantity in pair.quantities
        if all(
            found.answer and getattr(found, f"{quantity}_ns") for found in map(call, pair.findings)
        )
    )
    drawn = list(islice(drawable, _MOST_DRAWN))
    figures = [_overlays(comparison, drawn, f"comparison-{number}")] if drawn else []
    return Section(comparison_table(comparison), figures=figures)


def _load_figure(loads: list[tuple[float, Findings]], source: Source) -> Chart:
    caption = "Latency against the measured rate, with 95 % intervals where the samples give them."
    rates = np.array([rate for rate, _ in loads])
    rate_scale, rate_unit = (1e6, "Mpps") if rates.max() >= 1e6 else (1e3, "kpps")
    results = [found for _, found in loads]
    scale, unit = time_unit(max(found.latency_ns.p99 for found in results if found.latency_ns) / 10)
    panel = Panel(Axis(f"rate [{rate_unit}]"), Axis(f"latency [{unit}]"), legend="free")
    for color, (name, marker) in enumerate(_AGAINST_LOAD.items()):
        values = np.array([supported(found.latency_ns, name) for found in results], dtype=float)
        known = ~np.isnan(values)
        if not known.any():
            continue
        ends = [(found.latency_intervals_ns or {}).get(name, (None, None)) for found in results]
        low, high = np.array(ends, dtype=float)[known].T / scale
        x = rates[known] / rate_scale
        panel.series += [
            Line(name, x, values[known] / scale, color=color, marker=marker),
            Band(f"{name} low", f"{name} high", x, low, high, color=color, filled=False),
        ]
    return Chart("latency-against-load", caption, source, [panel])


def load_sections(results: list[Findings]) -> list[Section]:
    """One section, if the results have latencies at different rates."""
    loads = [
        (found.rate_pps, found)
        for found in results
        if is_valid(found) and found.rate_pps and supported(found.latency_ns, "p50") is not None
    ]
    loads.sort(key=lambda load: load[0])
    if not loads or loads[-1][0] < _DISTINCT_RATES * loads[0][0]:
        return []
    source = Source.least_real(found.source for _, found in loads)
    rows = [
        [found.name, found.source, show_pps(rate)]
        + [show_ns(supported(found.latency_ns, name)) for name in _AGAINST_LOAD]
        for rate, found in loads
        if found.latency_ns
    ]
    table = Table("Latency against load", ["", "source", "rate", *_AGAINST_LOAD], rows, [])
    return [Section(table, figures=[_load_figure(loads, source)])]
