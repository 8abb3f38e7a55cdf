"""`gaplab analyze`: the gaps and latency in a capture."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from ..schema.errors import InputError
from ..schema.model import Record
from ..schema.patterns import Pattern
from ..schema.progress import Progress
from ..schema.quantities import Rate, parse_time, show_time
from ..schema.source import Source
from ..schema.traffic import check_seed
from ..schema.trial import Distribution
from .survey import Expected, Series, Survey, survey

if TYPE_CHECKING:
    from .histogram import Histogram

# Further apart than this, a probe's departure and its arrival are not on one clock.
_PLAUSIBLE_LATENCY_NS = 10e9
# A gap should span at least this many steps of the capture's clock.
_STEPS_PER_GAP = 20


class Analysis(Record):
    """A field is None, and absent from the JSON, where the file or the options do not give it."""

    file: Path
    format: str
    source: Source
    packets: int
    """All whole packets in the file."""
    analyzed: int = 0
    """Those of the series that the figures below describe."""
    resolution_ns: float
    rate_pps: float | None = None
    gaps_ns: Distribution | None = None
    gaps_left_out: int | None = None
    lost: int | None = None
    duplicates: int | None = None
    reordered: int | None = None
    latency_ns: Distribution | None = None
    offset_ns: float | None = None
    negative_latencies: int | None = None
    pattern: str | None = None
    intended_gap_ns: float | None = None
    """The mean."""
    rate_error: float | None = None
    mse_ns2: float | None = None
    gap_error_ns: Distribution | None = None
    micro_bursts: int | None = None
    distance: float | None = None
    """Kolmogorov–Smirnov, between the gaps and a random pattern's."""
    notes: list[str] = []
    expected: Expected | None = Field(exclude=True, repr=False)
    survey: Survey = Field(exclude=True, repr=False)

    def histogram(self, name: str) -> "Histogram":
        """Every distinct value with its count, of `gaps`, `latency` or `gap_errors`."""
        return self.survey.histogram(name)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_dict().items() if value is not None}


def analyze(
    file: str | Path,
    *,
    rate: str | float | None = None,
    pattern: str | None = None,
    seed: int | None = None,
    link_speed: str | None = None,
    offset: str | float | None = None,
    interface: int | None = None,
    all_packets: bool = False,
    out: str | Path | None = None,
    quiet: bool = False,
) -> Analysis:
    """Exact statistics of a pcap or pcapng file. With `rate`, also how well it kept to that.

    If the file holds gaplab's probes, they alone count, unless `all_packets` is set.
    An `offset` given as a number is in nanoseconds.
    """
    path, expected = Path(file), _expected(rate, pattern, seed, link_speed)
    offset_ns = (
        None if offset is None else parse_time(offset, None if isinstance(offset, str) else "ns")
    )
    if interface is not None and not 0 <= interface < 2**32:
        raise InputError(f"There is no interface {interface}: they count from 0.")
    with Progress(quiet) as progress:
        found = survey(
            path,
            expected,
            offset_ns=offset_ns or 0,
            interface=interface,
            ignore_probes=all_packets,
            on_bytes=lambda read: progress.update(f"{read >> 20:,} MiB of {path.name} read"),
        )
    if not found.packets:
        raise InputError(f"{path} holds no whole packet: check that the capture saw traffic.")
    if found.format == "samples":
        raise InputError(f"{path} belongs to a stored run: give that folder to `gaplab report`.")
    if interface is not None and not found.series:
        raise InputError(f"{path} has no timed packet on interface {interface}: choose another.")
    analysis = Analysis(
        file=path,
        format=found.format,
        source=(found.series and found.series.source) or Source.MEASURED,
        packets=found.packets,
        resolution_ns=found.resolution_ns,
        notes=list(_file_notes(found, all_packets)),
        expected=expected,
        survey=found,
    )
    if found.series:
        _add_gaps(analysis, found.series, expected)
        _add_latency(analysis, found.series, offset_ns)
    if out is not None:
        from .report import report

        report(analysis, out=out)
    return analysis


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


def _file_notes(found: Survey, all_packets: bool) -> Iterator[str]:
    if found.cut_short:
        yield "The file ends in the middle of a packet; all before that is analysed."
    if found.untimed:
        yield f"{found.untimed:,} packets have no time, and are left out."
    if found.fillers:
        yield f"{found.fillers:,} frames are fillers or have a bad FCS, and are left out."
    if found.warm_up:
        yield f"{found.warm_up:,} packets are a warm-up, and are left out."
    if found.interfaces > 1:
        yield (
            f"The file has packets of {found.interfaces} interfaces. This is interface "
            f"{found.interface}; choose another with --interface."
        )
    if found.series and found.trials and not all_packets:
        set_aside = found.untimed + found.fillers + found.warm_up
        if others := found.packets - set_aside - found.series.packets:
            which = f"the largest of {found.trials} trials" if found.trials > 1 else "one trial"
            yield f"These are the probes of {which}; --all-packets adds the other {others:,}."


def _add_gaps(analysis: Analysis, series: Series, expected: Expected | None) -> None:
    analysis.analyzed, analysis.rate_pps = series.packets, series.rate_pps
    if series.counts:
        analysis.lost = series.missing
        analysis.duplicates, analysis.reordered = series.counts.duplicates, series.counts.reordered
    if not (gaps := series.gaps_ns):
        return
    analysis.gaps_ns, analysis.gaps_left_out = gaps, series.gaps_left_out
    if series.negative_gaps:
        analysis.notes.append(f"Time runs backwards at {series.negative_gaps:,} packets.")
    if gaps.mean < _STEPS_PER_GAP * analysis.resolution_ns:
        analysis.notes.append(
            f"The file's times have steps of {show_time(analysis.resolution_ns)}, which is coarse "
            "for these gaps: capture in nanoseconds (tcpdump --nano)."
        )
    if not expected:
        return
    analysis.pattern, analysis.rate_error = str(expected.pattern), series.rate_error
    analysis.intended_gap_ns = series.mean_intended_gap_ns
    if series.fit:
        analysis.mse_ns2, analysis.micro_bursts = series.fit.mse_ns2, series.fit.micro_bursts
        analysis.gap_error_ns = series.fit.gap_error_ns
    else:
        analysis.notes.append(
            "This pattern's MSE needs gaplab's probes, and if it is random its --seed."
        )
    analysis.distance = analysis.survey.distance_from(expected)


def _add_latency(analysis: Analysis, series: Series, offset_ns: float | None) -> None:
    if not series.counts or not series.has_departures:
        return
    if not series.latency_ns or abs(series.latency_ns.p50) > _PLAUSIBLE_LATENCY_NS:
        analysis.notes.append("There is no latency: the probes were stamped by another clock.")
        return
    analysis.latency_ns, analysis.offset_ns = series.latency_ns, offset_ns
    analysis.negative_latencies = series.negative_latencies
    calibrated = "" if offset_ns is not None else ", and is not calibrated"
    analysis.notes.append(f"Latency holds only if one host sent and captured{calibrated}.")
    if series.negative_latencies:
        analysis.notes.append(f"{series.negative_latencies:,} latencies are negative, and kept.")
