"""`gaplab analyze`: the gaps and latency in one file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pydantic import Field

from ...schema.errors import InputError
from ...schema.source import Source
from ...schema.statistics import Statistics
from ..store.expected import Expected
from .answers import OnPackets
from .findings import Findings, add_disturbance, explain_latency, warn_if_coarse
from .options import CaptureOptions
from .shared import statistics_from
from .survey import Series, Survey, survey

# Further apart than this, a probe's departure and its arrival are not on one clock.
_PLAUSIBLE_LATENCY_NS = 10e9
_LISTED_INTERFACES = 8


class Analysis(Findings):
    file: Path
    format: str
    stamps: str | None = None
    """Where the times come from, if not from the file's headers."""
    first_time: str | None = None
    last_time: str | None = None
    """Of the file's packets, in seconds. They are text, since no float holds all their digits."""
    interface: int | None = None
    interfaces: dict[int, int] | None = None
    """The packets of each, if there are several."""
    analyzed: int = 0
    """The packets of the series that the figures describe."""
    expected: Expected | None = Field(exclude=True, repr=False)
    answer: Survey = Field(exclude=True, repr=False)


def analyze_capture(
    path: Path, options: CaptureOptions, on_packets: OnPackets | None = None
) -> Analysis:
    read = partial(
        survey,
        expected=options.expected,
        offset_ns=options.offset_ns,
        interface=options.interface,
        ignore_probes=options.all_packets,
        stamps=options.stamps,
        id=options.id,
        values=options.values,
        unit=options.unit,
    )
    found = read(path, seeks_periods=True, on_packets=on_packets)
    _check_packets(path, found, options.interface)
    found.set_resolution(options.resolution_ns)
    series = found.series
    latency = series.latency if series and _has_one_clock(found, series) else None
    statistics = statistics_from(found, options.expected, latency, options.correction)
    analysis = describe(path, found, statistics, options.expected, options.resolution_ns)
    analysis.read_again = partial(read, path.absolute())
    if series:
        analysis.notes += _numbering_notes(found, series, options)
    if series and series.has_departures and not latency:
        analysis.notes.append("There is no latency: the probes were timestamped by another clock.")
    if latency and _is_stamped_by_hosts(found):
        analysis.notes.append("Latency holds only if one host sent and captured.")
    explain_latency(analysis, series.quantities if series else {}, options.correction)
    return analysis


def _check_packets(path: Path, found: Survey, interface: int | None) -> None:
    if not found.packets:
        if found.interrupted:
            raise KeyboardInterrupt
        raise InputError(f"{path} holds no whole packet: check that the capture saw traffic.")
    if found.file.format == "samples":
        raise InputError(f"{path} belongs to a stored run: give that folder to `gaplab report`.")
    if interface is not None and not found.series:
        raise InputError(
            f"{path} has no timed packet on interface {interface}: it has {_interfaces(found)}."
        )


def _is_from_osnt(found: Survey) -> bool:
    return (found.file.stamps or "").startswith("osnt")


def _is_stamped_by_hosts(found: Survey) -> bool:
    return found.trials > 0 and not _is_from_osnt(found)


def _has_one_clock(found: Survey, series: Series) -> bool:
    """Whether there are departures, on the same clock as the arrivals."""
    latency_ns = series.latency and series.latency.latency_ns
    if not series.has_departures or not latency_ns:
        return False
    return not _is_stamped_by_hosts(found) or abs(latency_ns.p50) <= _PLAUSIBLE_LATENCY_NS


def describe(
    path: Path,
    found: Survey,
    statistics: Statistics,
    expected: Expected | None,
    resolution_ns: float | None,
) -> Analysis:
    """Adds to the `statistics` what is known of the file and its gaps."""
    first, last = map(_seconds, found.ends_ps) if found.ends_ps else (None, None)
    has_several = len(found.interfaces) > 1
    analysis = Analysis(
        **dict(statistics),
        name=path.name,
        file=path,
        format=found.file.format,
        stamps=found.file.stamps,
        source=found.series.source if found.series else Source.MEASURED,
        packets=found.packets,
        resolution_ns=found.resolution_ns,
        first_time=first,
        last_time=last,
        interface=found.interface if has_several or found.interface else None,
        interfaces=dict(sorted(found.interfaces.items())) if has_several else None,
        notes=[*found.file.notes(), *_left_out_notes(found)],
        paths=[path.absolute()],
        expected=expected,
        answer=found,
    )
    if series := found.series:
        gaps = series.quantities.get("gaps")
        is_converted = gaps and gaps.is_in_microseconds and gaps.distribution.min <= 0
        if is_converted and not resolution_ns and analysis.resolution_ns < 1000:
            analysis.resolution_ns = 1000
            analysis.notes.append("The times are whole microseconds, though the file allows finer.")
        _describe_series(analysis, series)
    return analysis


def _seconds(picoseconds: int) -> str:
    whole, fraction = divmod(abs(picoseconds), 10**12)
    sign = "-" if picoseconds < 0 else ""
    return f"{sign}{whole}.{fraction:012}".removesuffix("000")


def _interfaces(found: Survey) -> str:
    listed = [str(number) for number in sorted(found.interfaces)][:_LISTED_INTERFACES]
    if len(found.interfaces) > len(listed):
        listed.append("…")
    return ", ".join(listed) or "none"


def _left_out_notes(found: Survey) -> Iterator[str]:
    if found.untimed:
        lack = "lack the timestamp" if found.file.stamps else "have no time"
        yield f"{found.untimed:,} packets {lack}, and are left out."
    if found.fillers:
        yield f"{found.fillers:,} frames are fillers or have a bad FCS, and are left out."
    if found.warm_up:
        yield f"{found.warm_up:,} packets are a warm-up, and are left out."
    if len(found.interfaces) > 1:
        yield (
            f"The file has packets of {len(found.interfaces)} interfaces ({_interfaces(found)}). "
            f"This is interface {found.interface}; choose another with --interface."
        )


def _numbering_notes(found: Survey, series: Series, options: CaptureOptions) -> Iterator[str]:
    if series.counts:
        if series.counts.stale:
            yield f"{series.counts.stale:,} packets are too late to tell from duplicates."
        others = found.interfaces[found.interface or 0] - found.warm_up - series.packets
        if others > 0:
            trial = f"the largest of {found.trials} trials" if found.trials > 1 else "one trial"
            which = f"the probes of {trial}" if found.trials else "the numbered packets"
            yield f"These are {which}; --all-packets adds the other {others:,}."
    elif options.id is not None and not options.all_packets:
        yield f"The field {options.id} does not count up, so loss is not known: check --id."
    elif _is_from_osnt(found):
        hint = f"--id {found.file.likely_id}" if found.file.likely_id else "--id"
        yield (
            "OSNT drops packets on the way to its host, and without sequence numbers each drop "
            f"passes for a long gap: compare the card's counter with `packets`, or give {hint}."
        )


def _describe_series(analysis: Analysis, series: Series) -> None:
    analysis.analyzed, analysis.rate_pps = series.packets, series.rate_pps
    if series.counts:
        analysis.lost, analysis.corrupt = series.missing, series.counts.corrupt
        analysis.duplicates, analysis.reordered = series.counts.duplicates, series.counts.reordered
    gaps, errors = series.quantities.get("gaps"), series.quantities.get("gap_errors")
    if not gaps:
        if analysis.expected:
            analysis.notes.append("There are no gaps to compare with --rate.")
        return
    # A pattern may be periodic itself, and its errors leave that out.
    add_disturbance(analysis, "gaps", errors if errors and errors.intervals else gaps)
    if gaps.negative:
        analysis.notes.append(f"Time runs backwards at {gaps.negative:,} packets.")
    if series.gaps_left_out and not series.counts:
        analysis.notes.append("The clock leaps by months, which spoils the rate but no gap.")
    warn_if_coarse(analysis, gaps.distribution.mean, "these gaps")
    if analysis.expected:
        _describe_schedule(analysis, series, analysis.expected)


def _describe_schedule(analysis: Analysis, series: Series, expected: Expected) -> None:
    if series.mean_intended_gap_ns is None:
        analysis.notes.append("The sequence numbers leap too far to compare with the pattern.")
        return
    analysis.pattern, analysis.intended_gap_ns = str(expected.pattern), series.mean_intended_gap_ns
    if series.fit:
        # Each of a gap's two timestamps is off by up to a step, evenly.
        analysis.mse_floor_ns2 = analysis.resolution_ns**2 / 6
    else:
        analysis.notes.append(
            "This pattern's MSE needs gaplab's probes, and if it is random its --seed."
        )
