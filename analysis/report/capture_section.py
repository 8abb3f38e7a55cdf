"""The part of a report that is about one file, or one pair of taps."""

from collections.abc import Iterator
from functools import partial

from ..statistics.answers import Answer
from ..statistics.captures import Analysis
from ..statistics.findings import Findings
from . import plots
from .figure import Figure, new_figure
from .findings_table import findings_table
from .page import Section

_MEANINGS = {
    "gaps": ("gap", "the time from each packet to the next"),
    "latency": ("latency", "the time from each packet's departure to its arrival"),
}


def _figures(found: Findings, answer: Answer, name: str) -> Iterator[Figure]:
    (quantity, meaning), values = _MEANINGS[name], answer.histogram(name)
    narrow = partial(new_figure, source=found.source, narrow=True)
    with narrow(f"{name}-histogram", f"Histogram of {meaning}.") as figure:
        if name == "gaps" and isinstance(found, Analysis):
            plots.gap_histogram(figure, figure.panels[0], found.answer, found.expected)
        else:
            plots.central_histogram(figure, figure.panels[0], values, quantity)
    yield figure
    with narrow(f"{name}-cdf", f"CDF of the {name}.") as figure:
        plots.cdf(figure, figure.panels[0], {quantity: values}, quantity)
    yield figure
    with narrow(f"{name}-ccdf", f"Tail of the {name}, with every outlier.") as figure:
        plots.tail(figure, figure.panels[0], {quantity: values}, quantity)
    yield figure
    if (course := answer.course(name)).size:
        with narrow(f"{name}-time-series", f"The {name} from start to end.") as figure:
            plots.time_series(figure, figure.panels[0], course, quantity)
        yield figure


def capture_section(found: Findings) -> Section:
    figures: list[Figure] = []
    for name, distribution in [("gaps", found.gaps_ns), ("latency", found.latency_ns)]:
        if distribution and found.answer:
            figures += _figures(found, found.answer, name)
    return Section(findings_table(found), figures=figures)
