"""Who stamps a frame's departure and its arrival, and what a probe must look like for that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..schema.errors import InputError, unknown
from ..schema.flow import Stream
from ..schema.host import PortInfo
from .events import Received
from .frame import is_plain

ORIGINS = ["hardware", "kernel", "software"]
_FEATURES = {"hardware": "stamp-latch", "kernel": "kernel-stamps"}
# Best first. Hardware at one end only would give up most samples for little gain.
_AUTO = ["hardware", "kernel", "software/kernel", "kernel/software", "software"]
_SMALLEST_PTP_OVER_UDP = 80
# A latch must be read between two probes. A deep ring holds a probe for some milliseconds.
_PROBE_INTERVAL_S, _DEEP_PROBE_INTERVAL_S, _LIMITER_RING = 500e-6, 10e-3, 8192
_MOST_PROBES = 1_000_000

Form = Literal["udp", "layer-2"] | None


@dataclass(frozen=True)
class Stamps:
    out: str = "software"
    into: str | None = None
    """None: what the port gives every frame by itself."""
    form: Form = None
    """How a probe passes for PTP, where the receiving NIC stamps nothing else."""

    @staticmethod
    def parse(text: str) -> "Stamps | None":
        """One origin, or two as OUT/IN. None for `auto`."""
        if (text := str(text).strip().lower()) == "auto":
            return None
        out, _, into = text.partition("/")
        for origin in {out, into or out}.difference(ORIGINS):
            raise unknown("kind of stamps", origin, ["auto", *ORIGINS])
        return Stamps(out, into or out)

    @staticmethod
    def for_gaps(asked: "Stamps | None", rx: PortInfo) -> "Stamps":
        """Gaps need a stamp on every arrival, and none on departure."""
        if asked:
            return Stamps(into=asked.into)
        return Stamps(into="hardware" if "stamps-all" in rx.features else None)

    def __str__(self) -> str:
        return self.out if self.out == self.into else f"{self.out}/{self.into}"

    @property
    def asked(self) -> "Stamps":
        """As a user would name them."""
        return Stamps(self.out, self.into)

    @property
    def samples(self) -> bool:
        """Whether single probes stand for the load."""
        return "hardware" in (self.out, self.into)

    @property
    def needs_trying(self) -> bool:
        return self.out != "software" or self.into == "hardware"

    def port_options(self) -> tuple[dict[str, object], dict[str, object]]:
        """For the sending port and the receiving one."""
        out = "latch" if self.out == "hardware" else self.out
        return {"tx_stamps": out}, {"rx_stamps": "latch" if self.form else self.into}

    def job(self, spacing: int, path: str | None = None) -> dict[str, object]:
        return {"every": spacing, "form": self.form, "path": path}

    def obstacle(self, tx: PortInfo, rx: PortInfo, knows_departures: bool) -> str | None:
        for port, origin in [(tx, self.out), (rx, self.into)]:
            if origin in _FEATURES and _FEATURES[origin] not in port.features:
                return f"{port.name} has no {origin} stamps"
        if self.out == "kernel" and not knows_departures:
            return "frames wait in the ring after the kernel's stamp, unless software paces them"
        return None

    def crowded(self, queues: int, is_two_way: bool) -> str | None:
        """Why these stamps cannot serve several senders."""
        if self.samples and (queues > 1 or is_two_way):
            return "a NIC's latch serves one queue in one direction"
        if self.out == "kernel" and queues > 1:
            return "the kernel's do not say which queue sent a frame"
        return None

    def ways(self, rx: PortInfo, streams: Sequence[Stream]) -> list["Stamps"]:
        """With each form of probe, those most like the load first."""
        if self.into != "hardware":
            return [self]
        forms: list[Form] = ["udp", "layer-2"]
        # Growing a frame changes what a queue does with it, but a router drops the other form.
        size = min(stream.sizes.smallest for stream in streams)
        forms = forms if size >= _SMALLEST_PTP_OVER_UDP else forms[::-1]
        if not all(map(is_plain, streams)):
            # The layer 2 form would take the place of a tag, and so go another way.
            is_tagged = any("vlan.id" in stream.template.fields for stream in streams)
            forms = [] if is_tagged else ["layer-2"]
        plain: list[Form] = [None] if "stamps-all" in rx.features else []
        return [Stamps(self.out, self.into, form) for form in plain + forms]

    def difference(self, size: int) -> str:
        """Between a probe and the other frames."""
        if not self.form:
            return "They are frames of the load, unchanged."
        if self.form == "layer-2":
            return "They have PTP's EtherType and header in place of IP's, and the load's size."
        grown = f", and {_SMALLEST_PTP_OVER_UDP} bytes in place of {size}"
        return (
            "They have UDP port 319 at both ends and a PTP header"
            f"{grown if size < _SMALLEST_PTP_OVER_UDP else ''}."
        )

    def works(self, received: Received) -> bool:
        """Whether most of what was to be stamped, and arrived, was."""
        if received.probes:
            outcomes = received.probes.outcomes
            arrived, stamped = sum(outcomes.values()), outcomes.get("stamped", 0)
            arrived -= outcomes.get("lost", 0) + outcomes.get("latch-busy", 0)
        else:
            arrived, stamped = received.received, received.received - received.undated
        return 2 * stamped > arrived and not received.unstamped


def candidates(asked: Stamps | None) -> list[Stamps]:
    return [asked] if asked else [one for one in map(Stamps.parse, _AUTO) if one]


def probe_spacing(method: str, rate_pps: float, frames: float) -> int:
    """One frame in so many is a probe."""
    interval_s = _PROBE_INTERVAL_S if method == "software" else _DEEP_PROBE_INTERVAL_S
    least = max(_LIMITER_RING if method == "hardware" else 1, math.ceil(frames / _MOST_PROBES))
    return max(least, round(rate_pps * interval_s))


def none_work(asked: Stamps, problem: str) -> InputError:
    return InputError(f"There are no {asked} stamps here, since {problem}: use --stamps auto.")
