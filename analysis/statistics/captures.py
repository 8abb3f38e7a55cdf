"""`gaplab analyze`: the gaps and latency in one file."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from pydantic import Field

from ...schema.errors import InputError, unknown
from ...schema.patterns import Pattern
from ...schema.quantities import Rate
from ...schema.source import Source
from ...schema.traffic import check_seed
from ..store.expected import Expected
from .answers import watching
from .findings import Findings, check_interface, check_report_folder, parse_resolution
from .offsets import Calibration, Offset, total_offset
from .survey import Series, Survey, survey

# Further apart than this, a probe's departure and its arrival are not on one clock.
_PLAUSIBLE_LATENCY_NS = 10e9
_VALUES = ["times", "gaps", "latency"]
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


def analyze(
    file: str | Path,
    *,
    rate: str | float | None = None,
    pattern: str | None = None,
    seed: int | None = None,
    link_speed: str | None = None,
    stamps: str | None = None,
    id: str | None = None,
    offset: Offset | None = None,
    calibration: Calibration | None = None,
    cable: Sequence[str | float] | str | float = (),
    interface: int | None = None,
    all_packets: bool = False,
    values: str | None = None,
    unit: str | None = None,
    resolution: str | float | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
) -> Analysis:
    """Exact statistics of a capture, a column of times, a histogram or an OSNT log.

    With `rate`, also how well it kept to that. If the file holds gaplab's probes, they alone count,
    unless `all_packets` is set. Times given as numbers are in nanoseconds, and lengths in metres.
    """
    path, expected = Path(file), _expected(rate, pattern, seed, link_speed)
    correction, step_ns = total_offset(offset, calibration, cable), parse_resolution(resolution)
    if values is not None and values.lower() not in _VALUES:
        raise unknown("kind of values", values, _VALUES)
    check_report_folder(out)
    read = partial(
        survey,
        expected=expected,
        offset_ns=correction.value if correction else 0,
        interface=check_interface(interface),
        ignore_probes=all_packets,
        stamps=stamps,
        id=id,
        values=values and values.lower(),
        unit=unit,
    )
    with watching(path.name, quiet) as on_packets:
        found = read(path, seeks_periods=True, on_packets=on_packets)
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
    analysis = describe(path, found, expected, step_ns)
    analysis.read_again = partial(read, path.absolute())
    if series := found.series:
        analysis.notes += _numbering_notes(found, series, id, all_packets)
        _add_latency(analysis, series)
    analysis.take_offset(correction)
    return analysis.conclude(out)


def _expected(
    rate: str | float | None, pattern: str | None, seed: int | None, link_speed: str | None
) -> Expected | None:
    if rate is None:
        if pattern is not None or seed is not None:
            raise InputError("A pattern or seed means nothing without its rate: add --rate.")
        return None
    check_seed(seed)
    link = None if link_speed is None else Rate.parse(link_speed)
    if link and (link.unit != "bps" or not 1e3 <= link.value <= 1e13):
        raise InputError(f"'{link_speed}' is no link speed: write it like 10Gbps.")
    asked = Rate.parse(rate)
    if asked.unit in ("%", "max"):
        if not link:
            raise InputError(f"A rate of {rate} needs the link's speed: add --link-speed 10Gbps.")
        asked = Rate(link.value * (asked.value / 100 if asked.unit == "%" else 1), "bps")
    link_bps = int(link.value) if link else None
    return Expected(Pattern.parse(pattern or "cbr"), asked.value, asked.unit, seed, link_bps)


def describe(
    path: Path, found: Survey, expected: Expected | None, resolution_ns: float | None = None
) -> Analysis:
    """All but the latency."""
    first, last = map(_seconds, found.ends_ps) if found.ends_ps else (None, None)
    found.set_resolution(resolution_ns)
    has_several = len(found.interfaces) > 1
    analysis = Analysis(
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
        _add_gaps(analysis, series, expected)
    return analysis


def _seconds(picoseconds: int) -> str:
    whole, fraction = divmod(abs(picoseconds), 10**12)
    return f"{'-' * (picoseconds < 0)}{whole}.{fraction:012}".removesuffix("000")


def _interfaces(found: Survey) -> str:
    listed = [str(number) for number in sorted(found.interfaces)][:_LISTED_INTERFACES]
    return ", ".join(listed + ["…"] * (len(found.interfaces) > len(listed))) or "none"


def _left_out_notes(found: Survey) -> Iterator[str]:
    if found.untimed:
        lack = "lack the stamp" if found.file.stamps else "have no time"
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


def _numbering_notes(
    found: Survey, series: Series, id: str | None, all_packets: bool
) -> Iterator[str]:
    if series.counts:
        if series.counts.stale:
            yield f"{series.counts.stale:,} packets are too late to tell from duplicates."
        others = found.interfaces[found.interface or 0] - found.warm_up - series.packets
        if others > 0:
            trial = f"the largest of {found.trials} trials" if found.trials > 1 else "one trial"
            which = f"the probes of {trial}" if found.trials else "the numbered packets"
            yield f"These are {which}; --all-packets adds the other {others:,}."
    elif id is not None and not all_packets:
        yield f"The field {id} does not count up, so loss is not known: check --id."
    elif (found.file.stamps or "").startswith("osnt"):
        hint = f"--id {found.file.likely_id}" if found.file.likely_id else "--id"
        yield (
            "OSNT drops packets on the way to its host, and without sequence numbers each drop "
            f"passes for a long gap: compare the card's counter with `packets`, or give {hint}."
        )


def _add_gaps(analysis: Analysis, series: Series, expected: Expected | None) -> None:
    analysis.analyzed, analysis.rate_pps = series.packets, series.rate_pps
    analysis.longest_silence_ns = series.longest_silence_ns
    if series.counts:
        analysis.lost, analysis.corrupt = series.missing, series.counts.corrupt
        analysis.duplicates, analysis.reordered = series.counts.duplicates, series.counts.reordered
    if not (gaps := series.quantities.get("gaps")):
        if expected:
            analysis.notes.append("There are no gaps to compare with --rate.")
        return
    errors = series.quantities.get("gap_errors")
    analysis.gaps_ns, analysis.gaps_intervals_ns = gaps.distribution, gaps.intervals
    analysis.gaps_left_out = series.gaps_left_out
    # A pattern may be periodic itself, and its errors leave that out.
    analysis.take_periodic("gaps", errors if errors and errors.intervals else gaps)
    if gaps.negative:
        analysis.notes.append(f"Time runs backwards at {gaps.negative:,} packets.")
    if series.gaps_left_out and not series.counts:
        analysis.notes.append("The clock leaps by months, which spoils the rate but no gap.")
    analysis.warn_if_coarse(gaps.distribution.mean, "these gaps")
    if not expected:
        return
    if series.mean_intended_gap_ns is None:
        analysis.notes.append("The sequence numbers leap too far to compare with the pattern.")
        return
    analysis.pattern, analysis.rate_error = str(expected.pattern), series.rate_error
    analysis.intended_gap_ns = series.mean_intended_gap_ns
    if series.fit:
        analysis.mse_ns2, analysis.micro_bursts = series.fit.mse_ns2, series.fit.micro_bursts
        analysis.gap_error_ns = series.fit.gap_error_ns
        # Each of a gap's two stamps is off by up to a step, evenly.
        analysis.mse_floor_ns2 = analysis.resolution_ns**2 / 6
    else:
        analysis.notes.append(
            "This pattern's MSE needs gaplab's probes, and if it is random its --seed."
        )
    analysis.distance = analysis.answer.distance_from(expected)


def _add_latency(analysis: Analysis, series: Series) -> None:
    if not series.has_departures:
        return
    by_hosts = analysis.answer.trials and not (analysis.stamps or "").startswith("osnt")
    if not series.latency_ns or (by_hosts and abs(series.latency_ns.p50) > _PLAUSIBLE_LATENCY_NS):
        analysis.notes.append("There is no latency: the probes were stamped by another clock.")
        return
    analysis.take_latency(series.quantities)
    if by_hosts:
        analysis.notes.append("Latency holds only if one host sent and captured.")
