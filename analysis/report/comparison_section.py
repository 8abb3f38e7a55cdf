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
from . import plots
from .comparison_table import comparison_table
from .figure import Figure, new_figure, time_unit
from .findings_table import show_ns
from .page import Section

_MOST_DRAWN = 12
_AGAINST_LOAD = {"p50": "o", "p99": "s", "p99.9": "^"}
# Rates that differ by less are one load, measured again.
_DISTINCT_RATES = 1.02


def _overlays(comparison: Comparison, drawn: list[tuple[Pair, str]], name: str) -> Figure:
    source = Source.least_real(comparison.sources)
    labels = ["A", "B"]
    if len(set(comparison.sources)) > 1:
        labels = [f"{label}, {own}" for label, own in zip(labels, comparison.sources, strict=True)]
    caption = f"A is {comparison.a}, and B is {comparison.b}."
    if any(max(row.repeats) > 1 for row in comparison.differences):
        caption += " Of several repeats, the first is drawn."
    with new_figure(name, caption, source, panels=2 * len(drawn), panel_height=2) as figure:
        rows = zip(drawn, figure.panels[::2], figure.panels[1::2], strict=True)
        for (pair, quantity), bulk, tail in rows:
            values = [analyze().histogram(quantity) for analyze in pair.findings]
            both, axis = dict(zip(labels, values, strict=True)), quantity.removesuffix("s")
            plots.cdf(figure, bulk, both, axis)
            plots.tail(figure, tail, both, axis)
            bulk.set_title(pair.case or "CDF")
            tail.set_title("Tail")
    return figure


def comparison_section(comparison: Comparison, number: int = 2) -> Section:
    """`number` is B's place among the report's results."""
    drawable = (
        (pair, quantity)
        for pair in comparison.pairs
        for quantity in pair.quantities
        if all(one.answer and getattr(one, f"{quantity}_ns") for one in map(call, pair.findings))
    )
    drawn = list(islice(drawable, _MOST_DRAWN))
    figures = [_overlays(comparison, drawn, f"comparison-{number}")] if drawn else []
    return Section(comparison_table(comparison), figures=figures)


def _load_figure(loads: list[tuple[float, Findings]], source: Source) -> Figure:
    caption = "Latency against the measured rate, with 95 % intervals where the samples give them."
    rates = np.array([rate for rate, _ in loads])
    rate_scale, rate_unit = (1e6, "Mpps") if rates.max() >= 1e6 else (1e3, "kpps")
    latencies = {
        name: np.array([supported(found.latency_ns, name) for _, found in loads], dtype=float)
        for name in _AGAINST_LOAD
    }
    scale, unit = time_unit(max(one.latency_ns.p99 for _, one in loads if one.latency_ns) / 10)
    with new_figure("latency-against-load", caption, source) as figure:
        panel, x = figure.panels[0], rates / rate_scale
        for place, (name, marker) in enumerate(_AGAINST_LOAD.items()):
            if not (known := ~np.isnan(latencies[name])).any():
                continue
            ends = [(one.latency_intervals_ns or {}).get(name, (None, None)) for _, one in loads]
            low, high = np.array(ends, dtype=float)[known].T / scale
            values = latencies[name][known] / scale
            figure.line(panel, name, x[known], values, marker=marker, color=f"C{place}")
            figure.keep(panel, f"{name} low", x[known], low)
            figure.keep(panel, f"{name} high", x[known], high)
            panel.vlines(x[known], low, high, color=f"C{place}")
        panel.set(xlabel=f"rate [{rate_unit}]", ylabel=f"latency [{unit}]")
        panel.legend()
    return figure


def load_sections(results: list[Findings]) -> list[Section]:
    """One section, if the results have latencies at different rates."""
    loads = [
        (one.rate_pps, one)
        for one in results
        if is_valid(one) and one.rate_pps and supported(one.latency_ns, "p50") is not None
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
