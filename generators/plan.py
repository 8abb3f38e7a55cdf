"""How given traffic is to be sent on a given port."""

import math
import re
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..schema.errors import InputError
from ..schema.host import PortInfo
from ..schema.quantities import show_bps, show_pps, show_time, wire_bits
from ..schema.source import Source
from ..schema.traffic import Traffic
from ..schema.verdict import Thresholds
from .frame import describe_frame
from .methods import RateControl
from .stamps import probe_spacing

Cpus = int | str | Sequence[int] | None

DEFAULT_DURATION_S = 10
"""Of the commands that only receive."""
MAX_BATCH, _DEFAULT_BATCH = 256, 128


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
    control: RateControl = field(default_factory=RateControl)
    cpu: Cpus = None
    warm_up_s: float = 0
    batch: int | None = None
    """Only if it is given may software pacing send overdue frames together."""
    record: Path | None = None
    fillers_vanish: Callable[[], bool] = field(default=lambda: False)

    def __post_init__(self) -> None:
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

    @cached_property
    def method(self) -> str:
        if not self.rate_pps:
            if self.control.method not in ("auto", "software"):
                raise InputError(f"{self.control.method} needs a rate: give one in place of max.")
            return "none"
        wants_standby = self.control.method == "auto" and len(parse_cpus(self.cpu)) > 1
        if wants_standby:
            return "software"
        return self.control.choose(
            self.port, self.traffic.pattern, self.rate_pps, self.fillers_vanish
        )

    def sending(self, traffic: Traffic, **changes: Any) -> "SendPlan":
        """For other traffic, by the method that this plan has settled on."""
        method = self.method if self.rate_pps else "software"
        control = self.control.model_copy(update={"method": method})
        return replace(self, traffic=traffic, control=control, **changes)

    @property
    def first_cpu(self) -> Cpus:
        return parse_cpus(self.cpu)[:1] or None

    @property
    def knows_departures(self) -> bool:
        """Whether a frame leaves when it is handed to the port."""
        return self.method == "software" or (self.method == "none" and not self.port.has_wire)

    @property
    def probe_spacing(self) -> int:
        pps, traffic = self.rate_pps or self.line_rate_pps or 1e6, self.traffic
        frames = min(traffic.count or math.inf, pps * (traffic.duration or math.inf))
        return probe_spacing(self.method, pps, frames)

    def _cpus(self) -> dict[str, int | None]:
        first, standby, *more = [*parse_cpus(self.cpu), None, None]
        if any(cpu is not None for cpu in more) or (standby is not None and standby == first):
            raise InputError("--cpu takes one core, and another as its standby: write it like 1,0.")
        if standby is not None and (self.method != "software" or self.port.source == "simulated"):
            raise InputError(
                "A standby core serves only software pacing in real time: give one CPU."
            )
        return {"cpu": first, "standby_cpu": standby}

    def forecast(self, ready: Mapping[str, Any]) -> str | None:
        """What the engine has found that it will not be able to do."""
        return self.misplacement(ready["misplaced_share"] or 0)

    def misplacement(self, share: float) -> str | None:
        if not share or not self.port.link_bps:
            return None
        error_ns = wire_bits(self.control.min_filler) / self.port.link_bps / 2 * 1e9
        return (
            f"No filler is short enough for {100 * share:.3g} % of the gaps, so those frames start "
            f"up to {show_time(error_ns, 3)} early or late."
        )

    @property
    def late_after_ns(self) -> float:
        mean_gap_ns = 1e9 / (self.rate_pps or math.inf)
        return max(self.thresholds.late_gaps * mean_gap_ns, self.thresholds.late_ns)

    def job(self, log: str | None = None) -> dict[str, object]:
        traffic = self.traffic
        return {
            "port": 0,
            **self._cpus(),
            "log": log,
            "tag": self.tag,
            "frame": describe_frame(traffic, self.port),
            "load": self.rate_pps and traffic.pattern.load(self.rate_pps, traffic.seed),
            "limit": limit(traffic.count, traffic.duration),
            "warm_up_ns": self.warm_up_s * 1e9,
            "method": self.control.job(
                self.method if self.rate_pps else "software",
                traffic.pattern,
                self.rate_pps or 0,
                self.batch is not None,
            ),
            "late_after_ns": self.late_after_ns,
            "batch": check_batch(_DEFAULT_BATCH if self.batch is None else self.batch),
            "record": self.record and str(self.record.absolute()),
        }
