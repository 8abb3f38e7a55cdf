"""What an experiment may know of its lab: paths from a sending port to a receiving one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from ...generators.hosts import Host
from ...schema.cable import Cable
from ...schema.errors import InputError
from ...schema.quantities import Rate
from ...schema.source import Source
from ..osnt.settings import Card


@dataclass(frozen=True)
class Queue:
    """A device that serves frames of its size in a known, fixed time."""

    service_time_ns: float
    idle_latency_ns: float = 0
    """Of a frame that need not wait. A token bucket lets it through at once."""


@dataclass(frozen=True)
class Device:
    """The one under test."""

    name: str
    size: int = 64
    """Of the frames that its capacity is stated for."""
    capacity_pps: float | None = None
    queue: Queue | None = None
    observe: Callable[[], dict[str, float]] = dict
    """Reads its counters, such as its interrupts."""
    stated_capacity: Rate | None = None
    """A capacity in bits holds for frames of any size."""
    cpu: int | None = None
    """Where it has been made to do its work, apart from the sender."""
    is_program: bool = False

    def capacity_for(self, size: float) -> float | None:
        """In packets a second. None if it is not known for frames of this size."""
        if size == self.size:
            return self.capacity_pps
        is_in_bits = self.stated_capacity and self.stated_capacity.unit != "pps"
        return self.stated_capacity.pps(size, None) if self.stated_capacity and is_in_bits else None

    def rate_for(self, load: float, size: float) -> float | str:
        """A load is a share of the capacity or, if the device states none, of the line rate."""
        if not self.capacity_pps:
            return f"{100 * load:g}%"
        if not (capacity_pps := self.capacity_for(size)):
            raise InputError(
                f"A load is a share of the capacity of {self.name}, which is known only for frames "
                f"of {self.size} bytes, not {size:g}: give rates in place of loads, or state its "
                "capacity for this size or as a bit rate."
            )
        return load * capacity_pps


@dataclass(frozen=True)
class Path:
    tx: str | None
    """None where another program sends."""
    rx: str
    headers: Mapping[str, str] = field(default_factory=dict)
    """What frames must carry to get through."""
    simulation: Mapping[str, object] | None = None
    """What stands between two simulated ports."""
    cables: Sequence[Cable] = ()
    tx_host: Host | None = None
    rx_host: Host | None = None
    """None for the testbed's own."""
    card: Card | None = None
    """Set if the path ends at an OSNT card."""
    drain_s: float | None = None
    """How long to wait for missing packets, in place of the usual time."""


@dataclass(frozen=True)
class Outside:
    """Where other generators run. What they send arrives on the path `outside`."""

    near: Host
    interface: str
    own: str
    """The generator's address."""
    address: str
    mac: str
    """Frames to this address and MAC arrive, and nobody answers."""
    far: Host
    server: str
    """The address of `far`, for generators that need a server."""


@dataclass(frozen=True)
class Forwarder:
    """Where gaplab itself can be the device, for experiments on its driver and its memory."""

    host: Host
    feeder: Host
    feeds: Mapping[str, str]
    """For each port that it may use, the feeder's port at the other end of its cable."""
    count_iotlb_misses: Callable[[], AbstractContextManager[Counter[str]]] | None = None
    """After the block, it has them by PCI address."""


@dataclass(frozen=True)
class Testbed:
    name: str
    source: Source
    host: Host
    paths: Mapping[str, Path]
    """`loopback` has no device in it, and `device` has the one under test.
    `monitor`, if there is one, ends at something that stamps better than the loopback's port."""
    rates: Sequence[str] = ("10kpps", "100kpps")
    """Suitable for comparing generators."""
    background: Sequence[str] = ("5kpps", "20kpps", "100kpps")
    """Rising loads, under which to try the stamps."""
    device: Device = Device("device")
    outside: Outside | None = None
    forwarders: Sequence[Callable[[], Forwarder]] = ()
    """Each may have to start its host."""
    twins: Mapping[str, str] = field(default_factory=dict)
    """For a virtual port, the one in the loopback that is its like, and whose calibration it takes."""
    connect: Callable[[float], Path] | None = None
    """The loopback with a cable of this length, where no hand is needed for that."""

    def path(self, name: str) -> Path:
        if name not in self.paths:
            raise InputError(f"The testbed {self.name} has no {name} path: use one that has.")
        return self.paths[name]

    def forwarder(self) -> Forwarder:
        if not self.forwarders:
            raise InputError(f"The testbed {self.name} has no forwarders: use one that has.")
        return self.forwarders[0]()

    def loopback_serves(self, name: str) -> bool:
        """Whether the loopback has that path's ports or their twins, with no cable to be moved."""
        path, loopback = self.path(name), self.paths.get("loopback")
        if not loopback or path.tx is None:
            return False
        twins = [self.twins.get(port) for port in (path.tx, path.rx)]
        return bool(path.simulation) or twins == [loopback.tx, loopback.rx]
