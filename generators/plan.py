"""How given traffic is to be sent on a given port."""

import math
import re
import secrets
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..schema.errors import InputError, unknown
from ..schema.host import PortInfo
from ..schema.quantities import show_bps, show_pps, wire_bits
from ..schema.source import Source
from ..schema.traffic import Traffic
from ..schema.verdict import Thresholds
from .frame import describe_frame

Cpus = int | str | Sequence[int] | None

DEFAULT_DURATION_S = 10
"""Of the commands that only receive."""
MAX_BATCH = 256
_METHODS = ["auto", "software", "hardware", "crc-gap", "launch-time"]
# Random gaps that are shorter than a send make a debt all the time, and need more room to pay it.
_CATCH_UP, _RANDOM_CATCH_UP = 0.1, 0.5


def parse_cpus(given: Cpus) -> list[int]:
    if given is None:
        return []
    text = str(given) if isinstance(given, int | str) else ",".join(map(str, given))
    if not re.fullmatch(r"\s*\d{1,4}(\s*,\s*\d{1,4})*\s*", text):
        raise InputError(f"'{text}' names no CPU: give its number, as in --cpu 1.")
    return [int(cpu) for cpu in text.split(",")]


def one_cpu(given: Cpus) -> int | None:
    if len(cpus := parse_cpus(given)) > 1:
        raise InputError(f"This runs on one CPU: give --cpu {cpus[0]} alone.")
    return cpus[0] if cpus else None


def check_batch(batch: int) -> int:
    if not 1 <= batch <= MAX_BATCH:
        raise InputError(f"A batch of {batch} is out of range: give 1 to {MAX_BATCH}.")
    return batch


def limit(count: int | None, duration_s: float | None) -> dict[str, float | None]:
    unlimited = duration_s is None or duration_s == math.inf
    return {"count": count, "duration_ns": None if unlimited else (duration_s or 0) * 1e9}


@dataclass(frozen=True)
class SendPlan:
    traffic: Traffic
    port: PortInfo
    thresholds: Thresholds
    asked_method: str = "auto"
    cpu: Cpus = None
    warm_up_s: float = 0
    batch: int = 128
    """For `max`; a paced frame always goes alone."""
    record: Path | None = None

    def __post_init__(self) -> None:
        if self.asked_method not in _METHODS:
            raise unknown("rate control", self.asked_method, _METHODS)
        if self.asked_method not in ("auto", "software"):
            raise InputError(
                f"{self.port.name} has no {self.asked_method} rate control: use software."
            )
        line = self.line_rate_pps
        # The line rate is commonly written to four or five digits, and may be rounded up.
        if line and (self._asked_pps or 0) > line * (1 + 1e-4):
            raise InputError(
                f"{show_pps(self._asked_pps or 0)} is above the line rate of {self.port.name} "
                f"({show_bps(self.port.link_bps or 0)}): give at most {show_pps(line)} with "
                f"{self.traffic.size}-byte frames."
            )

    @cached_property
    def tag(self) -> int:
        """Tells this trial's probes from any other's. A simulation must repeat even that."""
        repeats = self.port.source == Source.SIMULATED
        return zlib.crc32(b"%d" % self.traffic.seed) >> 16 if repeats else secrets.randbits(16)

    @property
    def line_rate_pps(self) -> float | None:
        return self.port.link_bps and self.port.link_bps / wire_bits(self.traffic.size)

    @property
    def _asked_pps(self) -> float | None:
        return self.traffic.rate.pps(self.traffic.size, self.port.link_bps)

    @property
    def rate_pps(self) -> float | None:
        """None for `max`."""
        return self._asked_pps and min(self._asked_pps, self.line_rate_pps or math.inf)

    @property
    def method(self) -> str:
        return "software" if self.rate_pps else "none"

    @property
    def late_after_ns(self) -> float:
        mean_gap_ns = 1e9 / (self.rate_pps or math.inf)
        return max(self.thresholds.late_gaps * mean_gap_ns, self.thresholds.late_ns)

    def job(self, port_index: int = 0) -> dict[str, object]:
        traffic = self.traffic
        return {
            "port": port_index,
            "cpu": one_cpu(self.cpu),
            "tag": self.tag,
            "frame": describe_frame(traffic, self.port),
            "load": self.rate_pps and traffic.pattern.load(self.rate_pps, traffic.seed),
            "limit": limit(traffic.count, traffic.duration),
            "warm_up_ns": self.warm_up_s * 1e9,
            "catch_up": _RANDOM_CATCH_UP if traffic.pattern.is_random else _CATCH_UP,
            "late_after_ns": self.late_after_ns,
            "batch": check_batch(self.batch),
            "record": self.record and str(self.record.absolute()),
        }
