"""One load offered to one path, and what came of it."""

from typing import TYPE_CHECKING, Any

from pydantic import (
    ConfigDict,
    JsonValue,
    SerializerFunctionWrapHandler,
    computed_field,
    model_serializer,
)

from .enums import Method, PtpForm, Purpose, ReasonCode, TimestampSource
from .model import Record
from .source import Source
from .statistics import Estimate, FlowStatistics, TrialStatistics
from .verdict import Judged, Reason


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


class Probes(Record):
    """The single frames that stood for the load, where NICs stamped."""

    outcomes: dict[str, int]
    """`probes.csv` has each one's."""
    form: PtpForm | None = None
    """How they pass for PTP, if they have to."""
    difference: str
    """How they differ from the other frames."""
    clock_bound_ns: float = 0
    """How far the two ends' clocks can lie from where they were found. A calibration removes it."""


class FlowResult(FlowStatistics):
    name: str
    reverse: bool
    rate_pps: float | None
    """As asked; None for `max`."""
    sent_bytes: int
    packets: Accounting


class Trial(Judged, TrialStatistics):
    """Its experiment's `labels` and `results` are also its attributes, and keys of its JSON."""

    model_config = ConfigDict(frozen=True)

    number: int
    experiment: str
    source: Source
    path: str
    """Which of the testbed's paths the load took."""
    purpose: Purpose = Purpose.LATENCY
    is_calibration: bool = False
    """It measures the tester's offset."""
    key: str = ""
    """The same for trials that were asked the same, by which a resumed run knows them."""
    repeat: int = 1
    is_concluded: bool = True
    """False until its experiment has seen it analysed, and has added its own results."""
    labels: dict[str, JsonValue] = {}
    """What the experiment calls this point, such as its load."""
    traffic_key: str = ""
    """The same for trials with the same frames, flows and patterns, whatever their seed or length."""
    generator: str = "gaplab"
    rate_control: Method
    tx_stamps: TimestampSource
    rx_stamps: TimestampSource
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

    searching: bool = False
    """A step in a search, and not one of the loads that were asked for."""

    probes: Probes | None = None
    calibration: str | None = None
    """Which one applied, or why none did."""
    results: dict[str, JsonValue] = {}
    """What its experiment has added."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def offset_ns(self) -> Estimate | None:
        """The offset that a loopback has found, or else the one that was taken off the latency."""
        found = self.results.get("offset_ns")
        return Estimate.model_validate(found) if found else self.correction_ns

    @computed_field  # type: ignore[prop-decorator]
    @property
    def stamps(self) -> str:
        """Both sources in words, for people."""
        if self.tx_stamps == TimestampSource.NONE:
            return "none"
        return f"{self.tx_stamps} out, {self.rx_stamps} in"

    def has_reason(self, *codes: ReasonCode) -> bool:
        return any(reason.code in codes for reason in self.reasons)

    @model_serializer(mode="wrap")
    def _with_own_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        keys: dict[str, Any] = serialize(self)
        return {**keys.get("labels", {}), **keys.get("results", {}), **keys}

    # Out of a type checker's sight, which would else accept any misspelt field.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            fields = self.__dict__
            for own in (fields.get("results", {}), fields.get("labels", {})):
                if name in own:
                    return own[name]
            return super().__getattr__(name)


class Conclusion(Record):
    """What an experiment adds to a trial that it has seen analysed."""

    results: dict[str, Any] = {}
    reasons: list[Reason] = []
    notes: list[str] = []


class MissingRun(Record):
    """Of the packets from `first` to `last`, so many have not come."""

    first: int
    last: int
    missing: int


class RawTrial(Record):
    """A trial as its engines left it. With its samples and logs, this is all that analysis needs."""

    trial: Trial
    correction_ns: Estimate | None = None
    """To take off its latency."""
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
