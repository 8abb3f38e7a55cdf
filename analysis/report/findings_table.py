"""The findings on a file, as a table for the terminal and the report."""

from collections.abc import Iterator

from ...schema.quantities import show_pps, show_time
from ...schema.statistics import Distribution, Estimate, Interval
from ...schema.table import NO_VALUE, Table, show_estimate, show_mse
from ..statistics.findings import Findings
from ..statistics.percentiles import has_samples_for
from .latency_table import DISTRIBUTIONS, FIGURES


def show_ns(value: float | None) -> str:
    return NO_VALUE if value is None else f"{value:,.1f} ns"


def show_interval(interval: Interval | None) -> str:
    if interval is None:
        return ""
    return " to ".join("?" if end is None else f"{end:,.1f}" for end in interval)


def _cells(distribution: Distribution) -> dict[str, str]:
    values = distribution.to_dict()
    shown = [name for name in values if has_samples_for(name, distribution.count)]
    return {name: show_ns(values[name]) for name in shown} | {"count": f"{distribution.count:,}"}


def _figures(found: Findings) -> Iterator[str]:
    if found.rate_pps:
        yield f"rate {show_pps(found.rate_pps, 8)}"
    if found.rate_error is not None:
        yield f"rate error {found.rate_error * 1e6:+.1f} ppm"
    if found.mse_ns2 is not None:
        floor = show_mse(found.mse_floor_ns2)
        yield f"MSE {show_mse(found.mse_ns2)} (the timestamps' floor is {floor})"
    if found.distance is not None:
        yield f"distance from the pattern {found.distance:.4f}"
    # Where no packet is missing, the longest gap says it already.
    longest_gap_ns = found.gaps_ns.max + found.resolution_ns if found.gaps_ns else 0
    if found.longest_silence_ns and found.longest_silence_ns > longest_gap_ns:
        yield f"longest silence {show_time(found.longest_silence_ns)}"
    for name, show in FIGURES.items():
        if text := show(found):
            yield f"{name} {text}"
    if found.offset_ns is not None and found.offset_uncertainty_ns:
        offset = Estimate(value=found.offset_ns, uncertainty=found.offset_uncertainty_ns)
        yield f"offset {show_estimate(offset)}"
    elif found.offset_ns is not None:
        yield f"offset {show_time(found.offset_ns, 6)}"
    step_ns = found.resolution_ns
    yield f"resolution {step_ns:,.4g} ns" if step_ns < 1 else f"resolution {show_time(step_ns)}"


def _remarks(found: Findings) -> Iterator[str]:
    yield "; ".join(_figures(found))
    counts = {
        "micro-bursts": found.micro_bursts,
        "lost": found.lost,
        "corrupt": found.corrupt or None,
        "duplicates": found.duplicates,
        "reordered": found.reordered,
        "gaps left out": found.gaps_left_out or None,
    }
    yield "; ".join(f"{name} {count:,}" for name, count in counts.items() if count is not None)
    for name, disturbance in (found.periodic or {}).items():
        yield (
            f"A disturbance adds about {show_time(disturbance.size_ns, 3)} to the {name} every "
            f"{show_time(disturbance.period_ns)} ({disturbance.events:,} events)."
        )


def findings_table(found: Findings) -> Table:
    quantities: list[tuple[str, Distribution | None, dict[str, Interval] | None]] = [
        ("gaps", found.gaps_ns, None if found.latency_ns else found.gaps_intervals_ns),
        ("|gap error|", found.gap_error_ns, None),
        *((name, *column_of(found)) for name, column_of in DISTRIBUTIONS.items()),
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
