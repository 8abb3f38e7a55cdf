"""The native code's passes over the latencies of a stored trial, in constant memory."""

from collections.abc import Mapping
from pathlib import Path

from ... import _native
from ...schema.model import Record
from ...schema.statistics import Distribution, Estimate, LatencyStatistics
from .histogram import Histogram

_MOVED_BY_AN_OFFSET = ("min", "p50", "p90", "p99", "p99_9", "p99_99", "p99_999", "max")


class FlowLatencies(Record):
    measured: Distribution
    least: Distribution
    """Of each latency less the most that the tester could have added to it."""


class Latencies(FlowLatencies):
    """Of one direction, with no offset taken off but in `latency`."""

    latency: LatencyStatistics
    untouched: Distribution | None
    mean: Estimate | None
    slowest: int
    slowest_touched: int
    flows: list[FlowLatencies | None]
    """Empty for fewer than two."""
    step_ns: float


def analyse_latencies(file: Path, options: Mapping[str, object]) -> Latencies | None:
    """None if no sample has a latency."""
    found = _native.trial_latencies(file, options)
    if not found:
        return None
    figures, histogram = found
    return Latencies(**figures, step_ns=Histogram.from_columns(histogram).step_ns)


def less_offset(latencies: Distribution, offset: Estimate | None) -> Distribution:
    """The offset counts in whole picoseconds, as the samples do."""
    if not offset:
        return latencies
    offset_ns = round(offset.value, 3)
    moved = {name: round(getattr(latencies, name) - offset_ns, 3) for name in _MOVED_BY_AN_OFFSET}
    return latencies.model_copy(update=moved | {"mean": latencies.mean - offset_ns})
