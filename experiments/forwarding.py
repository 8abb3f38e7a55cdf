"""Measures `gaplab forward` itself: the trial of the experiments on its driver and its memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from ..analysis.store.runs import Setup
from ..generators import judge
from ..generators.hosts import Host
from ..generators.plan import check_batch, limit
from ..generators.process import Engine, JobResult
from ..generators.protocol import ForwardJob, ForwardReport, PortInfo, PortOptions, PortRequest
from ..schema.enums import Method, PathRole, Purpose, ReasonCode, TimestampSource
from ..schema.errors import InputError
from ..schema.quantities import parse_duration, show_bytes
from ..schema.rate_control import RateControl
from ..schema.source import Source
from ..schema.spec import TrialSpec
from ..schema.traffic import Traffic
from ..schema.trial import Accounting, Conclusion, RawTrial, Trial
from ..schema.verdict import Reason
from .lab import Lab
from .sweeps import across
from .testbeds.testbed import Forwarder, Path
from .trials.analyse import add_nothing
from .trials.record import identity

# Our own forwarder holds no frame for long, and each flood overruns it.
_DRAIN_S = 0.5
_FLOOD = RateControl(method=Method.SOFTWARE)
_TIMED_RESULTS = ["offered_pps", "forwarded_pps", "interrupts_per_s"]
_SHOWN_RESULTS = ["confirmed", *_TIMED_RESULTS, "iotlb_misses_per_packet"]


@dataclass(frozen=True)
class Setting:
    ports: Sequence[str]
    """In and out, or one that reflects."""
    arguments: Sequence[str] = ()
    size: int = 64
    batch: int = 32
    cpu: int | None = None
    labels: Mapping[str, object] = field(default_factory=dict)
    """What this setting is to its experiment."""


def disjoint_ports(forwarder: Forwarder) -> list[str]:
    """The first two of its ports that are on different cables, or else one."""
    first, *rest = forwarder.feeds
    return [first, *[port for port in rest if port != forwarder.feeds[first]][:1]]


class Forwarding:
    """Gathers the rows of a summary. A setting that the host refuses gets a row with the reason."""

    def __init__(self, lab: Lab, duration: str, counts_misses: bool = False) -> None:
        self._counts_misses = counts_misses
        self._lab, self._duration, self._stack = lab, duration, ExitStack()
        self._engines: dict[Host, Engine] = {}
        self._opened: dict[Host, tuple[list[PortRequest], list[PortInfo]]] = {}
        self._results: dict[str, tuple[Setting, list[Trial] | str]] = {}

    def __enter__(self) -> "Forwarding":
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def impossible(self, setting: Setting, reason: str) -> None:
        self._results[repr(setting)] = (setting, reason)

    def measure(self, forwarder: Forwarder | None, setting: Setting) -> None:
        """With no `forwarder`, the ports are plain memory on the testbed's host."""
        try:
            trial = self._fed(forwarder, setting) if forwarder else self._unfed(setting)
        except InputError as refusal:
            return self.impossible(setting, str(refusal))
        _, trials = self._results.setdefault(repr(setting), (setting, []))
        if isinstance(trials, list):
            trials.append(trial)

    def _open(self, forwarder: Forwarder | None, setting: Setting) -> tuple[Engine, list[PortInfo]]:
        host = forwarder.host if forwarder else self._lab.testbed.host
        if host not in self._engines:
            self._engines[host] = self._stack.enter_context(Engine(host))
        engine, options = self._engines[host], PortOptions(max_size=max(setting.size, 1518))
        names = [",".join([port, *setting.arguments]) for port in setting.ports]
        requests = [PortRequest(name=name, options=options) for name in names]
        earlier_requests, ports = self._opened.pop(host, ([], []))
        if earlier_requests != requests:
            # One of these NICs may have been feeding, or the next feeder may be among the last.
            if earlier_requests and forwarder:
                engine.open([])
            feeding = self._lab.opener.current
            if forwarder and feeding and {port.name for port in feeding.ports} & set(setting.ports):
                self._lab.opener.close_ports()
            ports = engine.open(requests)
        self._opened[host] = (requests, ports)
        return engine, ports

    def _spec(self, path: PathRole, setting: Setting, **labels: object) -> TrialSpec:
        traffic = Traffic(rate="max", size=setting.size, duration=self._duration)
        return replace(
            self._lab.spec(path, traffic, _FLOOD),
            purpose=Purpose.COUNTS,
            labels={**setting.labels, **labels},
            may_overrun_receiver=True,
        )

    def _unfed(self, setting: Setting) -> Trial:
        lab, spec = self._lab, self._spec(PathRole.MEMORY, setting)
        key = spec.key(setting)
        if earlier := lab.recall(key, add_nothing):
            return earlier
        engine, ports = self._open(None, setting)
        job = _job(setting, parse_duration(self._duration))
        result = engine.run(
            job, lab.progress, f"Forwarding in memory, {' '.join(setting.arguments)}"
        )
        report, number = result.outcome_as(ForwardReport), lab.run.next_number()
        asked = {"batch": setting.batch, "cpu": setting.cpu, "duration": self._duration}
        lab.run.begin_trial(number, Setup(ports=[port.to_dict() for port in ports], asked=asked))
        conclusion = _conclusion(setting, ports, result, report.elapsed_ns / 1e9, None)
        counts = dict.fromkeys(Accounting.model_fields, 0)
        trial = Trial(
            **identity(spec, number, key),
            source=Source.least_real(port.source for port in ports),
            rate_control=Method.NONE,
            tx_stamps=TimestampSource.NONE,
            rx_stamps=TimestampSource.NONE,
            pattern=str(spec.traffic.pattern),
            seed=0,
            link_bps=None,
            rate_pps=None,
            packets=counts | {"sent": report.sent, "received": report.sent},
            epoch_ns=0,
            results=conclusion.results,
            reasons=conclusion.reasons,
        )
        return lab.conclude_trial(RawTrial(trial=trial), add_nothing, result.interrupted)

    def _fed(self, forwarder: Forwarder, setting: Setting) -> Trial:
        lab, (engine, ports) = self._lab, self._open(forwarder, setting)
        tx, rx = forwarder.feeds[setting.ports[0]], forwarder.feeds[setting.ports[-1]]
        path = Path(tx, rx, tx_host=forwarder.feeder, rx_host=forwarder.feeder, drain_s=_DRAIN_S)
        names = [port.name for port in ports]
        spec = self._spec(PathRole.FORWARDER, setting, batch=setting.batch, forwarder=names)
        is_mapped = ports[0].memory and ports[0].memory.iommu_page_size
        counting = forwarder.count_iotlb_misses if self._counts_misses and is_mapped else None
        with lab.with_path(spec.path, path), ExitStack() as during:
            # Before the forwarder takes a core, and before any miss is counted.
            lab.open(spec.path, setting.size, _FLOOD)
            misses = during.enter_context(counting() if counting else nullcontext(Counter[str]()))
            forwarding = during.enter_context(engine.submit(_job(setting, None)))
            forwarding.start()

            def finish(trial: Trial) -> Conclusion:
                during.close()
                result, offered_pps = forwarding.wait(), trial.achieved_rate_pps
                seconds = trial.packets.sent / offered_pps if offered_pps else 0
                conclusion = _conclusion(setting, ports, result, seconds, offered_pps)
                received = result.outcome_as(ForwardReport).received
                if counting and received:
                    own = sum(misses[port.pci.address] for port in ports if port.pci)
                    conclusion.results["iotlb_misses_per_packet"] = own / received
                return conclusion

            # `finish` ends the forwarder, so there can be no second attempt.
            return lab.run_trial(spec, finish, attempts=1)

    def conclude(self, title: str, x: str | None = None, series: Sequence[str] = ()) -> None:
        rows = [_row(setting, trials) for setting, trials in self._results.values()]
        measured = [trials for _, trials in self._results.values() if isinstance(trials, list)]
        sources = {trial.source for trials in measured for trial in trials if trial.valid}
        self._results.clear()
        is_emulated, remarks = bool(sources - {Source.MEASURED}), []
        if is_emulated:
            remarks.append("The ports are emulated, so nothing is said here about time or speed.")
        if any(_is_starved(row) for row in rows):
            remarks.append("Where all that was offered was forwarded, the feeder is the limit.")
        y = "iotlb_misses_per_packet" if is_emulated else "forwarded_pps"
        plot = {"x": x, "y": y, "series": series} if any(y in row for row in rows) else None
        if rows:
            source = Source.least_real(sources) if sources else None
            self._lab.conclude(title, rows, *remarks, plot=plot, source=source)


def _job(setting: Setting, seconds: float | None) -> ForwardJob:
    return ForwardJob(
        ports=list(range(len(setting.ports))),
        cpu=setting.cpu,
        batch=check_batch(setting.batch),
        limit=limit(None, seconds),
    )


def _row(setting: Setting, trials: list[Trial] | str) -> dict[str, Any]:
    """In place of its `trials`, a setting may have why it could not be done."""
    if isinstance(trials, str):
        return {**setting.labels, "not_done": trials}
    valid = [trial for trial in trials if trial.valid]
    if not valid:
        return {**setting.labels, "not_done": str(trials[-1].reasons[0])}
    row, is_timed = dict(setting.labels), all(trial.source == Source.MEASURED for trial in valid)
    for name in _SHOWN_RESULTS:
        values: list[Any] = [trial.results.get(name) for trial in valid]
        values = [value for value in values if value is not None]
        if values and (is_timed or name not in _TIMED_RESULTS):
            row[name] = values[0] if isinstance(values[0], str) else across(values)
    return row


def _is_starved(row: dict[str, Any]) -> bool:
    rates = [row.get(name) for name in ("offered_pps", "forwarded_pps")]
    offered, forwarded = (rate["value"] if isinstance(rate, dict) else rate for rate in rates)
    return bool(offered and forwarded and forwarded > 0.99 * offered)


def _conclusion(
    setting: Setting,
    ports: list[PortInfo],
    result: JobResult,
    seconds: float,
    offered_pps: float | None,
) -> Conclusion:
    report, memories = (
        result.outcome_as(ForwardReport),
        [port.memory for port in ports if port.memory],
    )
    iommu_page_size = min((memory.iommu_page_size or 0 for memory in memories), default=0)
    found = {
        "page_size": min((memory.page_size for memory in memories), default=None),
        "iommu_page_size": iommu_page_size or None,
        "memory_nodes": sorted({node for memory in memories for node in memory.numa_nodes}),
        "nic_nodes": [port.pci.numa_node for port in ports if port.pci],
        "cpu": result.cpus[0],
    }
    interrupts = sum(counters.interrupts for counters in result.counters)
    results = found | {
        "confirmed": _in_words(found),
        "offered_pps": offered_pps,
        "forwarded_pps": report.sent / seconds if seconds else None,
        "interrupts_per_s": interrupts / seconds if interrupts and seconds else None,
    }
    reasons = [*judge.failure_reasons(report.failure), *judge.silence_reasons(result)]
    for argument in setting.arguments:
        name, _, wanted = argument.partition("=")
        if name == "node" and found["memory_nodes"] != [int(wanted)]:
            problem = f"The kernel does not confirm that the memory is on node {wanted}"
            reasons.append(
                Reason(code=ReasonCode.PLACEMENT, problem=problem, remedy="free some there")
            )
    return Conclusion(results=results, reasons=reasons)


def _in_words(found: dict[str, Any]) -> str:
    def nodes(numbers: list[int | None]) -> str:
        return " and ".join("?" if number is None else str(number) for number in numbers)

    facts = [
        found["page_size"] and f"{show_bytes(found['page_size'])} pages",
        found["iommu_page_size"] and f"{show_bytes(found['iommu_page_size'])} in the IOMMU",
        found["nic_nodes"] and f"NICs on node {nodes(found['nic_nodes'])}",
        found["memory_nodes"] and f"memory on node {nodes(found['memory_nodes'])}",
        f"CPU {found['cpu']}",
    ]
    return ", ".join(fact for fact in facts if fact)
