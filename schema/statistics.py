"""The figures that analysis finds, for trials and for files."""

import math

from pydantic import Field, computed_field

from .model import Record

COVERAGE_95 = 1.96

Interval = tuple[float | None, float | None]
"""At 95 %. An end is None where the samples are too few to bound it."""


class Distribution(Record):
    """In nanoseconds. Percentiles are exact and nearest-rank; `std` divides by n − 1."""

    count: int
    min: float
    mean: float
    std: float | None
    p50: float
    p90: float
    p99: float
    p99_9: float = Field(alias="p99.9")
    p99_99: float = Field(alias="p99.99")
    p99_999: float = Field(alias="p99.999")
    max: float


class Estimate(Record):
    value: float
    uncertainty: float
    """Half the width of the 95 % interval."""

    def less(self, other: "Estimate") -> "Estimate":
        """The difference, for independent errors."""
        uncertainty = math.hypot(self.uncertainty, other.uncertainty)
        return Estimate(value=self.value - other.value, uncertainty=uncertainty)

    def plus(self, other: "Estimate") -> "Estimate":
        return self.less(Estimate(value=-other.value, uncertainty=other.uncertainty))

    def widened(self, uncertainty: float) -> "Estimate":
        return self.less(Estimate(value=0, uncertainty=uncertainty))


class Tail(Record):
    """What the tester's own stalls may have done to the latencies."""

    touched: int
    """Samples whose timestamps a stall could have moved. They stay in all other figures."""
    untouched_ns: Distribution | None
    least_ns: Distribution | None = None
    """Of all samples, each less the most that stalls and their catch-up could have added to it."""
    slowest: int
    slowest_touched: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def origin(self) -> str:
        """Of most of the slowest samples."""
        return "tester" if 2 * self.slowest_touched > self.slowest else "path"


class ProbeTiming(Record):
    """How well the two timestamps of a trial's hardware probes are known on one clock."""

    granularity_ns: float | None = None
    uncertainty_ns: float = 0
    """What rounding and the conversion between clocks leave in the mean latency, at 95 %."""
    clock_bound_ns: float = 0
    """How far the two ends' clocks can lie from where they were found."""
    is_too_short: bool = False
    """The clocks were read too seldom to compare them, so no probe has a latency."""


class FlowStatistics(Record):
    offset_ns: Estimate | None = None
    """What calibration took off the flow's latency."""
    latency_ns: Distribution | None = None
    least_ns: Distribution | None = None
    """As a trial's `tail` has it."""


class LatencyStatistics(Record):
    """As the native code reports them, under the same names, with any offset taken off."""

    latency_ns: Distribution | None = None
    latency_intervals_ns: dict[str, Interval] | None = None
    """Of the mean and each percentile. In a result they include the offset's uncertainty."""
    ipdv_ns: Distribution | None = None
    """RFC 3393: each latency less that of the packet sent before it."""
    negative_latencies: int | None = None


class Statistics(LatencyStatistics):
    """What trials and files have in common."""

    gaps_ns: Distribution | None = None
    gaps_intervals_ns: dict[str, Interval] | None = None
    gaps_left_out: int | None = None
    """Those between arrivals that were not sent one after the other."""
    longest_silence_ns: float | None = None
    """The longest time between two arrivals, whether packets are missing between them or not."""
    rate_error: float | None = None
    """Of the arrivals against the schedule, relatively."""
    gap_error_ns: Distribution | None = None
    """Of |gap − intended gap|."""
    mse_ns2: float | None = None
    micro_bursts: int | None = None
    distance: float | None = None
    """Kolmogorov–Smirnov, between the gaps and a random pattern's."""


class TrialStatistics(Statistics):
    stamp_yield: float | None = None
    """The share of the probes, or else of the packets that arrived, that got both stamps."""
    granularity_ns: float | None = None
    """The timestamps' step."""
    stamp_uncertainty_ns: float = 0
    """What rounding and the conversion between clocks leave in the mean latency, at 95 %."""
    raw_latency_ns: Distribution | None = None
    correction_ns: Estimate | None = None
    """What calibration took off the latency, cables included."""
    mean_latency_ns: Estimate | None = None
    negative_latencies: int = 0
    tail: Tail | None = None
