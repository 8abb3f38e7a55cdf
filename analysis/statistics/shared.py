"""Fills the statistics that trials and files share, from what the native code reports."""

import math
from collections.abc import Iterator

from ...schema.statistics import Estimate, Interval, LatencyStatistics, Statistics
from ..store.expected import Expected
from .survey import Survey


def statistics_from(
    arrivals: Survey | None,
    expected: Expected | None,
    latency: LatencyStatistics | None,
    correction: Estimate | None,
) -> Statistics:
    """`correction` has been taken off the `latency` already, and only widens its intervals."""
    figures = _gap_figures(arrivals, expected) if arrivals else {}
    figures |= dict(latency or {})
    if correction and latency and latency.latency_ns and latency.latency_intervals_ns:
        values = latency.latency_ns.to_dict()
        figures["latency_intervals_ns"] = {
            name: _widened(interval, values[name], correction.uncertainty)
            for name, interval in latency.latency_intervals_ns.items()
        }
    return Statistics.model_validate(figures)


def latency_notes(statistics: LatencyStatistics) -> Iterator[str]:
    if statistics.negative_latencies:
        yield f"{statistics.negative_latencies:,} latencies are negative, and kept."


def _gap_figures(arrivals: Survey, expected: Expected | None) -> dict[str, object]:
    series = arrivals.series
    if not series:
        return {}
    gaps = series.quantities.get("gaps")
    return {
        "gaps_ns": gaps and gaps.distribution,
        "gaps_intervals_ns": gaps and gaps.intervals,
        "gaps_left_out": gaps and series.gaps_left_out,
        "longest_silence_ns": series.longest_silence_ns,
        "rate_error": series.rate_error,
        "distance": expected and arrivals.distance_from(expected),
        **dict(series.fit or {}),
    }


def _widened(interval: Interval, value: float, uncertainty: float) -> Interval:
    low, high = interval
    return (
        None if low is None else value - math.hypot(value - low, uncertainty),
        None if high is None else value + math.hypot(high - value, uncertainty),
    )
