"""The ways to keep a schedule, which ports and patterns allow each, and what `auto` takes."""

from collections.abc import Callable, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ..schema.errors import InputError, unknown
from ..schema.host import PortInfo
from ..schema.model import Settings
from ..schema.patterns import Pattern

METHODS = ["software", "hardware", "crc-gap", "launch-time"]
# A tenth of each gap, or a microsecond, but never so much as to make a micro-burst.
_CATCH_UP, _CATCH_UP_S, _MOST_CATCH_UP = 0.1, 1e-6, 0.4
# Uneven gaps that are shorter than a send make a debt all the time, and need more room to pay it.
_UNEVEN_CATCH_UP = 0.5
# Through a device, a delay of over this long is paid off with only a tenth of each gap.
_LONG_DELAY_S = 100e-6
# What a frame inside a burst may fall behind with no stall at all.
_SLOW_SEND_S = 10e-6
# One frame at a time is too slow for more, whatever the CPU.
_SOFTWARE_CEILING_PPS = 10e6


def _check_method(given: str) -> str:
    if (name := str(given).strip().lower()) not in ["auto", *METHODS]:
        raise unknown("rate control", name, ["auto", *METHODS])
    return name


class RateControl(Settings):
    method: Annotated[str, BeforeValidator(_check_method)] = "auto"
    filler: Literal["bad-fcs", "pause", "foreign-mac"] = "bad-fcs"
    min_filler: int = Field(default=64, ge=17, le=64)
    """Bytes, with the FCS. Only one with a bad FCS can be shorter than 64."""
    catch_up: float | None = Field(default=None, gt=0, le=1)
    """The share of a gap that paying off a delay may take."""

    def port_options(self) -> dict[str, object]:
        """What to open a port with. A ring is all that carries the other methods through a stall."""
        return {"launch_time": self.method == "launch-time", "deep_ring": self.method != "software"}

    def obstacle(self, method: str, port: PortInfo, pattern: Pattern) -> str | None:
        """Why the method is impossible here, and what to do instead."""
        match method:
            case "hardware" if "rate-limiter" not in port.features:
                return "has no rate limiter: use software"
            case "hardware" if pattern.name != "cbr":
                return f"can limit only to cbr, not to {pattern}: use software"
            case "launch-time" if "launch-time" not in port.features:
                hint = ", or give it an ETF qdisc" if port.name.startswith("packet:") else ""
                return f"cannot send at a given time: use software{hint}"
            case "crc-gap" if not port.has_wire:
                return "has no wire clock for fillers to keep: use software"
            case "crc-gap" if self.filler == "bad-fcs" and "own-fcs" not in port.features:
                return "cannot send a bad FCS: use software, or --filler pause or foreign-mac"
            case "crc-gap" if self.filler != "bad-fcs" and self.min_filler < 64:
                return "pads valid fillers to 64 bytes: leave --min-filler out"
        return None

    def choose(
        self,
        port: PortInfo,
        pattern: Pattern,
        rate_pps: float,
        fillers_vanish: Callable[[], bool],
        barred: Mapping[str, str],
    ) -> str:
        """`fillers_vanish` tries whether fillers are dropped before the far end. `barred` says why
        the traffic cannot have a method."""
        if self.method in barred:
            raise InputError(f"{self.method} rate control {barred[self.method]}: use software.")
        if self.method != "auto":
            if obstacle := self.obstacle(self.method, port, pattern):
                raise InputError(f"For {self.method} rate control, {port.name} {obstacle}.")
            return self.method
        usable = [
            one for one in METHODS if not (one in barred or self.obstacle(one, port, pattern))
        ]
        if "crc-gap" in usable and fillers_vanish():
            return "crc-gap"
        if rate_pps > _SOFTWARE_CEILING_PPS and "hardware" in usable:
            return "hardware"
        return "software"

    def long_delay(self, pattern: Pattern, rate_pps: float) -> dict[str, float] | None:
        """Keeps the catch-up after a stall from overloading a device, unless its share was given."""
        if self.catch_up:
            return None
        # Each burst makes a delay of its own, which must be paid off too.
        own_share = rate_pps * _SLOW_SEND_S if pattern.burst_frames > 1 else 0
        return {
            "after_ns": 1e9 * max(_LONG_DELAY_S, pattern.burst_frames * _SLOW_SEND_S),
            "catch_up": min(_CATCH_UP + own_share, _UNEVEN_CATCH_UP),
        }

    def job(
        self, method: str, pattern: Pattern, rate_pps: float, batches: bool
    ) -> dict[str, object]:
        if method == "crc-gap":
            return {"name": method, "kind": self.filler, "shortest": self.min_filler}
        if method == "hardware":
            return {"name": method}
        even = min(max(_CATCH_UP, _CATCH_UP_S * rate_pps), _MOST_CATCH_UP)
        usual = even if pattern.name == "cbr" else _UNEVEN_CATCH_UP
        pacing: dict[str, object] = {"name": method, "catch_up": self.catch_up or usual}
        return pacing | {"batches": batches} if method == "software" else pacing
