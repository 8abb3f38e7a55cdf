"""How given traffic is to be sent on a given port. Making a plan sends nothing."""

import math
import secrets
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ..schema.constants import MAX_BATCH
from ..schema.enums import Method
from ..schema.errors import InputError
from ..schema.fields import Values, parse_values
from ..schema.flow import Stream
from ..schema.patterns import Pattern
from ..schema.quantities import show_bps, show_pps, show_time, wire_bits
from ..schema.rate_control import AUTO, RateControl
from ..schema.source import Source
from ..schema.traffic import OWN_RATES, Traffic
from ..schema.verdict import Thresholds
from . import protocol
from .cpus import place_senders
from .frame import flow_job
from .methods import choose_method, long_delay, method_job
from .neighbours import Gateway, gateway_of
from .protocol import PortInfo
from .script import script_job
from .timestamps import probe_spacing

DEFAULT_DURATION_S = 10
"""Of the commands that only receive."""
_DEFAULT_BATCH = 128
# Keeps the seeds of flows apart from those that users count through.
_SEED_STEP = 0x9E3779B97F4A7C15


def check_batch(batch: int) -> int:
    if not 1 <= batch <= MAX_BATCH:
        raise InputError(f"A batch of {batch} is out of range: give 1 to {MAX_BATCH}.")
    return batch


def limit(count: int | None, duration_s: float | None) -> protocol.Limit:
    if duration_s is None or duration_s == math.inf:
        return protocol.Limit(count=count)
    return protocol.Limit(count=count, duration_ns=duration_s * 1e9)


def _load(pattern: Pattern, rate_pps: float, seed: int) -> protocol.Load:
    return protocol.Load.model_validate(pattern.load(rate_pps, seed))


@dataclass(frozen=True)
class SendPlan:
    traffic: Traffic
    port: PortInfo
    thresholds: Thresholds
    control: RateControl = field(default_factory=RateControl)
    cpus: tuple[int, ...] = ()
    warm_up_s: float = 0
    batch: int | None = None
    """Only if it is given may software pacing send overdue frames together."""
    record: Path | None = None
    fillers_vanish: bool = False
    """A try has shown that they do not reach the far end."""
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
        line_pps, asked_pps = self.line_rate_pps, self._asked_pps or 0
        # The line rate is commonly written to four or five digits, and may be rounded up.
        if line_pps and asked_pps > line_pps * (1 + 1e-4):
            raise InputError(
                f"{show_pps(asked_pps)} is above the line rate of {self.port.name} "
                f"({show_bps(self.port.link_bps or 0)}): give at most {show_pps(line_pps)} with "
                f"{self.mean_size:.6g}-byte frames."
            )

    @cached_property
    def tag(self) -> int:
        """Tells this trial's probes from any other's. A simulation must repeat even that."""
        if self.port.source == Source.SIMULATED:
            return zlib.crc32(b"%d" % self.traffic.seed) >> 16
        return secrets.randbits(16)

    @cached_property
    def streams(self) -> list[Stream]:
        return [stream for stream in self.traffic.streams() if stream.reverse == self.reverse]

    @cached_property
    def _own_pps(self) -> list[float]:
        """Flows with no rate of their own get equal parts."""
        return [
            (stream.rate and stream.rate.pps(stream.sizes.mean, self.port.link_bps)) or 1
            for stream in self.streams
        ]

    @cached_property
    def rates_pps(self) -> list[float]:
        """Of each flow. At `max`, only their proportions count."""
        scale = self.rate_pps / sum(self._own_pps) if self.rate_pps else 1
        return [pps * scale for pps in self._own_pps]

    @cached_property
    def mean_size(self) -> float:
        flows = zip(self.streams, self._own_pps, strict=True)
        return round(sum(stream.sizes.mean * pps for stream, pps in flows) / sum(self._own_pps), 9)

    @property
    def pattern(self) -> Pattern:
        """The first that is not CBR, if there is one."""
        patterns = [stream.pattern for stream in self.streams]
        return next((pattern for pattern in patterns if pattern.name != "cbr"), patterns[0])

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
    def method(self) -> Method:
        control = self.control
        if not self.rate_pps:
            if control.method not in (AUTO, Method.SOFTWARE):
                raise InputError(f"{control.method} needs a rate: give one in place of max.")
            return Method.NONE
        has_standby = self.cores == 1 and len(self.cpus) > 1
        if control.method == AUTO and has_standby:
            return Method.SOFTWARE
        return choose_method(
            control, self.port, self.pattern, self.rate_pps, self.fillers_vanish, self._barred()
        )

    @property
    def settled_control(self) -> RateControl:
        """Asks for the method that this plan has, in place of `auto`."""
        method = self.method if self.rate_pps else Method.SOFTWARE
        return self.control.model_copy(update={"method": method})

    def _barred(self) -> dict[Method, str]:
        """The methods that this traffic cannot have, and why."""
        barred = {}
        if self.traffic.queues > 1:
            barred[Method.CRC_GAP] = "has to fill the wire from one queue"
        if self.traffic.script:
            barred[Method.HARDWARE] = "cannot follow a script's sizes and gaps"
        return barred

    @cached_property
    def back(self) -> "SendPlan | None":
        if not self.far:
            return None
        control = self.settled_control
        return replace(self, control=control, port=self.far, far=None, reverse=True, headers={})

    @property
    def directions(self) -> list["SendPlan"]:
        return [self, self.back] if self.back else [self]

    @property
    def cores(self) -> int:
        """How many both directions need, without a standby."""
        return self.traffic.queues * (2 if self.far or self.reverse else 1)

    @property
    def knows_departures(self) -> bool:
        """Whether a frame leaves when it is handed to the port."""
        is_virtual_flood = self.method == Method.NONE and not self.port.has_wire
        return self.method == Method.SOFTWARE or is_virtual_flood

    @property
    def probe_spacing(self) -> int:
        pps, traffic = self.rate_pps or self.line_rate_pps or 1e6, self.traffic
        frames = min(traffic.count or math.inf, pps * (traffic.duration or math.inf))
        spacing = probe_spacing(self.method, pps, frames) * self.probe_thinning
        # Whole bursts make a block, so that no probe follows another within one.
        burst = traffic.pattern.burst_frames
        return math.ceil(spacing / burst) * burst

    def forecast(self, forecast: protocol.Forecast) -> str | None:
        """What the engine has found that it will not be able to do."""
        return self.misplacement(forecast.misplaced_share or 0)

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
        """For the header fields that a flow leaves open."""
        fields = stream.template.fields
        own = {"eth.src": Values(int.from_bytes(self.port.mac))} if stream.template.is_named else {}
        for name, text in self.headers.items():
            is_ipv6 = name in fields and fields[name].notation == "ipv6"
            if name in fields and (":" in text or not is_ipv6):
                own[name] = parse_values(name, fields[name], text)
        gateway = gateway_of(stream)
        if gateway and gateway in self.gateways:
            own["eth.dst"] = Values(self.gateways[gateway])
        return own

    def _flows(self) -> list[protocol.FlowJob]:
        flows = []
        for number, (stream, pps) in enumerate(zip(self.streams, self.rates_pps, strict=True)):
            flow = flow_job(stream, number, self._defaults(stream), bool(self.traffic.script))
            if len(self.streams) > 1:
                flow.load = _load(stream.pattern, pps, (self._seed + number * _SEED_STEP) % 2**64)
            flows.append(flow)
        return flows

    def job(self, log: str | None = None) -> protocol.SendJob:
        traffic, pattern, pps = self.traffic, self.pattern, self.rate_pps or 0
        directions = self.cores // traffic.queues
        placement = place_senders(self.cpus, traffic.queues, directions, int(self.reverse))
        is_real_pacing = self.method == Method.SOFTWARE and self.port.source != Source.SIMULATED
        if placement.standby is not None and not is_real_pacing:
            raise InputError(
                "A standby core serves only software pacing in real time: give one CPU."
            )
        return protocol.SendJob(
            port=int(self.reverse),
            cpu=placement.first,
            standby_cpu=placement.standby,
            more_cpus=placement.further_queues,
            log=log,
            tag=self.tag,
            seed=self._seed,
            flows=self._flows(),
            script=script_job(traffic.script, self.streams) if traffic.script else None,
            mean_size=self.mean_size,
            load=_load(pattern, pps, self._seed) if pps else None,
            limit=limit(traffic.count, traffic.duration),
            warm_up_ns=self.warm_up_s * 1e9,
            method=method_job(self.method, self.control, pattern, pps, self.batch is not None),
            long_delay=long_delay(self.control, pattern, pps) if self.through_device else None,
            measures_distance=self.is_random and self.method != Method.NONE,
            burst_gap_ns=self.burst_gap_ns,
            late_after_ns=self.late_after_ns,
            batch=check_batch(_DEFAULT_BATCH if self.batch is None else self.batch),
            record=str(self.record.absolute()) if self.record else None,
        )


def one_way(
    send: protocol.SendJob | None = None, receive: protocol.ReceiveJob | None = None
) -> protocol.TrafficJob:
    return protocol.TrafficJob(directions=[protocol.Direction(send=send, receive=receive)])
