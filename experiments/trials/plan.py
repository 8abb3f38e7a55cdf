"""From a trial's spec, and what negotiation has settled, to the engines' job. It sends nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from ...generators import protocol
from ...generators.neighbours import answered
from ...generators.plan import SendPlan, limit
from ...schema.enums import Method, Purpose
from ...schema.spec import TrialSpec
from ...schema.timestamps import Timestamping
from ..testbeds.testbed import Testbed
from .ports import OpenPath

_WARM_UP_S = 0.1
# Where probes have the latency, the other frames give only gap statistics. For so many that is cheap.
_FEW_FRAMES = 250_000


@dataclass(frozen=True)
class Drain:
    """How long the receiver waits for what is missing. It waits longer on a path that is slower."""

    quiet_s: float
    first_quiet_s: float | None = None
    """In its place, until anything has come."""


@dataclass(frozen=True)
class Negotiated:
    """What trying the ports has settled."""

    open_path: OpenPath
    send: SendPlan
    timestamping: Timestamping
    drain: Drain

    @property
    def method(self) -> Method:
        return self.send.method


@dataclass(frozen=True)
class JobFiles:
    """Where the engines are to write, each on its own host."""

    samples: Sequence[Sequence[str | None]] = ()
    """For each direction, a file for each queue."""
    logs: Sequence[str] = ()
    """For each direction."""
    receiver_log: str | None = None
    """For a receiver on another engine."""


@dataclass(frozen=True)
class TrialPlan:
    spec: TrialSpec
    testbed: Testbed
    number: int
    open_path: OpenPath
    send: SendPlan
    timestamping: Timestamping
    drain: Drain
    keeps_samples: bool = False

    @property
    def has_probes(self) -> bool:
        return self.timestamping.uses_probes and self.spec.purpose == Purpose.LATENCY


def frames_of(plan: SendPlan) -> float | None:
    """How many it will send. None where only sending them will show it."""
    traffic = plan.traffic
    pps = plan.rate_pps or (plan.line_rate_pps if plan.port.has_wire else None) or math.inf
    frames = min(traffic.count or math.inf, pps * (traffic.duration or math.inf))
    return frames if math.isfinite(frames) else None


def _needs_samples(plan: TrialPlan) -> bool:
    if plan.spec.purpose == Purpose.COUNTS:
        return False
    is_short = (frames_of(plan.send) or math.inf) <= _FEW_FRAMES
    # A hardware probe has only its number, so its flow is looked up among the samples.
    has_flows = len(plan.send.streams) > 1
    return plan.spec.keeps_samples or not plan.has_probes or has_flows or is_short


def plan_trial(
    spec: TrialSpec, negotiated: Negotiated, testbed: Testbed, run_seed: int, number: int
) -> TrialPlan:
    traffic = spec.traffic
    if not spec.has_own_seed:
        traffic = traffic.model_copy(
            update={"seed": Random(f"{run_seed} {number}").getrandbits(32)}
        )
    longest_warm_up_s = (traffic.count or math.inf) / (negotiated.send.rate_pps or 1)
    send = replace(
        negotiated.send,
        traffic=traffic,
        warm_up_s=0 if spec.purpose == Purpose.COUNTS else min(_WARM_UP_S, longest_warm_up_s),
        probe_thinning=spec.probe_thinning,
    )
    open_path, timestamping = negotiated.open_path, negotiated.timestamping
    plan = TrialPlan(spec, testbed, number, open_path, send, timestamping, negotiated.drain)
    return replace(plan, keeps_samples=_needs_samples(plan))


def probes_job(
    timestamping: Timestamping, spacing: int, path: str | None = None
) -> protocol.ProbesJob:
    return protocol.ProbesJob(every=spacing, form=timestamping.ptp_form, path=path)


def traffic_job(
    send: SendPlan,
    open_path: OpenPath,
    drain: Drain,
    probes: protocol.ProbesJob | None,
    files: JobFiles,
) -> protocol.TrafficJob:
    queues, directions = send.traffic.queues, []
    for number, plan in enumerate(send.directions):
        samples = files.samples[number] if files.samples else [None] * queues
        routed = [(stream, "ip.dst") for stream in plan.streams if any(stream.gateways)]
        sender = plan.job(files.logs[number] if files.logs else None)
        sender.probes = probes
        receiver = protocol.ReceiveJob(
            port=0 if plan.reverse else len(open_path.ports) - 1,
            keep=protocol.KeepTrial(
                tag=plan.tag, queues=queues, flows=len(plan.streams), samples=samples[0]
            ),
            more_samples=samples[1:],
            answer=answered(plan.traffic.answer, routed),
            limit=limit(None, None),
            quiet_ns=drain.quiet_s * 1e9,
            first_quiet_ns=drain.first_quiet_s and drain.first_quiet_s * 1e9,
            log=files.receiver_log,
        )
        directions.append(protocol.Direction(send=sender, receive=receiver))
    return protocol.TrafficJob(directions=directions)
