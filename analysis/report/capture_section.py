"""The part of a report that is about one capture."""

from ..captures import Analysis
from ..tables import analysis_table
from . import plots
from .figure import Figure, new_figure
from .page import Section


def _distribution_figure(analysis: Analysis, name: str, quantity: str, caption: str) -> Figure:
    values = analysis.histogram(name)
    with new_figure(name, caption, analysis.source, panels=2) as figure:
        bulk, tail = figure.panels
        if name == "gaps":
            plots.gap_histogram(figure, bulk, analysis.survey, analysis.expected)
        else:
            plots.central_histogram(figure, bulk, values, quantity)
        plots.tail(figure, tail, {quantity: values}, quantity)
        bulk.set_title("Histogram")
        tail.set_title("Tail")
    return figure


def capture_section(analysis: Analysis) -> Section:
    figures = []
    if analysis.gaps_ns:
        caption = "The time from each packet to the next."
        figures.append(_distribution_figure(analysis, "gaps", "gap", caption))
    if analysis.latency_ns:
        caption = "The time from the departure in each probe to its capture."
        figures.append(_distribution_figure(analysis, "latency", "latency", caption))
    return Section(analysis_table(analysis), figures=figures)
