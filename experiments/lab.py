"""What an experiment works with: a testbed, an engine on it, and the run that stores its trials."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from random import Random

from ..analysis.runs import Run, Setup, write_json
from ..analysis.trials import add_statistics
from ..generators import judge
from ..generators.events import Done
from ..generators.methods import RateControl
from ..generators.plan import Cpus, SendPlan, limit, parse_cpus
from ..generators.process import Engine
from ..schema.errors import InputError
from ..schema.host import PortInfo
from ..schema.progress import Progress
from ..schema.quantities import show_pps
from ..schema.source import Source
from ..schema.traffic import Traffic
from ..schema.trial import Estimate, Trial
from ..schema.verdict import Reason, Thresholds
from .testbeds.testbed import Testbed

_WARM_UP_S = 0.1
_DRAIN_S = 0.5
# A stall of the machine can spoil a trial through no fault of the set-up.
_WORTH_REPEATING = {"rate", "late", "dry"}
# Only a software pacer knows when each frame left.
_SOFTWARE = RateControl(method="software")

Finish = Callable[[Trial], None]


class Lab:
    def __init__(
        self,
        testbed: Testbed,
        engine: Engine,
        run: Run,
        progress: Progress,
        thresholds: Thresholds,
        cpu: Cpus,
    ) -> None:
        self.testbed, self.run, self.engine, self.progress = testbed, run, engine, progress
        self.thresholds, self.cpus = thresholds, parse_cpus(cpu)
        self._experiment = ""
        self._opened: object = None
        self._open_ports: list[PortInfo] = []

    @contextmanager
    def named(self, experiment: str) -> Iterator[None]:
        """Stores the trials of this block as that experiment's."""
        outer, self._experiment = self._experiment, experiment
        yield
        self._experiment = outer

    def offset_for(self, size: int) -> Estimate | None:
        """What this run's loopback calibration found for frames of `size`."""
        fitting = (t for t in reversed(self.run.trials) if t.experiment == "loopback" and t.valid)
        return next((trial.offset_ns for trial in fitting if trial.size == size), None)

    def ports(self, path_name: str, size: int, control: RateControl = _SOFTWARE) -> list[PortInfo]:
        """Opens a path. Returns the sending port and the receiving one, which may be the same."""
        path = self.testbed.path(path_name)
        room = {"max_size": max(size, 1518)}
        requests: list[dict[str, object]] = [{"name": path.rx, "options": room | {"tx_queues": 0}}]
        if path.tx:
            sending = room | control.port_options() | {"tx_queues": max(1, len(self.cpus))}
            requests.insert(0, {"name": path.tx, "options": sending | {"rx_queues": 0}})
            if path.tx == path.rx and not path.simulation:
                requests = [{"name": path.tx, "options": sending}]
        if (path_name, requests) != self._opened:
            simulation = path.simulation and {**path.simulation, "seed": self.run.info.seed}
            self._open_ports = self.engine.open(requests, simulation)
            self._opened = (path_name, requests)
        return self._open_ports

    def measure(
        self,
        path: str,
        traffic: Traffic,
        *,
        control: RateControl = _SOFTWARE,
        offset: Estimate | None = None,
        needs_gaps: bool = False,
        attempts: int = 3,
        finish: Finish = lambda trial: None,
        **parameters: object,
    ) -> Trial:
        """Offers `traffic` to a path, and stores the trial with the given `parameters`.

        `finish` may add results or reasons first. A trial that a stall has spoilt is stored too,
        and repeated.
        """
        if traffic.duration == float("inf"):
            raise InputError("A trial must end: give it a duration other than forever.")
        for _ in range(attempts):
            trial, done = self._attempt(path, traffic, control, parameters)
            assert done.send and done.receive
            if needs_gaps and (batched := judge.batched_stamps(done.receive)):
                trial.reasons.append(batched)
            self.store(trial, done, offset, finish)
            codes = {reason.code for reason in trial.reasons}
            if not codes or codes - _WORTH_REPEATING or done.send.ending == "overrun":
                break
        return trial

    def store(self, trial: Trial, done: Done, offset: Estimate | None, finish: Finish) -> None:
        add_statistics(self.run, trial, offset)
        finish(trial)
        self.run.add(trial)
        if done.interrupted:
            raise KeyboardInterrupt

    def _receive(self, keep: dict[str, object]) -> dict[str, object]:
        port = len(self._open_ports) - 1
        return {"port": port, "keep": keep, "limit": limit(None, None), "quiet_ns": _DRAIN_S * 1e9}

    def _fillers_vanish(self, plan: SendPlan) -> bool:
        """Sends a few frames with fillers between them, and sees that only the frames arrive."""
        few = Traffic(rate="5%", count=8, size=plan.traffic.size, seed=0, vary=plan.traffic.vary)
        control = plan.control.model_copy(update={"method": "crc-gap"})
        trial = SendPlan(few, plan.port, self.thresholds, control, cpu=self.cpus[:1] or None)
        job = {"send": trial.job(), "receive": self._receive({"what": "trial", "tag": trial.tag})}
        done = self.engine.run(job, self.progress, "Checking that fillers are dropped")
        if done.interrupted:
            raise KeyboardInterrupt
        return bool(done.receive and done.receive.received == 8 and not done.receive.fillers)

    def _attempt(
        self, path: str, traffic: Traffic, control: RateControl, parameters: dict[str, object]
    ) -> tuple[Trial, Done]:
        ports, number = self.ports(path, traffic.size, control), self.run.begin_trial()
        changes: dict[str, object] = {"vary": {**self.testbed.path(path).headers, **traffic.vary}}
        if "seed" not in traffic.model_fields_set:
            changes["seed"] = Random(f"{self.run.info.seed} {number}").getrandbits(32)
        traffic, cpus = traffic.model_copy(update=changes), self.cpus or None
        plan = SendPlan(traffic, ports[0], self.thresholds, control, cpus)
        warm_up_s = min(_WARM_UP_S, (traffic.count or 1e18) / (plan.rate_pps or 1))
        checked = replace(
            plan, warm_up_s=warm_up_s, fillers_vanish=lambda: self._fillers_vanish(plan)
        )
        if control.method == checked.method == "crc-gap" and not self._fillers_vanish(plan):
            raise InputError(
                "Fillers reach the far end, or frames do not: check the path, choose another "
                "filler, or use software rate control."
            )
        plan, rate = checked, show_pps(plan.rate_pps) if plan.rate_pps else "full rate"
        title = f"{self._experiment}: {traffic.pattern} at {rate}, {traffic.size} B, {plan.method}"
        host = self.testbed.host
        with (
            host.writing(self.run.samples_file(number)) as samples,
            host.writing(self.run.folder(number) / "stalls.csv") as log,
        ):
            keep = {"what": "trial", "tag": plan.tag, "samples": samples}
            job = {"send": plan.job(log), "receive": self._receive(keep)}
            write_json(self.run.folder(number) / "setup.json", Setup(ports=ports, job=job))
            done = self.engine.run(job, self.progress, title, plan.forecast)
        assert done.send and done.receive
        results = {
            "reasons": list(judge.sender_reasons(plan, done, done.counters[0])),
            "notes": list(judge.sender_notes(plan, done.send)),
            "rate_control": plan.method,
            "rate_pps": plan.rate_pps,
            "achieved_rate_pps": done.send.rate_pps,
            "late": done.send.pacing.late if done.send.pacing else 0,
            "stalls": done.send.stalls,
        }
        return self.new_trial(number, path, traffic, done, parameters | results), done

    def new_trial(
        self, number: int, path: str, traffic: Traffic, done: Done, fields: dict[str, object]
    ) -> Trial:
        """Adds to `fields` all that the receiver knows."""
        ports, received = self._open_ports, done.receive
        assert received
        sent = done.send.sent if done.send else received.received
        common = {
            "number": number,
            "experiment": self._experiment,
            "source": Source.least_real([self.testbed.source, *(port.source for port in ports)]),
            "path": path,
            "stamps": f"software out, {ports[-1].rx_stamps} in",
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
            remedy = "check the cables, and that the device forwards these addresses"
            trial.reasons.append(
                Reason(code="no-packets", problem="No packet came back", remedy=remedy)
            )
        return trial
