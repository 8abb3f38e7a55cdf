"""One load offered to one path, and what came of it."""

import math

from pydantic import ConfigDict, Field, computed_field

from .model import Record
from .source import Source
from .verdict import Judged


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


class Accounting(Record):
    """Every packet of a trial. `sent` = `received` + `lost` + `dropped_by_receiver`."""

    sent: int
    received: int
    lost: int
    dropped_by_receiver: int
    duplicates: int
    reordered: int
    foreign: int
    """Frames with no probe."""
    stale: int
    """Probes of another trial, or too late to tell from duplicates."""


class Tail(Record):
    """What the tester's own stalls may have done to the latencies."""

    touched: int
    """Samples whose stamps a stall could have moved. They stay in all other figures."""
    untouched_ns: Distribution | None
    slowest: int
    slowest_touched: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def origin(self) -> str:
        """Of most of the slowest samples."""
        return "tester" if 2 * self.slowest_touched > self.slowest else "path"


class Trial(Judged):
    """An experiment may add parameters and results of its own."""

    model_config = ConfigDict(extra="allow")

    number: int
    experiment: str
    source: Source
    path: str
    """Which of the testbed's paths the load took."""
    generator: str = "gaplab"
    rate_control: str
    stamps: str
    pattern: str
    size: int
    seed: int
    link_bps: int | None
    rate_pps: float | None
    """As asked; None for `max`."""
    achieved_rate_pps: float | None = None
    late: int = 0
    stalls: int = 0
    """Of the sender; `stalls.csv` lists them."""
    packets: Accounting
    epoch_ns: int
    """The date from which the samples' times count."""

    rate_error: float | None = None
    """Of the arrivals against the schedule, relatively."""
    gaps_ns: Distribution | None = None
    gap_error_ns: Distribution | None = None
    """Of |gap − intended gap|."""
    mse_ns2: float | None = None
    micro_bursts: int | None = None
    distance: float | None = None
    """Kolmogorov–Smirnov, between the gaps and a random pattern's."""
    precise: bool | None = None
    searching: bool = False
    """A step in a search, and not one of the loads that were asked for."""

    raw_latency_ns: Distribution | None = None
    offset_ns: Estimate | None = None
    """What calibration took off the latency; a loopback trial's own result."""
    latency_ns: Distribution | None = None
    """Less the offset, if a calibration applied."""
    mean_latency_ns: Estimate | None = None
    negative_latencies: int = 0
    tail: Tail | None = None

    noise_ns: float | None = None
    """A loopback's standard deviation, without its outliers."""
    load: float | None = None
    service_time_ns: float | None = None
    idle_latency_ns: float = 0
    theory_ns: float | None = None
    """The mean latency that queueing theory predicts."""
