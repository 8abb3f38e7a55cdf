"""The part of a report that is about one file, or one pair of taps."""

from collections.abc import Iterator

from ..statistics.answers import Answer
from ..statistics.captures import Analysis
from ..statistics.findings import Findings
from ..store.charts import Chart, Panel
from ..store.presentations import Section
from .findings_table import findings_table
from .plots import cdf_panel, gaps_panel, histogram_panel, tail_panel, time_series_panel

_MEANINGS = {
    "gaps": ("gap", "the time from each packet to the next"),
    "latency": ("latency", "the time from each packet's departure to its arrival"),
}


def _figures(found: Findings, answer: Answer, name: str) -> Iterator[Chart]:
    def narrow(kind: str, caption: str, panel: Panel) -> Chart:
        return Chart(f"{name}-{kind}", caption, found.source, [panel], narrow=True)

    quantity, meaning = _MEANINGS[name]
    values = answer.histogram(name)
    if name == "gaps" and isinstance(found, Analysis):
        histogram = gaps_panel(found.answer, found.expected)
    else:
        histogram = histogram_panel(values, quantity)
    yield narrow("histogram", f"Histogram of {meaning}.", histogram)
    yield narrow("cdf", f"CDF of the {name}.", cdf_panel({quantity: values}, quantity))
    tail = tail_panel({quantity: values}, quantity)
    yield narrow("ccdf", f"Tail of the {name}, with every outlier.", tail)
    course = answer.course(name)
    if course.size:
        series = time_series_panel(course, quantity)
        yield narrow("time-series", f"The {name} from start to end.", series)


def capture_section(found: Findings) -> Section:
    figures: list[Chart] = []
    for name, distribution in [("gaps", found.gaps_ns), ("latency", found.latency_ns)]:
        if distribution and found.answer:
            figures += _figures(found, found.answer, name)
    return Section(findings_table(found), figures=figures)
