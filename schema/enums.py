"""The closed sets of names in a trial. Their values are what users type, and what runs store."""

from enum import StrEnum


class Method(StrEnum):
    """How a sender keeps to its schedule."""

    SOFTWARE = "software"
    HARDWARE = "hardware"
    CRC_GAP = "crc-gap"
    LAUNCH_TIME = "launch-time"
    NONE = "none"
    """It has none, and sends as fast as it can."""
    FOREIGN = "its own"
    """Another program sends."""


class TimestampSource(StrEnum):
    """Who notes when a frame leaves or arrives."""

    HARDWARE = "hardware"
    KERNEL = "kernel"
    SOFTWARE = "software"
    CARD = "card"
    """An OSNT card."""
    NONE = "none"


class PtpForm(StrEnum):
    """Where a frame has the PTP header that makes a NIC timestamp it."""

    UDP = "udp"
    LAYER_2 = "layer-2"


class Purpose(StrEnum):
    """What a trial measures, beside its counts."""

    LATENCY = "latency"
    GAPS = "gaps"
    COUNTS = "counts"
    """Nothing else: it has no samples, and no warm-up."""


class PathRole(StrEnum):
    """The names of a testbed's paths that mean something to gaplab. It may have others."""

    LOOPBACK = "loopback"
    DEVICE = "device"
    MONITOR = "monitor"
    REFERENCE = "reference"
    OUTSIDE = "outside"
    FORWARDER = "forwarder"
    MEMORY = "memory"


class ReasonCode(StrEnum):
    """Why a trial is not valid. The manual's page on the method explains each."""

    RATE = "rate"
    LATE = "late"
    DRY = "dry"
    STALL = "stall"
    PATTERN = "pattern"
    BURST = "burst"
    SHARED_CORE = "shared-core"
    FILLERS = "fillers"
    RECEIVER_DROPPED = "receiver-dropped"
    BATCHED_STAMPS = "batched-stamps"
    CLOCK = "clock"
    STAMPS = "stamps"
    PROBES = "probes"
    PAUSED = "paused"
    PLACEMENT = "placement"
    PORT = "port"
    INTERRUPTED = "interrupted"
    NO_PACKETS = "no-packets"
    NOT_ANALYSED = "not-analysed"
    VELOCITY = "velocity"
    EXPERIMENT = "experiment"
    """An experiment has a reason of its own."""
