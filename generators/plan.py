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
from ..schema.fields import Values, parse_values
from ..schema.flow import Stream
from ..schema.host import PortInfo
from ..schema.patterns import Pattern
from ..schema.quantities import show_bps, show_pps, show_time, wire_bits
from ..schema.source import Source
from ..schema.traffic import OWN_RATES, Traffic
from ..schema.verdict import Thresholds
from .frame import describe_flow
from .methods import RateControl
from .neighbours import Gateway, gateway_of
from .script import describe_script
from .stamps import probe_spacing

Cpus = int | str | Sequence[int] | None

DEFAULT_DURATION_S = 10
"""Of the commands that only receive."""
MAX_BATCH, _DEFAULT_BATCH = 256, 128
# Keeps the seeds of flows apart from those that users count through.
_SEED_STEP = 0x9E3779B97F4A7C15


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
    reverse: bool = False
    """It is for the flows that leave by the far port."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """What the path needs, for the flows that do not say."""
    gateways: Mapping[Gateway, int] = field(default_factory=dict)
    far: PortInfo | None = None
    """Set if some flows leave by it."""
    probe_thinning: int = 1
    in_trial: bool = False
    """An experiment sends it, which has no --batch."""
    through_device: bool = False
    capacity_pps: float | None = None
    """The device's for these frames, if it is known."""

    def __post_init__(self) -> None:
        line = self.line_rate_pps
        # The line rate is commonly written to four or five digits, and may be rounded up.
        if line and (self._asked_pps or 0) > line * (1 + 1e-4):
            raise InputError(
                f"{show_pps(self._asked_pps or 0)} is above the line rate of {self.port.name} "
                f"({show_bps(self.port.link_bps or 0)}): give at most {show_pps(line)} with "
                f"{self.mean_size:.6g}-byte frames."
            )

    @cached_property
    def tag(self) -> int:
        """Tells this trial's probes from any other's. A simulation must repeat even that."""
        repeats = self.port.source == Source.SIMULATED
        return zlib.crc32(b"%d" % self.traffic.seed) >> 16 if repeats else secrets.randbits(16)

    @cached_property
    def streams(self) -> list[Stream]:
        return [stream for stream in self.traffic.streams() if stream.reverse == self.reverse]

    @cached_property
    def _own_pps(self) -> list[float]:
        """Flows with no rate of their own get equal parts."""
        link_bps = self.port.link_bps
        return [(one.rate and one.rate.pps(one.sizes.mean, link_bps)) or 1 for one in self.streams]

    @cached_property
    def rates_pps(self) -> list[float]:
        """Of each flow. At `max`, only their proportions count."""
        scale = self.rate_pps / sum(self._own_pps) if self.rate_pps else 1
        return [pps * scale for pps in self._own_pps]

    @cached_property
    def mean_size(self) -> float:
        pairs = zip(self.streams, self._own_pps, strict=True)
        return round(sum(one.sizes.mean * pps for one, pps in pairs) / sum(self._own_pps), 9)

    @property
    def pattern(self) -> Pattern:
        """The first that is not CBR, if there is one."""
        return min((stream.pattern for stream in self.streams), key=lambda one: one.name == "cbr")

    @property
    def pattern_names(self) -> str:
        return " and ".join(dict.fromkeys(str(stream.pattern) for stream in self.streams))

    @property
    def is_random(self) -> bool:
        return any(stream.pattern.is_random for stream in self.streams)

    @property
    def burst_gap_ns(self) -> float | None:
        """A gap that is meant to be at most so long lies inside a burst. None if there are none."""
        link_bps, gaps = self.port.link_bps, []
        largest = max(stream.sizes.largest for stream in self.streams)
        back_to_back_ns = wire_bits(largest) / link_bps * 1e9 if link_bps else 0
        for stream, pps in zip(self.streams, self.rates_pps, strict=True):
            pattern, mean_ns = stream.pattern, 1e9 * self.traffic.queues / pps
            if pattern.burst_frames > 1:
                gaps.append(back_to_back_ns)
            elif pattern.name == "on-off":
                on_ns, off_ns = (float(str(pattern.shape[key])) for key in ("on_ns", "off_ns"))
                gaps.append(max(back_to_back_ns, mean_ns * on_ns / (on_ns + off_ns)))
            elif pattern.name == "gaps":
                gaps.append(mean_ns / 2)
        # With room for rounding.
        return 1.001 * max(gaps) if gaps and self.rate_pps else None

    @property
    def is_simple(self) -> bool:
        """Whether its pattern, rate and seed alone say when each frame is due."""
        first, *others = self.streams
        is_alone = not others and self.traffic.queues == 1
        return is_alone and first.sizes.values.count == 1 and not self.traffic.script

    @property
    def line_rate_pps(self) -> float | None:
        return self.port.link_bps and self.port.link_bps / wire_bits(self.mean_size)

    @cached_property
    def _asked_pps(self) -> float | None:
        if self.traffic.rate == OWN_RATES:
            return sum(self._own_pps)
        return self.traffic.rate.pps(self.mean_size, self.port.link_bps)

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
        wants_standby = self.control.method == "auto" and self._has_standby
        if wants_standby:
            return "software"
        return self.control.choose(
            self.port, self.pattern, self.rate_pps, self.fillers_vanish, self._barred()
        )

    def _barred(self) -> dict[str, str]:
        """The methods that this traffic cannot have, and why."""
        barred = {}
        if self.traffic.queues > 1:
            barred["crc-gap"] = "has to fill the wire from one queue"
        if self.traffic.script:
            barred["hardware"] = "cannot follow a script's sizes and gaps"
        return barred

    def sending(self, traffic: Traffic, /, **changes: Any) -> "SendPlan":
        """For other traffic, by the method that this plan has settled on."""
        method = self.method if self.rate_pps else "software"
        control = self.control.model_copy(update={"method": method})
        return replace(self, traffic=traffic, control=control, **changes)

    @cached_property
    def back(self) -> "SendPlan | None":
        if not self.far:
            return None
        return self.sending(self.traffic, port=self.far, far=None, reverse=True, headers={})

    @property
    def first_cpu(self) -> Cpus:
        return parse_cpus(self.cpu)[: self._cores] or None

    @property
    def knows_departures(self) -> bool:
        """Whether a frame leaves when it is handed to the port."""
        return self.method == "software" or (self.method == "none" and not self.port.has_wire)

    @property
    def probe_spacing(self) -> int:
        pps, traffic = self.rate_pps or self.line_rate_pps or 1e6, self.traffic
        frames = min(traffic.count or math.inf, pps * (traffic.duration or math.inf))
        spacing = probe_spacing(self.method, pps, frames) * self.probe_thinning
        # Whole bursts make a block, so that no probe follows another within one.
        burst = traffic.pattern.burst_frames
        return -(-spacing // burst) * burst

    @property
    def _has_standby(self) -> bool:
        return self._cores == 1 and len(parse_cpus(self.cpu)) > 1

    @property
    def _cores(self) -> int:
        return self.traffic.queues * (2 if self.far or self.reverse else 1)

    def _cpus(self) -> dict[str, object]:
        if (cores := self._cores) > 1:
            cpus: list[int | None] = [*parse_cpus(self.cpu)]
            if len(cpus := cpus or [None for _ in range(cores)]) != cores:
                raise InputError(
                    f"Each queue and direction has a core of its own: give --cpu {cores} cores."
                )
            queues = self.traffic.queues
            cpu, *more = cpus[queues:] if self.reverse else cpus[:queues]
            return {"cpu": cpu, "more_cpus": more}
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
        mean_gap_ns = 1e9 * self.traffic.queues / (self.rate_pps or math.inf)
        return max(self.thresholds.late_gaps * mean_gap_ns, self.thresholds.late_ns)

    @property
    def _seed(self) -> int:
        return self.traffic.seed + (self.reverse << 53)

    def _defaults(self, stream: Stream) -> dict[str, Values]:
        fields = stream.template.fields
        own = {"eth.src": Values(int.from_bytes(self.port.mac))} if stream.template.is_named else {}
        for name, text in self.headers.items():
            is_ipv6 = name in fields and fields[name].notation == "ipv6"
            if name in fields and (":" in text or not is_ipv6):
                own[name] = parse_values(name, fields[name], text)
        if mac := self.gateways.get(gateway) if (gateway := gateway_of(stream)) else None:
            own["eth.dst"] = Values(mac)
        return own

    def _frames(self) -> dict[str, object]:
        script, flows = self.traffic.script, []
        for number, (stream, pps) in enumerate(zip(self.streams, self.rates_pps, strict=True)):
            flow = describe_flow(stream, number, self._defaults(stream), bool(script))
            if len(self.streams) > 1:
                seed = (self._seed + number * _SEED_STEP) % 2**64
                flow["load"] = stream.pattern.load(pps, seed)
            flows.append(flow)
        return {"flows": flows, "script": script and describe_script(script, self.streams)}

    def job(self, log: str | None = None) -> dict[str, object]:
        traffic = self.traffic
        return {
            "port": int(self.reverse),
            **self._cpus(),
            "log": log,
            "tag": self.tag,
            "seed": self._seed,
            **self._frames(),
            "mean_size": self.mean_size,
            "load": self.rate_pps and self.pattern.load(self.rate_pps, self._seed),
            "limit": limit(traffic.count, traffic.duration),
            "warm_up_ns": self.warm_up_s * 1e9,
            "method": self.control.job(
                self.method if self.rate_pps else "software",
                self.pattern,
                self.rate_pps or 0,
                self.batch is not None,
            ),
            "long_delay": self.control.long_delay(self.pattern, self.rate_pps or 0)
            if self.through_device
            else None,
            "measures_distance": self.is_random and self.method != "none",
            "burst_gap_ns": self.burst_gap_ns,
            "late_after_ns": self.late_after_ns,
            "batch": check_batch(_DEFAULT_BATCH if self.batch is None else self.batch),
            "record": self.record and str(self.record.absolute()),
        }
