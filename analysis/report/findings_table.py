"""The findings on a file, as a table for the terminal and the report."""

from collections.abc import Iterator

from ...schema.quantities import show_pps, show_time
from ...schema.statistics import Distribution, Estimate
from ...schema.table import Table, show_estimate, show_mse
from ..statistics.answers import Interval
from ..statistics.findings import Findings
from ..statistics.percentiles import has_samples_for

_UNKNOWN = "–"


def show_ns(value: float | None) -> str:
    return _UNKNOWN if value is None else f"{value:,.1f} ns"


def show_interval(interval: Interval | None) -> str:
    if interval is None:
        return ""
    return " to ".join("?" if end is None else f"{end:,.1f}" for end in interval)


def _cells(distribution: Distribution) -> dict[str, str]:
    values = distribution.to_dict()
    shown = [name for name in values if has_samples_for(name, distribution.count)]
    return {name: show_ns(values[name]) for name in shown} | {"count": f"{distribution.count:,}"}


def _remarks(found: Findings) -> Iterator[str]:
    offset = Estimate(value=found.offset_ns or 0, uncertainty=found.offset_uncertainty_ns or 0)
    floor = f"(the stamps' floor is {show_mse(found.mse_floor_ns2)})"
    silence = found.longest_silence_ns or 0
    # Where no packet is missing, the longest gap says it already.
    is_hole = silence > (found.gaps_ns.max + found.resolution_ns if found.gaps_ns else 0)
    facts = {
        "rate": found.rate_pps and show_pps(found.rate_pps, 8),
        "rate error": found.rate_error is not None and f"{found.rate_error * 1e6:+.1f} ppm",
        "MSE": found.mse_ns2 is not None and f"{show_mse(found.mse_ns2)} {floor}",
        "distance from the pattern": found.distance is not None and f"{found.distance:.4f}",
        "longest silence": is_hole and show_time(silence),
        "offset": found.offset_ns is not None
        and (show_estimate(offset) if offset.uncertainty else show_time(offset.value, 6)),
        "resolution": f"{found.resolution_ns:,.4g} ns"
        if found.resolution_ns < 1
        else show_time(found.resolution_ns),
    }
    yield "; ".join(f"{name} {text}" for name, text in facts.items() if text)
    counts = {
        "micro-bursts": found.micro_bursts,
        "lost": found.lost,
        "corrupt": found.corrupt or None,
        "duplicates": found.duplicates,
        "reordered": found.reordered,
        "gaps left out": found.gaps_left_out or None,
    }
    yield "; ".join(f"{name} {count:,}" for name, count in counts.items() if count is not None)
    for name, one in (found.periodic or {}).items():
        yield (
            f"A disturbance adds about {show_time(one.size_ns, 3)} to the {name} every "
            f"{show_time(one.period_ns)} ({one.events:,} events)."
        )


def findings_table(found: Findings) -> Table:
    quantities = [
        ("gaps", found.gaps_ns, None if found.latency_ns else found.gaps_intervals_ns),
        ("|gap error|", found.gap_error_ns, None),
        ("latency", found.latency_ns, found.latency_intervals_ns),
        ("IPDV", found.ipdv_ns, None),
    ]
    header: list[str] = [""]
    columns: list[dict[str, str]] = []
    for name, distribution, intervals in quantities:
        if distribution:
            header.append(name)
            columns.append(_cells(distribution))
        if distribution and intervals:
            header.append("95 % interval")
            columns.append({field: show_interval(intervals.get(field)) for field in columns[-1]})
    fields = max(columns, key=len, default={})
    rows = [[field, *(column.get(field, "") for column in columns)] for field in fields]
    title = f"{found.name}: {found.packets:,} packets ({found.source})"
    return Table(title, header, rows, [*filter(None, _remarks(found)), *found.notes])
