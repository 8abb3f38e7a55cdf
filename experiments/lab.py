"""What an experiment works with: a testbed, an engine on it, and the run that stores its trials."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from hashlib import sha256
from random import Random
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from ..analysis.flows import add_flow_latencies, back_file, join_samples
from ..analysis.runs import Run, Setup, Summary, write_json
from ..analysis.trials import add_statistics
from ..calibration.choice import Calibrations
from ..calibration.probes import add_probes
from ..calibration.record import Tester
from ..generators import judge
from ..generators.events import Done
from ..generators.frame import is_plain
from ..generators.methods import RateControl
from ..generators.plan import Cpus, SendPlan, parse_cpus
from ..generators.process import Engine
from ..generators.stamps import Stamps
from ..schema.errors import InputError
from ..schema.host import PortInfo
from ..schema.progress import Progress
from ..schema.quantities import show_bps, show_pps
from ..schema.source import Source
from ..schema.traffic import Traffic
from ..schema.trial import Estimate, FlowResult, Probes, Trial
from ..schema.verdict import Reason, Thresholds
from .bench import Bench, Needs
from .testbeds.testbed import Testbed

_WARM_UP_S = 0.1
# A stall of the machine can spoil a trial through no fault of the set-up.
_WORTH_REPEATING = {"rate", "late", "dry", "probes"}
# Probes that get in each other's way are tried again so much further apart.
_THINNING = 8
# With any other method, only a NIC knows when a frame left.
_SOFTWARE = RateControl(method="software")
_NO_PACKETS = Reason(
    code="no-packets",
    problem="No packet came back",
    remedy="check the cables, and that the device forwards these addresses",
)

Finish = Callable[[Trial], None]
Correction = tuple[Estimate | None, str | None]
"""An offset, and where it is from or why there is none."""


class Lab:
    def __init__(
        self,
        testbed: Testbed,
        engine: Engine,
        run: Run,
        progress: Progress,
        thresholds: Thresholds,
        cpu: Cpus = None,
        stamps: Stamps | None = None,
        calibrations: Calibrations | None = None,
    ) -> None:
        self.testbed, self.run, self.engine, self.progress = testbed, run, engine, progress
        self.thresholds, self.cpus, self.stamps = thresholds, parse_cpus(cpu), stamps
        self.calibrations = calibrations or Calibrations()
        self.bench = Bench(engine, progress, run.info.seed, max(1, len(self.cpus)))
        self.repeats, self.repeat = 1, 1
        self.experiment, self._earlier = "", list(run.trials)

    @contextmanager
    def named(self, experiment: str) -> Iterator[None]:
        """Stores the trials of this block as that experiment's."""
        outer, self.experiment = self.experiment, experiment
        yield
        self.experiment = outer

    @contextmanager
    def stamping(self, stamps: Stamps) -> Iterator[None]:
        outer, self.stamps = self.stamps, stamps
        yield
        self.stamps = outer

    def recall(self, *asked: object) -> tuple[str, Trial | None]:
        """The key for a trial, and the trial if the run has had it before it was resumed."""
        key = sha256(repr((self.experiment, self.testbed.device.name, asked)).encode()).hexdigest()[
            :16
        ]
        for trial in self._earlier:
            is_whole = all(reason.code != "interrupted" for reason in trial.reasons)
            if (trial.key, trial.repeat) == (key, self.repeat) and is_whole:
                self._earlier.remove(trial)
                return key, trial
        return key, None

    def conclude(
        self,
        title: str,
        rows: list[dict[str, Any]],
        *remarks: str,
        plot: object = None,
        source: Source | None = None,
    ) -> None:
        """Stores a table of what follows from the trials, for the terminal, JSON and the report.

        `plot` names the columns `x` and `y` of a figure, and those that tell its `series` apart.
        """
        summary = Summary(
            experiment=self.experiment,
            title=title,
            rows=rows,
            remarks=remarks,
            plot=plot,
            source=source or self.run.source,
        )
        self.run.add_summary(summary)

    def ports(self, path: str, size: int, control: RateControl = _SOFTWARE) -> list[PortInfo]:
        """Opens a path. Returns the sending port and the receiving one, which may be the same."""
        return self.bench.open(self.testbed.path(path), size, control, Stamps())

    def prepare(
        self, path_name: str, traffic: Traffic, control: RateControl = _SOFTWARE, gaps: bool = False
    ) -> tuple[SendPlan, Stamps]:
        """Settles how to send and how to stamp, and leaves the path open for that."""
        path, bench = self.testbed.path(path_name), self.bench
        if traffic.duration == float("inf"):
            raise InputError("A trial must end: give it a duration other than forever.")
        needs, streams = Needs.of(traffic), traffic.streams()
        if not all(stream.probe for stream in streams):
            raise InputError("Frames with no probe cannot be counted: give each flow its probe.")
        if not bench.is_open(path, traffic.size, control, needs):
            bench.open(path, traffic.size, control, Stamps(), needs)
        if needs.is_two_way and not (len(bench.ports) == 2 and bench.rig.has_one_engine):
            raise InputError("Both directions need two ports on one host: use another path.")
        first = SendPlan(
            traffic,
            bench.ports[0],
            self.thresholds,
            control,
            self.cpus or None,
            headers=path.headers,
            gateways=bench.find_gateways(streams),
            far=bench.ports[-1] if needs.is_two_way else None,
        )
        if path.card and not (first.is_simple and is_plain(streams[0])):
            raise InputError("A path to an OSNT card takes one flow of UDP over IPv4, of one size.")
        plan = replace(
            first,
            warm_up_s=min(_WARM_UP_S, (traffic.count or 1e18) / (first.rate_pps or 1)),
            fillers_vanish=lambda: bench.fillers_vanish(first),
        )
        if control.method == plan.method == "crc-gap" and not bench.fillers_vanish(plan):
            raise InputError(
                "Fillers reach the far end, or frames do not: check the path, choose another "
                "filler, or use software rate control."
            )
        if path.card:
            stamps = Stamps()
        elif gaps:
            stamps = Stamps.for_gaps(self.stamps, bench.ports[-1])
        else:
            stamps = bench.choose_stamps(path, plan, self.stamps)
        bench.open(path, traffic.size, control, stamps, needs)
        return plan, stamps

    def tester(self, rate_control: str) -> Tester:
        """As the ports are open now."""
        host, twins = self.run.info.host, self.testbed.twins
        tx, rx = self.bench.ports[0], self.bench.ports[-1]
        stamps = _stamps_of(self.bench.ports)
        uses_kernel = not tx.memory or not rx.memory

        def named(port: PortInfo, engine: Engine) -> str:
            where = f" on {engine.host.name}" if engine.host.has_own_files else ""
            return twins.get(port.name, port.name) + where

        return Tester(
            source=Source.least_real([self.testbed.source, tx.source, rx.source]),
            machine=f"{host.cpu}" + (f", Linux {host.kernel}" if uses_kernel else ""),
            sending_port=named(tx, self.bench.rig.sender),
            receiving_port=named(rx, self.bench.rig.receiver),
            drivers=f"{tx.driver} to {rx.driver}",
            link_speed=show_bps(tx.link_bps) if tx.link_bps else "unknown",
            stamps=stamps,
            rate_control=rate_control,
        )

    def measure(
        self,
        path: str,
        traffic: Traffic,
        *,
        control: RateControl = _SOFTWARE,
        needs_gaps: bool = False,
        counts_only: bool = False,
        by_flow: bool = False,
        attempts: int = 3,
        finish: Finish = lambda trial: None,
        **parameters: object,
    ) -> Trial:
        """Offers `traffic` to a path, and stores the trial with the given `parameters`.

        A device's latency is corrected if a calibration matches. `finish` may add results or
        reasons first. A trial that a stall has spoilt is stored too, and repeated. With
        `counts_only` there are no samples, and no warm-up. `by_flow` lists even a single flow.
        """
        wants_latency = not needs_gaps and not counts_only
        asked = traffic.model_dump(exclude={"seed"} - traffic.model_fields_set)
        thinning = 1
        for _ in range(attempts):
            plan, stamps = self.prepare(path, traffic, control, not wants_latency)
            plan = plan.sending(plan.traffic, probe_thinning=thinning) if thinning > 1 else plan
            plan = plan.sending(plan.traffic, warm_up_s=0) if counts_only else plan
            ports = [port.name for port in self.bench.ports]
            key, trial = self.recall(
                path, ports, asked, control, str(stamps), counts_only, parameters
            )
            if not trial:
                correct = partial(self._correction, path, plan) if wants_latency else _uncorrected
                offset, origin = correct(plan.mean_size)
                sampled = stamps if stamps.samples and wants_latency else None
                shape = traffic.model_dump(exclude={"seed", "rate", "duration", "count"})
                fields = parameters | {
                    "calibration": origin,
                    "key": key,
                    "labels": to_jsonable_python(parameters, fallback=str),
                    "traffic_key": sha256(repr(shape).encode()).hexdigest()[:16],
                }
                self.bench.await_passage(plan)
                trial, done = self._attempt(path, plan, sampled, fields, counts_only)
                assert done.receive
                if needs_gaps and (batched := judge.batched_stamps(done.receive)):
                    trial.reasons.append(batched)
                if wants_latency and done.receive.received:
                    self._judge_stamps(trial, plan, stamps, done)
                if by_flow or plan.back or len(plan.streams) > 1:
                    _add_flows(trial, plan, done, correct)
                self.store(trial, done, offset, finish)
            codes = {reason.code for reason in trial.reasons}
            thinning *= _THINNING if "probes" in codes else 1
            is_hopeless = any("ran out of time" in reason.problem for reason in trial.reasons)
            if not codes or codes - _WORTH_REPEATING or is_hopeless:
                break
        assert trial
        return trial

    def _judge_stamps(self, trial: Trial, plan: SendPlan, stamps: Stamps, done: Done) -> None:
        assert done.receive
        if not self.bench.rig.shares_clock:
            problem = "Departures and arrivals are stamped by two clocks, so there is no latency"
            remedy = "receive on the sending host, or give an OSNT card a tap before the device"
            trial.reasons.append(Reason(code="stamps", problem=problem, remedy=remedy))
        elif not self.testbed.path(trial.path).card:
            trial.reasons += judge.stamp_reasons(plan, stamps, done.receive)

    def _correction(self, path: str, plan: SendPlan, mean_size: float) -> Correction:
        if path == "loopback":
            return None, None
        size, cables = round(mean_size), self.testbed.path(path).cables
        calibration, origin = self.calibrations.find(self.tester(plan.method), size)
        if not calibration:
            return None, origin
        return calibration.correction(size, plan.rate_pps or 1e9, cables), origin

    def store(self, trial: Trial, done: Done, offset: Estimate | None, finish: Finish) -> None:
        if self.run.samples_file(trial.number).exists():
            add_statistics(self.run, trial, offset)
            add_flow_latencies(self.run, trial)
        finish(trial)
        self.run.add(trial)
        if done.interrupted:
            raise KeyboardInterrupt

    def _attempt(
        self,
        path: str,
        plan: SendPlan,
        sampled: Stamps | None,
        parameters: dict[str, object],
        counts_only: bool,
    ) -> tuple[Trial, Done]:
        number, traffic = self.run.begin_trial(), plan.traffic
        if "seed" not in traffic.model_fields_set:
            seed = Random(f"{self.run.info.seed} {number}").getrandbits(32)
            plan = plan.sending(traffic := traffic.model_copy(update={"seed": seed}))
        rate = show_pps(plan.rate_pps) if plan.rate_pps else "full rate"
        title = (
            f"{self.experiment}: {plan.pattern_names} at {rate}, {traffic.size} B, {plan.method}"
        )
        rig, folder = self.bench.rig, self.run.folder(number)
        observe = self.testbed.device.observe if path == "device" else dict[str, float]
        before = observe()
        firsts = [(file := self.run.samples_file(number)), *[back_file(file)] * bool(plan.back)]
        files = [
            [one, *(one.with_suffix(f".{n}.npy") for n in range(1, traffic.queues))]
            for one in firsts
        ]
        with (
            ExitStack() as stack,
            rig.sender.host.writing(folder / "stalls.csv") as log,
            rig.sender.host.writing(folder / "probes.csv") as outcomes,
        ):
            probes = sampled.job(plan.probe_spacing, outcomes) if sampled else None
            kept = [] if counts_only else [one for parts in files for one in parts]
            samples = [stack.enter_context(rig.receiver.host.writing(one)) for one in kept]
            job = self.bench.job(plan, probes, samples, log)
            write_json(folder / "setup.json", Setup(ports=self.bench.ports, job=job))
            done = rig.run(job, self.progress, title, plan.forecast)
            after = observe()
        for parts in files:
            join_samples(parts)
        if not rig.shares_clock and not counts_only:
            self.run.forget_departures(number)
        assert done.send and done.receive
        loaded_s = plan.warm_up_s + done.send.elapsed_ns / 1e9 or 1
        results = {
            "reasons": list(judge.sender_reasons(plan, done, done.counters[0])),
            "notes": list(judge.sender_notes(plan, done.send, done.counters[0])),
            "rate_control": plan.method,
            "rate_pps": plan.rate_pps,
            "has_known_gaps": plan.is_simple,
            "achieved_rate_pps": done.send.rate_pps,
            "late": done.send.pacing.late if done.send.pacing else 0,
            "stalls": done.send.stalls,
            "fillers": done.send.fillers,
            "pauses": done.counters[0].pauses_received,
            "observed": {name: (after[name] - before[name]) / loaded_s for name in after},
        }
        trial = self.new_trial(number, path, traffic, done, parameters | results)
        trial.pattern = plan.pattern_names
        if plan.back and (back := done.back).receive:
            reasons = [
                *judge.sender_reasons(plan.back, back, back.counters[0]),
                *judge.receiver_reasons(back.receive, back, back.counters[-1]),
                *[_NO_PACKETS] * (not back.receive.received),
            ]
            for reason in (one for one in reasons if one.code not in ("clock", "interrupted")):
                problem = f"On the way back: {reason.problem}"
                trial.reasons.append(reason.model_copy(update={"problem": problem}))
        if sampled and (probed := done.receive.probes):
            trial.probes = Probes(
                outcomes=probed.outcomes,
                difference=sampled.difference(min(one.sizes.smallest for one in plan.streams)),
            )
            clocks = [np.reshape(one.readings, (-1, 3)) for one in probed.clocks]
            add_probes(self.run, trial, clocks)
        return trial, done

    def new_trial(
        self, number: int, path: str, traffic: Traffic, done: Done, fields: dict[str, object]
    ) -> Trial:
        """Adds to `fields` all that the receiver knows."""
        ports, received = self.bench.ports, done.receive
        assert received
        sent = done.send.sent if done.send else received.received
        common = {
            "number": number,
            "experiment": self.experiment,
            "source": Source.least_real([self.testbed.source, *(port.source for port in ports)]),
            "path": path,
            "repeat": self.repeat,
            "bad_frames": done.counters[-1].crc_errors,
            "stamps": _stamps_of(ports),
            "pattern": str(traffic.pattern),
            "size": traffic.size,
            "seed": traffic.seed,
            "link_bps": ports[0].link_bps,
            "packets": judge.account(sent, received, done.counters[-1]),
            "epoch_ns": received.epoch_ns,
        }
        trial = Trial.model_validate(fields | common)
        trial.reasons += judge.receiver_reasons(received, done, done.counters[-1])
        if not received.received:
            trial.reasons.append(_NO_PACKETS)
        return trial


def _uncorrected(mean_size: float) -> Correction:
    return None, None


def _add_flows(
    trial: Trial, plan: SendPlan, done: Done, correct: Callable[[float], Correction]
) -> None:
    """A calibration is for one direction, so the way back stays as it was measured."""
    correct = cache(correct)
    for way, ended in [(plan, done), (plan.back, done.back)]:
        if not (way and ended.send and ended.receive):
            continue
        parts = zip(way.streams, way.rates_pps, ended.send.flows, ended.receive.flows, strict=True)
        trial.flows += [
            FlowResult(
                name=stream.name,
                reverse=stream.reverse,
                rate_pps=way.rate_pps and pps,
                sent_bytes=sent.bytes,
                packets=judge.account(sent.sent, arrivals, ended.counters[-1]),
                offset_ns=None if way.reverse else correct(stream.sizes.mean)[0],
            )
            for stream, pps, sent, arrivals in parts
        ]


def _stamps_of(ports: list[PortInfo]) -> str:
    return f"{ports[0].tx_stamps} out, {ports[-1].rx_stamps} in".replace("latch", "hardware")
