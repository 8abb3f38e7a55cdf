"""Opens a trial's path, and tries with a few frames what its ports only claim that they can do."""

import math
import time
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from ...generators import timestamps
from ...generators.frame import is_plain
from ...generators.neighbours import ASKING, Gateway, resolve
from ...generators.plan import SendPlan
from ...generators.protocol import ProbesJob, ReceiveReport
from ...schema.enums import Method, PathRole, Purpose
from ...schema.errors import InputError
from ...schema.patterns import Pattern
from ...schema.progress import Progress
from ...schema.quantities import Rate
from ...schema.rate_control import RateControl
from ...schema.spec import TrialSpec
from ...schema.timestamps import Timestamping
from ..testbeds.testbed import Path, Testbed
from .plan import Drain, JobFiles, Negotiated, probes_job, traffic_job
from .ports import OpenPath, PortNeeds, PortOpener

# 2 s as in RFC 2544. Until anything has come, nothing is known about the latency.
_DRAIN = Drain(quiet_s=2, first_quiet_s=5)
# For a few frames, on a path that has let the first ones through at once or has let none through.
_SHORT_DRAIN = Drain(quiet_s=0.5)
_TRIED_FRAMES, _TRIES = 8, 3
# A switch port whose link has just come up may learn for 30 s. A virtual device has no link to lose.
_PATIENCE_S, _VIRTUAL_PATIENCE_S = 35, 5


class NoTimestamps(InputError):
    def __init__(self, asked: Timestamping, cause: str) -> None:
        self.problem = f"There are no {asked} stamps here, since {cause}"
        super().__init__(f"{self.problem}: use --stamps auto.")


class _Passage(Enum):
    """How the first frames got through a path."""

    AT_ONCE = auto()
    LATER = auto()
    NEVER = auto()


def _few_frames(plan: SendPlan, count: int = _TRIED_FRAMES, **changes: object) -> SendPlan:
    traffic = plan.traffic.model_copy(
        update={"count": count, "duration": None, "seed": 0} | changes
    )
    return replace(plan, traffic=traffic, control=plan.settled_control)


def _without_standby(plan: SendPlan, control: RateControl) -> SendPlan:
    return replace(plan, control=control, cpus=plan.cpus[: plan.cores])


class Negotiator:
    """It remembers what it has found out, so that most trials need no tries."""

    latest: Negotiated

    def __init__(self, opener: PortOpener, progress: Progress) -> None:
        self._opener, self._progress = opener, progress
        self._passages: list[tuple[Path, _Passage]] = []
        self._awaited: OpenPath | None = None
        self._fillers_vanish: list[object] = []
        self._timestamping: list[tuple[object, Timestamping]] = []

    def negotiate(self, spec: TrialSpec, testbed: Testbed) -> Negotiated:
        """Settles how to send and how to timestamp, and leaves the path open for that."""
        path, traffic = testbed.path(spec.path), spec.traffic
        if traffic.duration == math.inf:
            raise InputError("A trial must end: give it a duration other than forever.")
        if not all(stream.probe for stream in traffic.streams()):
            raise InputError("Frames with no probe cannot be counted: give each flow its probe.")
        needs = PortNeeds.of(traffic, spec.control, spec.cpus)
        open_path = self._opener.open_with_any_timestamps(path, needs)
        send = self._with_method(self._send_plan(spec, testbed, open_path), open_path)
        if path.card:
            timestamping = Timestamping()
        elif spec.purpose == Purpose.LATENCY:
            timestamping = self._choose_timestamps(spec.timestamping, send, open_path)
        else:
            timestamping = timestamps.for_gaps(spec.timestamping, open_path.rx)
        open_path = self._opener.open(path, needs, timestamping)
        self._await_passage(send, open_path)
        self.latest = Negotiated(open_path, send, timestamping, self._drain(path, is_try=False))
        return self.latest

    def _send_plan(self, spec: TrialSpec, testbed: Testbed, open_path: OpenPath) -> SendPlan:
        is_two_way = any(stream.reverse for stream in spec.traffic.streams())
        if is_two_way and not (len(open_path.ports) == 2 and open_path.endpoints.has_one_engine):
            raise InputError("Both directions need two ports on one host: use another path.")
        plan = SendPlan(
            spec.traffic,
            open_path.tx,
            spec.thresholds,
            spec.control,
            spec.cpus,
            headers=open_path.path.headers,
            gateways=self._find_gateways(spec, open_path),
            far=open_path.rx if is_two_way else None,
            in_trial=True,
            through_device=spec.path == PathRole.DEVICE,
        )
        if open_path.path.card and not (plan.is_simple and is_plain(plan.streams[0])):
            raise InputError("A path to an OSNT card takes one flow of UDP over IPv4, of one size.")
        if plan.through_device:
            return replace(plan, capacity_pps=testbed.device.capacity_for(plan.mean_size))
        return plan

    def _find_gateways(self, spec: TrialSpec, open_path: OpenPath) -> dict[Gateway, int]:
        found: dict[Gateway, int] = {}
        run = partial(open_path.endpoints.sender.run, progress=self._progress, title=ASKING)
        for place, port in enumerate(open_path.ports):
            own = [stream for stream in spec.traffic.streams() if stream.reverse == bool(place)]
            found |= resolve(own, place, port.name, run)
        return found

    def _with_method(self, plan: SendPlan, open_path: OpenPath) -> SendPlan:
        """Fillers are used only where they do not reach the far end."""
        filled = replace(plan, fillers_vanish=True)
        if filled.method != Method.CRC_GAP or self._do_fillers_vanish(filled, open_path):
            return filled
        if plan.control.method == Method.CRC_GAP:
            raise InputError(
                "Fillers reach the far end, or frames do not: check the path, choose another "
                "filler, or use software rate control."
            )
        return plan

    def _do_fillers_vanish(self, plan: SendPlan, open_path: OpenPath) -> bool:
        question = (open_path.path, plan.settled_control)
        if question in self._fillers_vanish:
            return True
        even = _few_frames(plan, rate=Rate(5, "%"), pattern=Pattern.parse("cbr"), script=None)
        few = _without_standby(even, even.control)
        received = self._try_until_any_arrives(few, open_path, "Checking that fillers are dropped")
        if received.received and not received.fillers:
            self._fillers_vanish.append(question)
        return question in self._fillers_vanish

    def _choose_timestamps(
        self, asked: Timestamping | None, plan: SendPlan, open_path: OpenPath
    ) -> Timestamping:
        """The best that work with real frames on this path."""
        kinds = {(stream.template, stream.sizes, is_plain(stream)) for stream in plan.streams}
        needs = PortNeeds.of(plan.traffic, plan.control, plan.cpus)
        question = (open_path.path, plan.method, kinds, needs, asked)
        for earlier, choice in self._timestamping:
            if earlier == question:
                return choice
        for candidate in timestamps.candidates(asked):
            cause = self._obstacle(candidate, plan, open_path, needs)
            if cause:
                continue
            cause = "the NIC stamps only PTP, which a tagged frame cannot pass for"
            for choice in timestamps.with_each_ptp_form(candidate, open_path.rx, plan.streams):
                cause = self._failure_of(choice, plan, open_path.path, needs)
                if not cause:
                    self._timestamping.append((question, choice))
                    return choice
        raise NoTimestamps(candidate, cause or "")

    @staticmethod
    def _obstacle(
        choice: Timestamping, plan: SendPlan, open_path: OpenPath, needs: PortNeeds
    ) -> str | None:
        if timestamps.needs_trying(choice) and not open_path.endpoints.has_one_engine:
            return "the two ports are on different hosts"
        return timestamps.port_obstacle(
            choice, open_path.tx, open_path.rx, plan.knows_departures
        ) or timestamps.traffic_obstacle(choice, needs.rx_queues, needs.is_two_way)

    def _failure_of(
        self, choice: Timestamping, plan: SendPlan, path: Path, needs: PortNeeds
    ) -> str | None:
        """None if real frames get these timestamps."""
        if not timestamps.needs_trying(choice):
            return None
        spacing = plan.probe_spacing if choice.uses_probes else 1
        probes = probes_job(choice, spacing) if choice.uses_probes else None
        try:
            open_path = self._opener.open(path, needs, choice)
            few, title = _few_frames(plan, _TRIED_FRAMES * spacing), f"Trying {choice} stamps"
            received = self._try_until_any_arrives(few, open_path, title, probes)
        except InputError as refusal:
            return f"they are refused ({str(refusal).rstrip('.')})"
        if timestamps.mostly_stamped(received):
            return None
        outcomes = received.probes.outcomes if received.probes else {}
        fates = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        return f"real probes did not get them ({fates or f'{received.received} came back'})"

    def _passage_of(self, path: Path) -> _Passage | None:
        return next((how for known, how in reversed(self._passages) if known == path), None)

    def _drain(self, path: Path, is_try: bool) -> Drain:
        passage = self._passage_of(path)
        if passage == _Passage.NEVER or (is_try and passage == _Passage.AT_ONCE):
            return _SHORT_DRAIN
        return Drain(path.drain_s) if path.drain_s else _DRAIN

    def _await_passage(self, plan: SendPlan, open_path: OpenPath) -> None:
        """Sends a few frames on fresh ports until one arrives, since a device may be learning."""
        path, is_fresh, self._awaited = open_path.path, open_path is not self._awaited, open_path
        if not is_fresh or path.simulation or self._passage_of(path) == _Passage.NEVER:
            return
        method = Method.LAUNCH_TIME if plan.method == Method.LAUNCH_TIME else Method.SOFTWARE
        slow = _few_frames(plan, rate=Rate(500, "pps"), pattern=Pattern.parse("cbr"))
        # Each try has this plan's tag, so a slow path passes with the frames of an earlier one.
        few = _without_standby(slow, RateControl(method=method))
        has_wire = any(port.has_wire for port in open_path.ports)
        patience_s = max(_PATIENCE_S if has_wire else _VIRTUAL_PATIENCE_S, path.drain_s or 0)
        deadline, passage = time.monotonic() + patience_s, _Passage.AT_ONCE
        title = "Waiting for a frame to get through"
        while not self._try(few, open_path, title, _SHORT_DRAIN).received:
            passage = _Passage.LATER
            if time.monotonic() > deadline:
                # The trials will say so.
                passage = _Passage.NEVER
                break
        self._passages.append((path, passage))

    def _try_until_any_arrives(
        self, plan: SendPlan, open_path: OpenPath, title: str, probes: ProbesJob | None = None
    ) -> ReceiveReport:
        """A lossy device may take all of a few frames, or all the probes among them."""
        self._await_passage(plan, open_path)
        drain = self._drain(open_path.path, is_try=True)
        for _ in range(1 if self._passage_of(open_path.path) == _Passage.NEVER else _TRIES):
            received = self._try(plan, open_path, title, drain, probes)
            fates = set(received.probes.outcomes) if received.probes else set()
            if received.received and fates != {timestamps.LOST}:
                break
        return received

    def _try(
        self,
        plan: SendPlan,
        open_path: OpenPath,
        title: str,
        drain: Drain,
        probes: ProbesJob | None = None,
    ) -> ReceiveReport:
        job = traffic_job(plan, open_path, drain, probes, JobFiles())
        reports = open_path.endpoints.run(job, self._progress, title, lambda forecast: None)
        if reports.interrupted:
            raise KeyboardInterrupt
        return reports.directions[0].receiving.report
