"""What an experiment works with: a testbed, an engine on it, and the run that stores its trials."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from random import Random

from ..analysis.intervals import mean_of
from ..analysis.runs import Run, Setup, write_json
from ..generators import judge
from ..generators.events import Done
from ..generators.plan import Cpus, SendPlan, limit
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
_ATTEMPTS = 3
_WORTH_REPEATING = {"rate", "late"}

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
        self.testbed, self.run = testbed, run
        self._experiment = ""
        self._engine, self._progress = engine, progress
        self._thresholds, self._cpu = thresholds, cpu
        self._open_requests: object = None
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

    def measure(
        self,
        path: str,
        traffic: Traffic,
        *,
        offset: Estimate | None = None,
        needs_gaps: bool = False,
        finish: Finish = lambda trial: None,
        **parameters: object,
    ) -> Trial:
        """Offers `traffic` to a path, and stores the trial with the given `parameters`.

        `finish` may add results or reasons first. A trial that a stall has spoilt is stored too,
        and repeated.
        """
        if traffic.duration == float("inf"):
            raise InputError("A trial must end: give it a duration other than forever.")
        for _ in range(_ATTEMPTS):
            trial, done = self._attempt(path, traffic, needs_gaps, parameters)
            self._add_statistics(trial, offset)
            finish(trial)
            self.run.add(trial)
            if done.interrupted:
                raise KeyboardInterrupt
            codes = {reason.code for reason in trial.reasons}
            hopeless = done.send and done.send.ending == "overrun"
            if not codes or codes - _WORTH_REPEATING or hopeless:
                break
        return trial

    def _ports(self, name: str, size: int) -> list[PortInfo]:
        """The sending port and the receiving one, which may be the same."""
        path, room = self.testbed.path(name), {"max_size": max(size, 1518)}
        requests: list[dict[str, object]] = [
            {"name": path.tx, "options": room | {"rx_queues": 0}},
            {"name": path.rx, "options": room | {"tx_queues": 0}},
        ]
        if path.tx == path.rx and not path.simulation:
            requests = [{"name": path.tx, "options": room}]
        if (name, requests) != self._open_requests:
            simulation = path.simulation and {**path.simulation, "seed": self.run.info.seed}
            self._open_ports = self._engine.open(requests, simulation)
            self._open_requests = (name, requests)
        return self._open_ports

    def _attempt(
        self, path: str, traffic: Traffic, needs_gaps: bool, parameters: dict[str, object]
    ) -> tuple[Trial, Done]:
        ports = self._ports(path, traffic.size)
        headers = {**self.testbed.path(path).headers, **traffic.vary}
        number = self.run.begin_trial()
        own_seed = traffic.seed if "seed" in traffic.model_fields_set else None
        seed = (
            Random(f"{self.run.info.seed} {number}").getrandbits(32)
            if own_seed is None
            else own_seed
        )
        traffic = traffic.model_copy(update={"vary": headers, "seed": seed})
        plan = SendPlan(traffic, ports[0], self._thresholds, cpu=self._cpu, warm_up_s=_WARM_UP_S)
        rate = show_pps(plan.rate_pps) if plan.rate_pps else "full rate"
        with self.testbed.host.writing(self.run.samples_file(number)) as samples:
            receive = {
                "port": len(ports) - 1,
                "keep": {"what": "trial", "tag": plan.tag, "samples": samples},
                "limit": limit(None, None),
                "quiet_ns": _DRAIN_S * 1e9,
            }
            job = {"send": plan.job(), "receive": receive}
            write_json(self.run.folder(number) / "setup.json", Setup(ports=ports, job=job))
            title = f"{self._experiment}: {traffic.pattern} at {rate}, {traffic.size} B"
            done = self._engine.run(job, self._progress, title)
        assert done.send and done.receive
        reasons = [
            *judge.sender_reasons(plan, done, done.counters[0]),
            *judge.receiver_reasons(done.receive, done, done.counters[-1]),
        ]
        if needs_gaps and (batched := judge.batched_stamps(done.receive)):
            reasons.append(batched)
        if not done.receive.received:
            remedy = "check the cables, and that the device forwards these addresses"
            reasons.append(Reason(code="no-packets", problem="No packet came back", remedy=remedy))
        trial = {
            "reasons": reasons,
            "number": number,
            "experiment": self._experiment,
            "source": Source.least_real([self.testbed.source, *(port.source for port in ports)]),
            "path": path,
            "rate_control": plan.method,
            "stamps": f"software out, {ports[-1].rx_stamps} in",
            "pattern": str(traffic.pattern),
            "size": traffic.size,
            "seed": traffic.seed,
            "link_bps": ports[0].link_bps,
            "rate_pps": plan.rate_pps,
            "achieved_rate_pps": done.send.rate_pps,
            "late": done.send.pacing.late if done.send.pacing else 0,
            "packets": judge.account(done.send, done.receive, done.counters[-1]),
            "epoch_ns": done.receive.epoch_ns,
        }
        return Trial.model_validate(parameters | trial), done

    def _add_statistics(self, trial: Trial, offset: Estimate | None) -> None:
        if not (series := self.run.survey(trial).series):
            return
        trial.rate_error, trial.gaps_ns = series.rate_error, series.gaps_ns
        if series.fit:
            trial.mse_ns2, trial.micro_bursts = series.fit.mse_ns2, series.fit.micro_bursts
            trial.gap_error_ns = series.fit.gap_error_ns
        trial.raw_latency_ns, trial.offset_ns = series.latency_ns, offset
        mean = mean_of(self.run.raw_latencies_ns(trial))
        if offset:
            series = self.run.survey(trial, offset.value).series or series
            mean = mean and mean.less(offset)
        trial.latency_ns, trial.mean_latency_ns = series.latency_ns, mean
        trial.negative_latencies = series.negative_latencies
        if series.negative_latencies:
            trial.notes.append(f"{series.negative_latencies:,} latencies are negative, and kept.")
