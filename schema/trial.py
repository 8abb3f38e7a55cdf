"""One load offered to one path, and what came of it."""

import math

from pydantic import ConfigDict, Field, JsonValue, computed_field

from .model import Record
from .source import Source
from .verdict import Judged

COVERAGE_95 = 1.96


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


class Accounting(Record):
    """Every packet of a trial. `sent` = `received` + `corrupt` + `lost` + `dropped_by_receiver`."""

    sent: int
    received: int
    corrupt: int = 0
    """Arrived, but not as a device may make of what was sent. They are in no other figure."""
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
    least_ns: Distribution | None = None
    """Of all samples, each less the most that stalls and their catch-up could have added to it."""
    slowest: int
    slowest_touched: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def origin(self) -> str:
        """Of most of the slowest samples."""
        return "tester" if 2 * self.slowest_touched > self.slowest else "path"


class Probes(Record):
    """The single frames that stood for the load, where NICs stamped."""

    outcomes: dict[str, int]
    """`probes.csv` has each one's."""
    difference: str
    """How they differ from the other frames."""
    clock_bound_ns: float = 0
    """How far the two ends' clocks can lie from where they were found. A calibration removes it."""


class FlowResult(Record):
    name: str
    reverse: bool
    rate_pps: float | None
    """As asked; None for `max`."""
    sent_bytes: int
    packets: Accounting
    offset_ns: Estimate | None = None
    """What calibration took off its latency."""
    latency_ns: Distribution | None = None
    least_ns: Distribution | None = None
    """As a trial's `tail` has it."""


class Trial(Judged):
    """An experiment may add parameters and results of its own."""

    model_config = ConfigDict(extra="allow")

    number: int
    experiment: str
    source: Source
    path: str
    """Which of the testbed's paths the load took."""
    key: str = ""
    """The same for trials that were asked the same, by which a resumed run knows them."""
    repeat: int = 1
    is_concluded: bool = True
    """False until its experiment has seen it analysed, and has added its own results."""
    labels: dict[str, JsonValue] = {}
    """What the experiment calls this point, such as its load. Each is also a key of the trial."""
    traffic_key: str = ""
    """The same for trials with the same frames, flows and patterns, whatever their seed or length."""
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
    """As it was offered, by the sender's clock."""
    offered_distance: float | None = None
    """Kolmogorov–Smirnov, between a random pattern's gaps as they were sent and as they were due."""
    burst_rate_pps: float | None = None
    """As it was offered inside bursts."""
    arrival_rate_pps: float | None = None
    """From the first arrival to the last."""
    steady_arrival_rate_pps: float | None = None
    """Without the first and the last tenth of the packets."""
    queues: int = 1
    device_cpu: int | None = None
    """Where gaplab has had a namespace device do its work."""
    late: int = 0
    max_lateness_ns: float = 0
    longest_stall_ns: float = 0
    stalls: int = 0
    """Of the sender; `stalls.csv` lists them."""
    packets: Accounting
    fillers: int = 0
    pauses: int | None = None
    """Pause frames that the sending port has received, if it counts them."""
    bad_frames: int = 0
    """That the receiving port has counted, such as fillers."""
    observed: dict[str, float] = {}
    """How fast each of the device's counters rose, in a second."""
    flows: list[FlowResult] = []
    """Of both directions, while all else is of the first. Empty for one flow, unless asked for."""
    has_known_gaps: bool = True
    """Whether its pattern, rate and seed alone say when each packet was due."""
    epoch_ns: int
    """The date from which the samples' times count."""

    rate_error: float | None = None
    """Of the arrivals against the schedule, relatively."""
    gaps_ns: Distribution | None = None
    longest_silence_ns: float | None = None
    """The longest time between two arrivals, whether packets are missing between them or not."""
    gap_error_ns: Distribution | None = None
    """Of |gap − intended gap|."""
    mse_ns2: float | None = None
    micro_bursts: int | None = None
    distance: float | None = None
    """Kolmogorov–Smirnov, between the gaps and a random pattern's."""
    precise: bool | None = None
    searching: bool = False
    """A step in a search, and not one of the loads that were asked for."""

    probes: Probes | None = None
    stamp_yield: float | None = None
    """The share of the probes, or else of the packets that arrived, that got both stamps."""
    granularity_ns: float | None = None
    """The stamps' step."""
    stamp_uncertainty_ns: float = 0
    """What rounding and the conversion between clocks leave in the mean latency, at 95 %."""
    raw_latency_ns: Distribution | None = None
    calibration: str | None = None
    """Which one applied, or why none did."""
    offset_ns: Estimate | None = None
    """What calibration took off the latency, cables included; a loopback trial's own k."""
    latency_ns: Distribution | None = None
    """Less the offset, if a calibration applied."""
    mean_latency_ns: Estimate | None = None
    negative_latencies: int = 0
    tail: Tail | None = None

    noise_ns: float | None = None
    """A loopback's standard deviation, without its outliers."""
    cable_m: float | None = None
    """A loopback's own."""
    load: float | None = None
    service_time_ns: float | None = None
    idle_latency_ns: float = 0
    theory_ns: float | None = None
    """The mean latency that queueing theory predicts."""


class MissingRun(Record):
    """Of the packets from `first` to `last`, so many have not come."""

    first: int
    last: int
    missing: int


class RawTrial(Record):
    """A trial as its engines left it. With its samples and logs, this is all that analysis needs."""

    trial: Trial
    offset_ns: Estimate | None = None
    """To take off its latency."""
    judges_latency: bool = False
    shares_clock: bool = True
    """Whether a departure's stamp and an arrival's can be subtracted."""
    clocks: list[list[tuple[float, float, float]]] | None = None
    """For hardware probes: the readings of each end's clock."""
    missing: list[MissingRun] | None = None
    """None if it is not known where packets are missing."""
    missing_back: list[MissingRun] | None = None
    send_call_ns: float | None = None
    """The mean time to hand a frame over, where the device may have done its work in that call."""
    frames_ahead: int = 0
    """How many frames the pattern puts in front of its unluckiest, at a device that is not busy."""
