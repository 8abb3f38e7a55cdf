"""What an experiment works with: a testbed, an engine on it, and the run that stores its trials."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from random import Random
from typing import Any

from pydantic_core import to_jsonable_python

from ..analysis.store.runs import Run, Setup, write_json
from ..analysis.store.summaries import Summary
from ..calibration.choice import Calibrations
from ..calibration.record import Tester
from ..generators import judge
from ..generators.events import Done, Received
from ..generators.frame import is_plain
from ..generators.methods import RateControl
from ..generators.plan import Cpus, SendPlan, parse_cpus
from ..generators.process import Engine
from ..generators.stamps import Stamps
from ..schema.enums import ReasonCode
from ..schema.errors import InputError
from ..schema.host import PortInfo
from ..schema.progress import Progress
from ..schema.quantities import show_bps, show_pps
from ..schema.source import Source
from ..schema.statistics import Estimate
from ..schema.traffic import Traffic
from ..schema.trial import FlowResult, Probes, RawTrial, Trial
from ..schema.verdict import Reason, Thresholds
from .testbeds.testbed import Testbed
from .trials.analyse import Finish, analyse
from .trials.bench import Bench, Needs
from .trials.labels import checked_labels
from .trials.space import needs_all_samples, require_room

_WARM_UP_S = 0.1
# A stall of the machine can cause each of these through no fault of the set-up.
_WORTH_REPEATING = {"rate", "late", "dry", "probes", "stall", "receiver-dropped", "interrupted"}
# A stall can cause these too, but alone they mean that the port is too slow for the pattern.
_WRONG_SHAPE = {"pattern", "burst"}
# A sender that falls short by so many times its longest stall is too slow, and was not held up.
_HOPELESS_STALLS = 20
# Probes that get in each other's way are tried again so much further apart.
_THINNING = 8
# With any other method, only a NIC knows when a frame left.
_SOFTWARE = RateControl(method="software")
_NO_PACKETS = Reason(
    code=ReasonCode.NO_PACKETS,
    problem="No packet came back",
    remedy="check the cables, and that the device forwards these addresses",
)
_MEASURE_KEYWORDS = [
    *("control", "rate_control", "stamps", "seed", "needs_gaps", "counts_only", "by_flow"),
    *("attempts", "finish", "labels"),
]

Correction = tuple[Estimate | None, str | None]
"""An offset, and where it is from or why there is none."""


def _is_worth_repeating(trial: Trial) -> bool:
    codes = {reason.code for reason in trial.reasons}
    behind_ns, stall_ns = trial.max_lateness_ns, trial.longest_stall_ns
    if "rate" in codes and behind_ns > _HOPELESS_STALLS * stall_ns > 0:
        return False
    return bool(codes & _WORTH_REPEATING) and codes <= _WORTH_REPEATING | _WRONG_SHAPE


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
        self.keeps_samples = False
        """Also those that no result needs."""

    @contextmanager
    def named(self, experiment: str) -> Iterator[None]:
        """Stores the trials of this block as that experiment's."""
        outer, self.experiment = self.experiment, experiment
        try:
            yield
        finally:
            self.experiment = outer

    @contextmanager
    def stamping(self, stamps: Stamps | None) -> Iterator[None]:
        outer, self.stamps = self.stamps, stamps
        try:
            yield
        finally:
            self.stamps = outer

    def recall(self, finish: Finish, *asked: object) -> tuple[str, Trial | None]:
        """The key for a trial, and the trial if the run has had it before it was resumed."""
        key = sha256(repr((self.experiment, self.testbed.device.name, asked)).encode()).hexdigest()[
            :16
        ]
        for trial in self._earlier:
            is_whole = all(reason.code != "interrupted" for reason in trial.reasons)
            if (trial.key, trial.repeat) == (key, self.repeat) and is_whole:
                self._earlier.remove(trial)
                if not trial.is_concluded:
                    trial = analyse(self.run, self.run.raw(trial.number), finish)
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
            in_trial=True,
            through_device=path_name == "device",
        )
        if first.through_device:
            first = replace(first, capacity_pps=self.testbed.device.capacity_for(first.mean_size))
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
            tx_stamps=tx.tx_stamps.replace("latch", "hardware"),
            rx_stamps=rx.rx_stamps.replace("latch", "hardware"),
            rate_control=rate_control,
        )

    def measure(
        self,
        path: str,
        traffic: Traffic,
        *,
        control: RateControl | None = None,
        rate_control: str | None = None,
        stamps: str | None = None,
        seed: int | None = None,
        needs_gaps: bool = False,
        counts_only: bool = False,
        by_flow: bool = False,
        attempts: int = 3,
        finish: Finish = lambda trial: None,
        labels: Mapping[str, object] | None = None,
        **more_labels: object,
    ) -> Trial:
        """Offers `traffic` to a path, and stores the trial with its labels.

        `rate_control`, `stamps` and `seed` are as for the commands. A device's latency is corrected
        if a calibration matches. `finish` may add results or reasons first. A trial that a stall
        has spoilt is stored too, and repeated. With `counts_only` there are no samples, and no
        warm-up. `by_flow` lists even a single flow.
        """
        labels = checked_labels(labels or {}, more_labels, _MEASURE_KEYWORDS)
        if control and rate_control:
            raise InputError("measure() got both control and rate_control: give one of them.")
        if attempts < 1:
            raise InputError(f"A trial cannot have {attempts} attempts: give 1 or more.")
        control = control or RateControl(method=rate_control or "software")
        traffic = traffic if seed is None else Traffic.of(traffic, seed=seed)
        asked = traffic.model_dump(exclude={"seed"} - traffic.model_fields_set)
        shape = traffic.model_dump(exclude={"seed", "rate", "duration", "count"})
        wants_latency, thinning = not needs_gaps and not counts_only, 1
        for _ in range(attempts):
            with self.stamping(self.stamps if stamps is None else Stamps.parse(stamps)):
                plan, chosen = self.prepare(path, traffic, control, not wants_latency)
            plan = plan.sending(plan.traffic, probe_thinning=thinning) if thinning > 1 else plan
            plan = plan.sending(plan.traffic, warm_up_s=0) if counts_only else plan
            ports = [port.name for port in self.bench.ports]
            key, trial = self.recall(
                finish, path, ports, asked, control, str(chosen), counts_only, labels
            )
            if not trial:
                correct = partial(self._correction, path, plan) if wants_latency else _uncorrected
                offset, origin = correct(plan.mean_size)
                sampled = chosen if chosen.samples and wants_latency else None
                fields = dict(labels) | {
                    "calibration": origin,
                    "key": key,
                    "labels": to_jsonable_python(labels, fallback=str, inf_nan_mode="strings"),
                    "traffic_key": sha256(repr(shape).encode()).hexdigest()[:16],
                }
                raw, done = self._attempt(path, plan, sampled, fields, counts_only)
                raw.offset_ns, raw.judges_latency = offset, wants_latency
                assert done.receive
                if needs_gaps and (batched := judge.batched_stamps(done.receive)):
                    raw.trial.reasons.append(batched)
                if wants_latency and done.receive.received:
                    self._judge_stamps(raw.trial, plan, chosen, done)
                if by_flow or plan.back or len(plan.streams) > 1:
                    _add_flows(raw.trial, plan, done, correct)
                trial = self.store(raw, done, finish)
            thinning *= _THINNING if any(why.code == "probes" for why in trial.reasons) else 1
            if not _is_worth_repeating(trial):
                break
        assert trial
        return trial

    def _judge_stamps(self, trial: Trial, plan: SendPlan, stamps: Stamps, done: Done) -> None:
        assert done.receive
        if not self.bench.rig.shares_clock:
            problem = "Departures and arrivals are stamped by two clocks, so there is no latency"
            remedy = "receive on the sending host, or give an OSNT card a tap before the device"
            trial.reasons.append(Reason(code=ReasonCode.STAMPS, problem=problem, remedy=remedy))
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

    def store(self, raw: RawTrial, done: Done, finish: Finish) -> Trial:
        """The raw data first, so that it survives a failed analysis."""
        self.run.add_raw(raw)
        trial = analyse(self.run, raw, finish)
        if done.interrupted:
            raise KeyboardInterrupt
        return trial

    def _execute(self, number: int, plan: SendPlan, sampled: Stamps | None, keeps: bool) -> Done:
        """Runs the job, and fetches its files. It `keeps` the samples, or only counts."""
        rate = show_pps(plan.rate_pps) if plan.rate_pps else "full rate"
        what = f"{plan.pattern_names} at {rate}, {plan.traffic.size} B, {plan.method}"
        rig, folder = self.bench.rig, self.run.folder(number)
        directions = 2 if plan.back else 1
        parts = self.run.sample_parts(number, plan.traffic.queues)[:directions] if keeps else []
        far_log = folder / "stalls-receiver.csv"
        with ExitStack() as stack:

            def at_sender(name: str) -> str:
                return stack.enter_context(rig.sender.host.writing(folder / name))

            def at_receiver(file: Path) -> str:
                return stack.enter_context(rig.receiver.host.writing(file))

            job = self.bench.job(
                plan,
                sampled.job(plan.probe_spacing, at_sender("probes.csv")) if sampled else None,
                [at_receiver(file) for files in parts for file in files],
                [at_sender(name) for name in ["stalls.csv", "stalls-back.csv"][:directions]],
                at_receiver(far_log) if rig.receiver is not rig.sender else None,
            )
            write_json(folder / "setup.json", Setup(ports=self.bench.ports, job=job))
            done = rig.run(job, self.progress, f"{self.experiment}: {what}", plan.forecast)
        if far_log.exists():
            with (folder / "stalls.csv").open("ab") as log:
                log.write(far_log.read_bytes().partition(b"\n")[2])
            far_log.unlink()
        return done

    def _attempt(
        self,
        path: str,
        plan: SendPlan,
        sampled: Stamps | None,
        fields: dict[str, object],
        counts_only: bool,
    ) -> tuple[RawTrial, Done]:
        keeps = not counts_only and (self.keeps_samples or needs_all_samples(plan, bool(sampled)))
        if keeps:
            require_room(plan, self.run.path, self.bench.rig.receiver.host)
        self.bench.await_passage(plan)
        number, traffic, device = self.run.begin_trial(), plan.traffic, self.testbed.device
        if "seed" not in traffic.model_fields_set:
            seed = Random(f"{self.run.info.seed} {number}").getrandbits(32)
            plan = plan.sending(traffic := traffic.model_copy(update={"seed": seed}))
        observe = device.observe if plan.through_device else dict[str, float]
        before = observe()
        done = self._execute(number, plan, sampled, keeps)
        after = observe()
        sent, received = done.send, done.receive
        assert sent and received
        loaded_s = plan.warm_up_s + sent.span_ns / 1e9 or 1
        senders = [part for part in (sent, done.send_back) if part]
        results = {
            "reasons": list(judge.sender_reasons(plan, done, done.counters[0])),
            "notes": list(judge.sender_notes(plan, sent, done.counters[0])),
            "rate_control": plan.method,
            "rate_pps": plan.rate_pps,
            "has_known_gaps": plan.is_simple,
            "achieved_rate_pps": sent.rate_pps,
            "offered_distance": sent.distance,
            "burst_rate_pps": judge.burst_rate_pps(plan, sent),
            "queues": traffic.queues,
            "device_cpu": device.cpu if plan.through_device else None,
            "late": sent.pacing.late if sent.pacing else 0,
            "max_lateness_ns": sent.pacing.max_lateness_ns if sent.pacing else 0,
            "stalls": sent.stalls,
            "longest_stall_ns": max(part.longest_stall_ns for part in senders),
            "fillers": sent.fillers,
            "pauses": done.counters[0].pauses_received,
            "observed": {name: (after[name] - before[name]) / loaded_s for name in after},
        }
        trial = self.new_trial(number, path, traffic, done, fields | results)
        trial.pattern = plan.pattern_names
        raw = RawTrial(
            trial=trial, shares_clock=self.bench.rig.shares_clock, missing=received.missing
        )
        if plan.back and (back := done.back).receive:
            raw.missing_back = back.receive.missing
            reasons = [
                *judge.sender_reasons(plan.back, back, back.counters[0]),
                *judge.receiver_reasons(back.receive, back, back.counters[-1]),
                *_no_packets(back.receive),
            ]
            for reason in (one for one in reasons if one.code not in ("clock", "interrupted")):
                problem = f"On the way back: {reason.problem}"
                trial.reasons.append(reason.model_copy(update={"problem": problem}))
        if sampled and (probed := received.probes):
            trial.probes = Probes(
                outcomes=probed.outcomes,
                difference=sampled.difference(min(one.sizes.smallest for one in plan.streams)),
            )
            raw.clocks = [clock.readings for clock in probed.clocks]
        is_apart = device.is_program or (device.cpu is not None and device.cpu != done.cpus[0])
        if plan.through_device and plan.port.driver == "veth" and not is_apart and sent.sent:
            raw.send_call_ns = sent.in_send_calls_ns / sent.sent
            raw.frames_ahead = _frames_ahead(plan, raw.send_call_ns)
        return raw, done

    def new_trial(
        self, number: int, path: str, traffic: Traffic, done: Done, fields: dict[str, object]
    ) -> Trial:
        """Adds to `fields` all that the receiver knows."""
        ports, received = self.bench.ports, done.receive
        assert received
        sent = done.send.sent if done.send else received.received
        has_one_receiver = traffic.queues == 1 and received.received > 1
        common = {
            "number": number,
            "experiment": self.experiment,
            "source": Source.least_real([self.testbed.source, *(port.source for port in ports)]),
            "path": path,
            "repeat": self.repeat,
            "bad_frames": done.counters[-1].crc_errors,
            "tx_stamps": ports[0].tx_stamps.replace("latch", "hardware"),
            "rx_stamps": ports[-1].rx_stamps.replace("latch", "hardware"),
            "pattern": str(traffic.pattern),
            "size": traffic.size,
            "seed": traffic.seed,
            "link_bps": ports[0].link_bps,
            "packets": judge.account(sent, received, done.counters[-1].missed),
            "arrival_rate_pps": received.pace.rate_pps() if has_one_receiver else None,
            "steady_arrival_rate_pps": received.pace.rate_pps(0.1) if has_one_receiver else None,
            "longest_silence_ns": received.pace.longest_silence_ns if has_one_receiver else None,
            "epoch_ns": received.epoch_ns,
        }
        trial = Trial.model_validate(fields | common)
        trial.reasons += judge.receiver_reasons(received, done, done.counters[-1])
        trial.reasons += _no_packets(received)
        return trial


def _no_packets(received: Received) -> list[Reason]:
    return [] if received.received or received.corrupt else [_NO_PACKETS]


def _frames_ahead(plan: SendPlan, send_call_ns: float) -> int:
    """How many frames one in a hundred finds in a device that takes as long as the send call."""
    is_often_busy = send_call_ns / 1e9 * (plan.rate_pps or 0) > 0.01
    longest_burst = max(stream.pattern.burst_frames for stream in plan.streams)
    return max(longest_burst - 1, int(plan.is_random and is_often_busy))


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
        accounts = judge.account_flows(ended.send, ended.receive, ended.counters[-1].missed)
        parts = zip(way.streams, way.rates_pps, ended.send.flows, accounts, strict=True)
        trial.flows += [
            FlowResult(
                name=stream.name,
                reverse=stream.reverse,
                rate_pps=way.rate_pps and pps,
                sent_bytes=sent.bytes,
                packets=packets,
                offset_ns=None if way.reverse else correct(stream.sizes.mean)[0],
            )
            for stream, pps, sent, packets in parts
        ]
