"""Which statistics of the latency are shown, for files and trials alike."""

from collections.abc import Callable, Sequence

from ...schema.quantities import show_time
from ...schema.statistics import Distribution, Interval, LatencyStatistics
from ...schema.table import NO_VALUE, Table
from ...schema.trial import Trial
from ..statistics.percentiles import supported

_FIELDS_OF_A_TRIAL = ["p50", "p99", "max"]

Column = tuple[Distribution | None, dict[str, Interval] | None]
"""A distribution, and the intervals of its figures."""

DISTRIBUTIONS: dict[str, Callable[[LatencyStatistics], Column]] = {
    "latency": lambda found: (found.latency_ns, found.latency_intervals_ns),
    "IPDV": lambda found: (found.ipdv_ns, None),
}
FIGURES: dict[str, Callable[[LatencyStatistics], str | None]] = {
    "negative latencies": lambda found: _count(found.negative_latencies),
}
"""Single figures. None leaves one out."""


def _count(count: int | None) -> str | None:
    return f"{count:,}" if count else None


def _with_interval(column: Column, field: str) -> str | None:
    distribution, intervals = column
    value = supported(distribution, field)
    if value is None:
        return None
    if not intervals or field not in intervals:
        return show_time(value)
    low, high = ("?" if end is None else show_time(end) for end in intervals[field])
    return f"{show_time(value)} ({low} to {high})"


def _cells(trial: Trial) -> dict[str, str | None]:
    cells: dict[str, str | None] = {"#": str(trial.number)}
    for name, column_of in DISTRIBUTIONS.items():
        for field in _FIELDS_OF_A_TRIAL:
            cells[f"{name} {field}"] = _with_interval(column_of(trial), field)
    return cells | {name: show(trial) for name, show in FIGURES.items()}


def latency_table(trials: Sequence[Trial]) -> Table | None:
    """A row for each valid trial that has a latency, and None if there is no such trial."""
    shown = [trial for trial in trials if trial.valid and trial.latency_ns]
    if not shown:
        return None
    cells = [_cells(trial) for trial in shown]
    header = [name for name in cells[0] if any(row[name] for row in cells)]
    rows = [[row[name] or NO_VALUE for name in header] for row in cells]
    sources = ", ".join(dict.fromkeys(trial.source for trial in shown))
    remarks = []
    if any(trial.latency_intervals_ns for trial in shown):
        remarks.append("In brackets are the 95 % intervals.")
    if any(trial.ipdv_ns for trial in shown):
        remarks.append("IPDV is each latency less that of the packet sent before it (RFC 3393).")
    return Table(f"Latency statistics ({sources})", header, rows, remarks)
