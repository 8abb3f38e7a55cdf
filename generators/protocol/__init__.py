"""The engine's commands, jobs, events and reports.

Generated from the Rust in generators/protocol by its generate.py. Do not edit.
"""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from typing_extensions import TypeAliasType

from gaplab.schema.model import Record
from gaplab.schema.source import Source


class BindRequest(Record):
    model_config = ConfigDict(extra="forbid")
    nic: str
    """A PCI address, or the name of the NIC's interface."""
    owner: int | None = None
    """Who may use it afterwards."""
    force: bool
    no_iommu: bool


class StampOrigin(StrEnum):
    SOFTWARE = "software"
    KERNEL = "kernel"
    LATCH = "latch"
    HARDWARE = "hardware"
    CARD = "card"


class Values(Record):
    """A set of `count` numbers: the `listed` ones, or else `first`, `first + step` and so on."""

    model_config = ConfigDict(extra="forbid")
    first: int
    count: int
    step: int
    listed: list[int] = []
    stream: int | None = None
    """Selects the random sequence by which they are drawn. None takes them in turn."""


class Place(Record):
    """A field of `bits` bits, above the lowest `shift` bits of a big-endian number of `width` bytes."""

    model_config = ConfigDict(extra="forbid")
    offset: int
    width: int
    shift: int
    bits: int


class LengthJob(Record):
    """Two bytes at `offset` that hold the number of bytes from `start` to the frame's end."""

    model_config = ConfigDict(extra="forbid")
    offset: int
    start: int


class PseudoHeader(Record):
    """The two IP addresses lie from `start` up to `end`."""

    model_config = ConfigDict(extra="forbid")
    start: int
    end: int
    protocol: int


class ScriptedFlow(Record):
    """What a script knows about a flow."""

    model_config = ConfigDict(extra="forbid")
    name: str
    layout: int
    payload: int
    """Where the headers end."""


class Playlist(Record):
    """The frames of a capture that are of this interface, if one is named, and not over `largest`."""

    model_config = ConfigDict(extra="forbid")
    path: str
    interface: int | None = None
    largest: int
    """With the FCS."""


class Limit(Record):
    """Ends at whichever comes first. With neither, only `stop` ends it."""

    model_config = ConfigDict(extra="forbid")
    count: int | None = None
    duration_ns: float | None = None


class FillerKind(StrEnum):
    """
    Why the far end drops a filler.
    """

    BAD_FCS = "bad-fcs"
    PAUSE = "pause"
    FOREIGN_MAC = "foreign-mac"


class LongDelay(Record):
    """A delay of over `after_ns` is paid off with a smaller share of each gap, to spare the device."""

    model_config = ConfigDict(extra="forbid")
    after_ns: float
    catch_up: float


class PtpForm(StrEnum):
    """
    Where a probe puts the few bytes of a PTP Sync header that a NIC looks at. The header's sequence
    id is the low half of the probe's number, which is big-endian here and ends with that id.
    """

    LAYER_2 = "layer-2"
    UDP = "udp"


class AddressRange(Record):
    """IP addresses, with both ends included."""

    model_config = ConfigDict(extra="forbid")
    first: str
    last: str


class Question(Record):
    """Asks for the MAC of `target`, in the name of `source`."""

    model_config = ConfigDict(extra="forbid")
    source: str
    target: str
    tags: str
    """VLAN tags, in hex as they lie in a frame."""


class RateRequest(Record):
    """A new rate for a running sender."""

    model_config = ConfigDict(extra="forbid")
    rate_pps: float
    flow: int | None = None
    """None: the rate is of all flows together, which keep their proportions."""
    late_after_ns: float | None = None
    """Takes the place of the job's, if it is given."""


class HostFacts(Record):
    """The facts about a machine that a stored run keeps, and that `doctor` judges."""

    kernel: str | None = None
    cpu: str | None = None
    cpus: list[int]
    virtual_machine: bool
    governor: str | None = None
    clock_source: str | None = None
    tsc_hz: float
    invariant_tsc: bool
    numa_nodes: int
    iommu: bool
    free_huge_pages: dict[int, int]
    """By page size in bytes."""
    dpdk: str | None = None
    raw_sockets: bool
    boot_id: str | None = None
    """Hosts that have the same one have one kernel, and one clock."""
    node_cpus: dict[int, list[int]]
    isolated_cpus: list[int]
    irq_cpus: dict[int, int]
    """How many interrupts each CPU may be given."""


class PciFacts(Record):
    address: str
    """An address in its full form, such as `0000:03:00.0`."""
    vendor: int
    device: int
    kernel_driver: str | None = None
    numa_node: int | None = None
    iommu_group: int | None = None
    interfaces: list[str]
    """The kernel's interfaces on it."""


class Feature(StrEnum):
    RATE_LIMITER = "rate-limiter"
    KERNEL_STAMPS = "kernel-stamps"
    STAMPS_ALL = "stamps-all"
    INTERRUPTS = "interrupts"
    LAUNCH_TIME = "launch-time"
    ZERO_COPY = "zero-copy"
    OWN_FCS = "own-fcs"
    STAMP_LATCH = "stamp-latch"
    OBEYS_PAUSE = "obeys-pause"


class MemoryFacts(Record):
    """What the memory turned out to be, whatever was asked for."""

    page_size: int
    iommu_page_size: int | None = None
    """None without an IOMMU, or where the mapping is not ours."""
    numa_nodes: list[int]


class Forecast(Record):
    """What is known about a job's outcome before it starts."""

    misplaced_share: float | None = None
    """With fillers: the share of frames for whose gap none is short enough."""


class PacketCounters(Record):
    """The live counters of one flow."""

    sent: int
    received: int
    corrupt: int


class FlowReport(Record):
    """What was sent of one flow."""

    sent: int
    bytes: int
    """With each frame's FCS."""


class Ending(StrEnum):
    """
    Why a sender ended. With `overrun`, its time ran out while frames were still due.
    """

    COMPLETE = "complete"
    STOPPED = "stopped"
    OVERRUN = "overrun"


class Punctuality(Record):
    """How well a sender kept to its schedule."""

    intended_ns: float
    """From the first departure to the last, as the schedule had them."""
    late: int
    """Frames that left later than the limit."""
    max_lateness_ns: float
    caught_up: int
    """Gaps that were shortened to pay off a delay."""


class BurstGaps(Record):
    """The gaps inside bursts, and how long they were meant to be and really were in all."""

    gaps: int
    intended_ns: float
    actual_ns: float


class RateChange(Record):
    """A `set-rate` command, and when it took effect."""

    rate_pps: float
    flow: int | None = None
    """None for all flows together."""
    at_ns: float
    """On the schedule, from the end of the warm-up."""
    sent: int
    """The frames of all flows that were sent before."""


class Counts(Record):
    received: int
    """Distinct packets, the reordered among them."""
    corrupt: int
    """Packets whose first copy came damaged. They are neither received nor lost."""
    duplicates: int
    reordered: int
    stale: int


class Comparison(Record):
    """Readings of one clock beside the cycle counter."""

    port: int | None = None
    """None for the system time."""
    readings: list[tuple[float, float, float]]
    """The cycle counter's time, the other clock's, and how far apart the two moments can be."""


class MissingRun(Record):
    """Of the packets from `first` to `last`, so many have not come."""

    first: int
    last: int
    missing: int


class Mark(Record):
    """So many packets had come by this time."""

    received: int
    at_ns: float


class ForwardReport(Record):
    """Of a `ForwardJob`."""

    received: int
    sent: int
    elapsed_ns: float
    failure: str | None = None
    kind: Literal["forward"] = "forward"


class ClocksReport(Record):
    """Of a `CompareClocksJob`."""

    clocks: list[Comparison]
    kind: Literal["compare-clocks"] = "compare-clocks"


class ResolveReport(Record):
    """Of a `ResolveJob`."""

    macs: list[list[int] | None]
    """For each question, or None where nobody has answered in time."""
    kind: Literal["resolve"] = "resolve"


class InspectReport(Record):
    """Of an `InspectJob`: what one pass over a capture has found."""

    frames: int
    bytes: int
    """Of the frames as they will be sent, with the FCS."""
    largest: int
    """With the FCS."""
    span_ns: float
    """From the first frame to the last."""
    snapped: int
    """Sent with zeros for what was not captured."""
    out_of_order: int
    """Sent right after the frame before them."""
    untimed: int
    bad: int
    """Left out, as are the `oversize` and those that are `not_ethernet`."""
    oversize: int
    not_ethernet: int
    cut_short: bool
    kind: Literal["inspect"] = "inspect"


class Counters(Record):
    missed: int
    """Frames that arrived but found no room."""
    crc_errors: int
    """Frames that arrived damaged, or with a bad FCS."""
    tx_errors: int
    """Frames that the port took and then could not send."""
    pauses_received: int | None = None
    """None if the driver has no counter that we know."""
    link_losses: int
    """It rises if the link has been down since the last reading."""
    interrupts: int


class ClockReport(Record):
    """How the clocks behaved while they were watched."""

    tsc_hz: float
    watched_ns: float
    tsc_error_ns: float
    """How far the counter ran ahead of the raw monotonic clock."""
    step_ns: float
    """How far somebody moved the system time."""


class Describe(Record):
    """Asks for the facts about the engine's machine."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["describe"] = "describe"


class ListNics(Record):
    """Asks for the machine's NICs and interfaces."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["list-nics"] = "list-nics"


class Bind(Record):
    """Gives a NIC to VFIO."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["bind"] = "bind"
    request: BindRequest


class Unbind(Record):
    """Gives a NIC back to the kernel."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["unbind"] = "unbind"
    nic: str


class Borrow(Record):
    """As `bind`, until `give-back` or the engine's end."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["borrow"] = "borrow"
    request: BindRequest


class GiveBack(Record):
    """Gives back all borrowed NICs."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["give-back"] = "give-back"


class Registers(Record):
    """Writes each of an OSNT card's addresses that has a value, and reads the others."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["registers"] = "registers"
    card: str
    accesses: list[tuple[int, int | None]]
    if_killed: list[tuple[int, int]] = []
    """The writes that put the card back, if no such command follows."""


class Start(Record):
    """Starts a job that is ready."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["start"] = "start"
    job: int


class ReadCounters(Record):
    """Asks what a job has sent and received so far."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["read-counters"] = "read-counters"
    job: int


class SetRate(Record):
    """Changes the rate of a job's sender."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["set-rate"] = "set-rate"
    job: int
    direction: int
    rate: RateRequest


class Drain(Record):
    """Tells a receiver that `awaits_drain` that its senders have ended, after so many packets."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["drain"] = "drain"
    job: int
    direction: int
    sent: int


class Stop(Record):
    """Ends a job early. It still reports."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["stop"] = "stop"
    job: int


class Heartbeat(Record):
    """Shows that the client is alive. It has no answer."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["heartbeat"] = "heartbeat"


class Quit(Record):
    """The same as the end of the input, for a channel that cannot be half closed."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["quit"] = "quit"


class ForwardJob(Record):
    """Forwards frames unchanged, as a reference device."""

    model_config = ConfigDict(extra="forbid")
    kind: Literal["forward"] = "forward"
    ports: list[int]
    """Two forward to each other, and one reflects."""
    cpu: int | None = None
    batch: int
    limit: Limit


class CompareClocksJob(Record):
    """Compares the open ports' clocks, and the system's, with the cycle counter."""

    model_config = ConfigDict(extra="forbid")
    kind: Literal["compare-clocks"] = "compare-clocks"
    duration_ns: float


class ResolveJob(Record):
    """Finds MAC addresses by ARP or neighbour discovery."""

    model_config = ConfigDict(extra="forbid")
    kind: Literal["resolve"] = "resolve"
    port: int
    questions: list[Question]
    answer: list[AddressRange]
    """Our own addresses, for which it answers meanwhile."""
    timeout_ns: float


class InspectJob(Record):
    """Finds out what a capture holds."""

    model_config = ConfigDict(extra="forbid")
    kind: Literal["inspect"] = "inspect"
    playlist: Playlist


class Cbr(Record):
    model_config = ConfigDict(extra="forbid")
    name: Literal["cbr"] = "cbr"


class Poisson(Record):
    """Exponential times between departures."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["poisson"] = "poisson"


class PoissonIdle(Record):
    """An exponential idle time after each frame, as in MoonGen."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["poisson-idle"] = "poisson-idle"


class Burst(Record):
    """So many frames back to back."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["burst"] = "burst"
    frames: int


class OnOff(Record):
    """Evenly spaced while on, at a rate that makes up for the time off."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["on-off"] = "on-off"
    on_ns: float
    off_ns: float


class Uniform(Record):
    """Within this share of the mean on either side."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["uniform"] = "uniform"
    spread: float


class Normal(Record):
    """With this share of the mean as its deviation, and cut off at zero and at twice the mean."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["normal"] = "normal"
    deviation: float


class Gamma(Record):
    model_config = ConfigDict(extra="forbid")
    name: Literal["gamma"] = "gamma"
    shape: float


class Weibull(Record):
    model_config = ConfigDict(extra="forbid")
    name: Literal["weibull"] = "weibull"
    shape: float


class Pareto(Record):
    model_config = ConfigDict(extra="forbid")
    name: Literal["pareto"] = "pareto"
    shape: float


class SelfSimilar(Record):
    model_config = ConfigDict(extra="forbid")
    name: Literal["self-similar"] = "self-similar"
    hurst: float
    sources: int


class Gaps(Record):
    """These in turn, again and again, scaled to the mean."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["gaps"] = "gaps"
    gaps: list[float]


class Software(Record):
    """The sender waits for each frame's time."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["software"] = "software"
    catch_up: float
    batches: bool
    """Frames whose time has passed may go to the port together."""


class CrcGap(Record):
    """Fillers keep the wire full, so that its bytes time the frames."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["crc-gap"] = "crc-gap"
    kind: FillerKind
    shortest: int
    """The shortest filler's size, with the FCS."""


class Hardware(Record):
    """The NIC's rate limiter spaces the frames."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["hardware"] = "hardware"


class LaunchTime(Record):
    """The port gets each frame early, with the time at which to send it."""

    model_config = ConfigDict(extra="forbid")
    name: Literal["launch-time"] = "launch-time"
    catch_up: float


class KeepTrial(Record):
    """Accounts for the probes with this tag, and stores their times if there is a path."""

    model_config = ConfigDict(extra="forbid")
    what: Literal["trial"] = "trial"
    tag: int
    queues: int | None = None
    flows: int | None = None
    samples: str | None = None


class KeepArrivals(Record):
    """Stores the arrival of each UDP packet to this port, from a generator that has no probe."""

    model_config = ConfigDict(extra="forbid")
    what: Literal["arrivals"] = "arrivals"
    udp_port: int
    samples: str | None = None


class KeepFrames(Record):
    """Stores every frame, cut to `snap` bytes."""

    model_config = ConfigDict(extra="forbid")
    what: Literal["frames"] = "frames"
    path: str
    snap: int


class Hello(Record):
    """The engine's first line. Its shape never changes, so that any client can read it."""

    event: Literal["hello"] = "hello"
    version: str
    digest: str
    """Of the protocol's schema and constants."""


class Accepted(Record):
    """Answers a command that has no other result."""

    event: Literal["accepted"] = "accepted"


class Described(Record):
    """Answers `describe`."""

    event: Literal["described"] = "described"
    host: HostFacts


class Moved(Record):
    """Answers `bind`, `unbind` and `borrow`."""

    event: Literal["moved"] = "moved"
    pci: PciFacts


class Read(Record):
    """Answers `registers`, with the values of those that were read."""

    event: Literal["read"] = "read"
    values: list[int]


class Ready(Record):
    """Answers `submit`."""

    event: Literal["ready"] = "ready"
    forecast: Forecast
    spare_cpus: list[int]
    """Where other work disturbs the job least."""


class Running(Record):
    """Comes five times a second from a job's `ready` to its end, with its totals."""

    event: Literal["running"] = "running"
    sent: int
    received: int


class Refused(Record):
    """The request cannot be met as it stands."""

    event: Literal["refused"] = "refused"
    message: str
    """The problem and its remedy, for the user."""


class Failed(Record):
    """Something broke on the way."""

    event: Literal["failed"] = "failed"
    message: str


class PortOptions(Record):
    model_config = ConfigDict(extra="forbid")
    tx_queues: int = 1
    rx_queues: int = 1
    max_size: int = 1518
    """The largest frame to make room for, with the FCS."""
    force: bool = False
    """Open it even if the host is reached through it."""
    deep_ring: bool = False
    """Make the default a larger one, to ride out stalls."""
    launch_time: bool = False
    """Get ready for `send_at`, which may slow plain sending."""
    neighbours: bool = False
    """Take ARP and neighbour discovery too, on a port that leaves most frames to the kernel."""
    all_frames: bool = False
    """Take every frame on such a port, or else refuse."""
    tx_stamps: StampOrigin = StampOrigin.SOFTWARE
    rx_stamps: StampOrigin | None = None
    """None: the best that the port gives each frame with no change to its settings."""


class FieldJob(Record):
    """A header field whose value varies."""

    model_config = ConfigDict(extra="forbid")
    place: Place
    values: Values


class ChecksumJob(Record):
    """An Internet checksum at `offset`, from `start` to the `end` of an IPv4 header or the frame."""

    model_config = ConfigDict(extra="forbid")
    offset: int
    start: int
    end: int | None = None
    pseudo: PseudoHeader | None = None


Pattern = TypeAliasType(
    "Pattern",
    Annotated[
        Cbr
        | Poisson
        | PoissonIdle
        | Burst
        | OnOff
        | Uniform
        | Normal
        | Gamma
        | Weibull
        | Pareto
        | SelfSimilar
        | Gaps,
        Field(..., discriminator="name"),
    ],
)


class ScriptJob(Record):
    """A Lua script that changes each frame."""

    model_config = ConfigDict(extra="forbid")
    name: str
    text: str
    layouts: list[dict[str, Place]]
    """The fields of each distinct template."""
    flows: list[ScriptedFlow]


class ReplayJob(Record):
    """Sends the frames of a capture."""

    model_config = ConfigDict(extra="forbid")
    playlist: Playlist
    loops: int | None = None
    """None: until the job's limit."""
    speed: float | None = None
    """Scales the capture's own times. None: the job's load gives them."""
    to_mac: list[int] | None = None
    from_mac: list[int] | None = None


RateMethod = TypeAliasType(
    "RateMethod",
    Annotated[Software | CrcGap | Hardware | LaunchTime, Field(..., discriminator="name")],
)
"""How to keep to the load. `catch_up` is the share of a gap that a delay may take from it."""


class ProbesJob(Record):
    """Which frames the NICs are to timestamp."""

    model_config = ConfigDict(extra="forbid")
    every: int
    """One frame, drawn at random, of every so many."""
    form: PtpForm | None = None
    """None where the receiving NIC timestamps any frame."""
    path: str | None = None
    """Where to write each one's outcome and timestamps."""


Keep = TypeAliasType(
    "Keep", Annotated[KeepTrial | KeepArrivals | KeepFrames, Field(..., discriminator="what")]
)
"""What a receiver does with frames."""


class Nic(Record):
    """A NIC, or an Ethernet interface that is on none."""

    ports: list[str]
    """The port names under which it can be used as it is now."""
    pci: PciFacts | None = None
    driver: str | None = None
    up: bool | None = None
    link_bps: int | None = None
    chip: str | None = None
    """Set if one of gaplab's own drivers knows it."""
    features: list[Feature]
    """Of that driver."""
    protected: bool
    """It carries a default route or the SSH login."""


class PortInfo(Record):
    name: str
    driver: str
    source: Source
    mac: list[int]
    link_bps: int | None = None
    """As the port reports it; a virtual port makes one up."""
    has_wire: bool
    """Whether frames really take their time on a wire."""
    max_size: int
    """The largest frame that it sends, with the FCS."""
    tx_depth: int
    """When a queue takes no more, at least so many frames are waiting for the wire."""
    tx_stamps: StampOrigin
    rx_stamps: StampOrigin
    features: list[Feature]
    pci: PciFacts | None = None
    memory: MemoryFacts | None = None
    """Of its buffers, where they are ours."""


class DirectionCounters(Record):
    """The live counters of one direction."""

    sent: int
    received: int
    corrupt: int
    flows: list[PacketCounters]
    """They leave out a corrupt frame whose flow cannot be told."""


class SendReport(Record):
    """Of all the cores that sent in one direction."""

    sent: int
    flows: list[FlowReport]
    ending: Ending
    elapsed_ns: float
    """From the first departure to the last."""
    wire_lag_ns: float
    """How much later the port fell idle than its link speed allows, or earlier if negative."""
    pacing: Punctuality | None = None
    """None if frames had no times of their own."""
    distance: float | None = None
    """The Kolmogorov–Smirnov distance between the intended gaps and the actual ones."""
    bursts: BurstGaps
    in_send_calls_ns: float
    """Spent in handing paced frames to the port."""
    covered: int
    """Frames that the standby core sent."""
    fillers: int
    misplaced: int
    """Frames for whose gap no filler was short enough."""
    dry_spells: int
    """Times that the wire may have been idle between fillers."""
    limited_pps: float | None = None
    """The rate to which the NIC's limiter was set, after rounding."""
    rate_changes: list[RateChange]
    """Those that took effect, in order. `pacing` is measured against the changed schedule."""
    stalls: int
    longest_stall_ns: float
    unlogged: int
    """Entries for which the log had no room."""
    failure: str | None = None
    """Why the port took no more frames."""
    frame_error: str | None = None
    """Why the script or the file gave no more frames."""


class ProbesReport(Record):
    """Of the frames that the NICs were to timestamp."""

    clocks: list[Comparison]
    """The clock of the departures, and that of the arrivals if it is another."""
    outcomes: dict[str, int]
    """How many had each outcome, by its name in the probes' file."""


class ArrivalPace(Record):
    """How fast a trial's packets came, which is known even where no samples are kept."""

    marks: list[Mark]
    """The first batch, the last, and evenly many packets apart in between."""
    longest_silence_ns: float


class Listed(Record):
    """Answers `list-nics`: PCI cards first, then the Ethernet interfaces that are on none."""

    event: Literal["listed"] = "listed"
    nics: list[Nic]


class Opened(Record):
    """Answers `open`."""

    event: Literal["opened"] = "opened"
    ports: list[PortInfo]


class PortRequest(Record):
    """A port to open."""

    model_config = ConfigDict(extra="forbid")
    name: str
    options: PortOptions = Field(
        default={
            "tx_queues": 1,
            "rx_queues": 1,
            "max_size": 1518,
            "force": False,
            "deep_ring": False,
            "launch_time": False,
            "neighbours": False,
            "all_frames": False,
            "tx_stamps": "software",
            "rx_stamps": None,
        },
        validate_default=True,
    )


class Load(Record):
    model_config = ConfigDict(extra="forbid")
    pattern: Pattern
    rate_pps: float
    seed: int


class ReceiveJob(Record):
    """What one port receives."""

    model_config = ConfigDict(extra="forbid")
    port: int
    cpu: int | None = None
    """None: the sender's core if there is a sender, else any."""
    keep: Keep
    more_samples: list[str | None] = []
    """
    Where the receivers after the first store their samples. Each shares a sender's core, and
    takes some of the port's queues.
    """
    answer: list[AddressRange] = Field(default=[], validate_default=True)
    """Answers ARP and neighbour discovery for these, through the port's last transmit queue."""
    limit: Limit
    quiet_ns: float | None = None
    """
    Ends after this long without a wanted packet. With a sender, it counts from that one's end,
    and grows with the latency that the path has shown.
    """
    first_quiet_ns: float | None = None
    """In its place, while none of the sender's packets has come."""
    awaits_drain: bool = False
    """Other jobs send, here or on another engine. `drain` will say when they have ended."""
    log: str | None = None
    """Where to write its stalls, if this job has no sender with a log."""


class LiveCounters(Record):
    """What a job has done so far. Warm-up frames do not count."""

    elapsed_ns: float
    """Real time since the job's start, even in a simulation."""
    directions: list[DirectionCounters]
    """A job that forwards has one, for all its ports."""


class ReceiveReport(Record):
    """Of all the cores that received in one direction."""

    received: int
    """Distinct packets, the reordered among them."""
    corrupt: int
    """Packets whose first copy came damaged. They are neither received nor lost."""
    duplicates: int
    reordered: int
    stale: int
    flows: list[Counts]
    foreign: int
    answered: int
    """Requests for our addresses."""
    fillers: int
    """Ours, which should never get this far."""
    warm_up: int
    unrecorded: int
    """Received, but the file could not keep up."""
    batched: int
    """Frames that got the same software timestamp as the one before."""
    unstamped: int
    """Frames that lacked the hardware timestamp that all should have, and so are not stored."""
    undated: int
    """Frames with no software or kernel timestamp of their departure."""
    probes: ProbesReport | None = None
    missing: list[MissingRun] | None = None
    """None where several queues share the packets, or nobody has said how many were sent."""
    pace: ArrivalPace
    """Of the first receiver."""
    epoch_ns: int
    """The date from which the samples' times count."""
    failure: str | None = None


class Open(Record):
    """Closes any open ports, and opens these."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["open"] = "open"
    ports: list[PortRequest]
    simulation: dict[str, Any] | None = None
    """What stands around them if they are simulated: the `sim` crate's `LabSpec`."""


class Counted(Record):
    """Answers `read-counters`."""

    event: Literal["counted"] = "counted"
    counters: LiveCounters


class FlowJob(Record):
    """The frames of one flow."""

    model_config = ConfigDict(extra="forbid")
    template: str
    """The start of each frame in hex, with zeros for the probe. All that follows is zeros."""
    probe_at: int | None = None
    sizes: Values
    """With the FCS."""
    mean_size: float
    fields: list[FieldJob]
    lengths: list[LengthJob]
    checksums: list[ChecksumJob]
    """The innermost first."""
    load: Load | None = None
    """None: it is the only flow, and has the job's."""


class DirectionReport(Record):
    """Has the parts that its `Direction` had."""

    send: SendReport | None = None
    receive: ReceiveReport | None = None


class TrafficReport(Record):
    """Of a `TrafficJob`."""

    directions: list[DirectionReport]
    """In the job's order."""
    kind: Literal["traffic"] = "traffic"


class SendJob(Record):
    """What one port sends."""

    model_config = ConfigDict(extra="forbid")
    port: int
    cpu: int | None = None
    standby_cpu: int | None = None
    """Covers the first core's stalls, with a queue of its own."""
    more_cpus: list[int | None] = []
    """The core of each queue after the first. Every queue sends an equal part of each flow."""
    tag: int
    """Marks the first queue's packets. Each further queue has the next number."""
    first_sequence: int = 0
    """
    The number of each queue's first packet. A sender whose receiver has outlived an earlier
    one with this tag goes on from that one's last number.
    """
    seed: int
    flows: list[FlowJob]
    script: ScriptJob | None = None
    replay: ReplayJob | None = None
    """In place of the flows."""
    mean_size: float
    """With the FCS."""
    load: Load | None = None
    """Of all flows together. None: in the flows' order, but as fast as the port takes frames."""
    limit: Limit
    warm_up_ns: float
    method: RateMethod
    long_delay: LongDelay | None = None
    measures_distance: bool = False
    """Measures how far the actual gaps are from a random pattern's."""
    burst_gap_ns: float | None = None
    """Measures the rate across gaps that are meant to be at most so long."""
    late_after_ns: float
    """A frame that leaves later than this is counted late."""
    batch: int
    """The most frames in one call to the port."""
    record: str | None = None
    """Where to write a simulated wire."""
    log: str | None = None
    """Where to write the stalls and late frames."""
    probes: ProbesJob | None = None
    """For ports that were opened for hardware timestamps, with a receiver in the same job."""


Outcome = TypeAliasType(
    "Outcome",
    Annotated[
        TrafficReport | ForwardReport | ClocksReport | ResolveReport | InspectReport,
        Field(..., discriminator="kind"),
    ],
)
"""One for each kind of `Job`."""


class Direction(Record):
    """Traffic from one port to another. Either end may be another job's, or nobody's."""

    model_config = ConfigDict(extra="forbid")
    send: SendJob | None = None
    receive: ReceiveJob | None = None


class JobReport(Record):
    """What every job reports."""

    outcome: Outcome
    counters: list[Counters]
    """Of each open port while this job ran, whichever job used the port."""
    cpus: list[int]
    """Those of its workers."""
    clock: ClockReport
    fell_silent: bool
    """The job was cut off because the client's heartbeats stopped."""


class TrafficJob(Record):
    """Sends, receives, or both."""

    model_config = ConfigDict(extra="forbid")
    kind: Literal["traffic"] = "traffic"
    directions: list[Direction]
    """All run at the same time, each on cores of its own."""
    reflect_port: int | None = None
    """A port that sends back all that it receives, on the first direction's core."""


class Done(Record):
    """Ends a job, unless `refused` or `failed` does."""

    event: Literal["done"] = "done"
    report: JobReport
    counters: LiveCounters


Job = TypeAliasType(
    "Job",
    Annotated[
        TrafficJob | ForwardJob | CompareClocksJob | ResolveJob | InspectJob,
        Field(..., discriminator="kind"),
    ],
)


Event = TypeAliasType(
    "Event",
    Annotated[
        Hello
        | Accepted
        | Described
        | Listed
        | Moved
        | Opened
        | Read
        | Ready
        | Counted
        | Running
        | Done
        | Refused
        | Failed,
        Field(..., discriminator="event"),
    ],
)


class Submit(Record):
    """Gets a job ready to start."""

    model_config = ConfigDict(extra="forbid")
    command: Literal["submit"] = "submit"
    job: Job


Command = TypeAliasType(
    "Command",
    Annotated[
        Describe
        | ListNics
        | Bind
        | Unbind
        | Borrow
        | GiveBack
        | Open
        | Registers
        | Submit
        | Start
        | ReadCounters
        | SetRate
        | Drain
        | Stop
        | Heartbeat
        | Quit,
        Field(..., discriminator="command"),
    ],
)
