"""One pass of the native code over a capture or a trial's samples."""

from collections.abc import Callable
from pathlib import Path

from ... import _native
from ...schema.model import Record
from ...schema.source import Source
from ...schema.statistics import Distribution, LatencyStatistics
from ..store.expected import Expected
from .answers import Answer, FileFacts, Quantity, ask


class Counts(Record):
    received: int
    corrupt: int
    duplicates: int
    reordered: int
    stale: int


class Fit(Record):
    mse_ns2: float
    micro_bursts: int
    gap_error_ns: Distribution


class Series(Record):
    packets: int
    source: Source
    counts: Counts | None
    missing: int
    rate_pps: float | None
    rate_error: float | None
    mean_intended_gap_ns: float | None
    gaps_left_out: int
    longest_silence_ns: float | None = None
    has_departures: bool
    fit: Fit | None
    latency: LatencyStatistics | None
    quantities: dict[str, Quantity]

    @property
    def gaps_ns(self) -> Distribution | None:
        return gaps.distribution if (gaps := self.quantities.get("gaps")) else None


class Survey(Answer):
    packets: int
    untimed: int
    fillers: int
    warm_up: int
    interfaces: dict[int, int]
    """The packets of each."""
    ends_ps: tuple[int, int] | None
    trials: int
    interface: int | None
    series: Series | None

    @property
    def file(self) -> FileFacts:
        return self.files[0]

    def distance_from(self, expected: Expected) -> float | None:
        """Kolmogorov–Smirnov, between the gaps and a large draw from a random pattern."""
        mean_ns = self.series and self.series.gaps_ns and self.series.mean_intended_gap_ns
        if not mean_ns or not expected.pattern.is_random:
            return None
        return self.histogram("gaps").distance_from(expected.gaps(mean_ns))


def survey(
    path: Path,
    expected: Expected | None = None,
    *,
    offset_ns: float = 0,
    interface: int | None = None,
    ignore_probes: bool = False,
    stamps: str | None = None,
    id: str | None = None,
    values: str | None = None,
    unit: str | None = None,
    seeks_periods: bool = False,
    skips_latency: bool = False,
    samples_of: str | None = None,
    on_packets: Callable[[int], None] | None = None,
) -> Survey:
    """A caller that watches with `on_packets` also takes what there is after Ctrl-C."""
    question = {
        "reading": {"stamps": stamps, "id": id, "values": values, "unit": unit},
        "choice": {
            "interface": interface,
            "ignore_probes": ignore_probes,
            "offset_ns": offset_ns,
            "seeks_periods": seeks_periods,
            "skips_latency": skips_latency,
            "samples_of": samples_of,
        },
        "expected": expected
        and {
            "load": expected.pattern.load(expected.rate, expected.seed or 0),
            "rate_unit": expected.rate_unit,
            "seed_known": expected.seed is not None,
            "link_bps": expected.link_bps,
            "size": expected.size,
        },
    }
    return ask(_native.survey, [path], question, Survey, on_packets)
