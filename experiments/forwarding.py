"""Measures `gaplab forward` itself: the trial of the experiments on its driver and its memory."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from ..analysis.store.runs import Setup, write_json
from ..generators import judge
from ..generators.events import Done
from ..generators.plan import check_batch, limit
from ..generators.process import Engine
from ..schema.enums import ReasonCode
from ..schema.errors import InputError
from ..schema.host import PortInfo
from ..schema.progress import Progress
from ..schema.quantities import parse_duration, show_bytes
from ..schema.source import Source
from ..schema.traffic import Traffic
from ..schema.trial import Accounting, RawTrial, Trial
from ..schema.verdict import Reason
from .lab import Lab
from .sweeps import across
from .testbeds.testbed import Forwarder, Path

# They say that the feeder was outrun, or its receiver, and nothing about the forwarder.
_BESIDE_THE_POINT = {"receiver-dropped"}
# Our own forwarder holds no frame for long, and each flood overruns it.
_DRAIN_S = 0.5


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
        self._engines: dict[object, Engine] = {}
        self._opened: dict[object, tuple[object, list[PortInfo]]] = {}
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
        if isinstance(trials := self._results.setdefault(repr(setting), (setting, []))[1], list):
            trials.append(trial)

    def _open(self, forwarder: Forwarder | None, setting: Setting) -> tuple[Engine, list[PortInfo]]:
        host = forwarder.host if forwarder else self._lab.testbed.host
        if host not in self._engines:
            self._engines[host] = self._stack.enter_context(Engine(host))
        options = {"max_size": max(setting.size, 1518)}
        names = [",".join([port, *setting.arguments]) for port in setting.ports]
        requests = [{"name": name, "options": options} for name in names]
        if self._opened.get(host, (None,))[0] != requests:
            # One of these NICs may have been feeding.
            if self._opened.pop(host, None) and forwarder:
                self._engines[host].open([])
            if forwarder and {port.name for port in self._lab.bench.ports} & set(setting.ports):
                self._lab.bench.forget_ports()
            self._opened[host] = (requests, self._engines[host].open(requests))
        return self._engines[host], self._opened[host][1]

    def _job(self, setting: Setting, seconds: float | None) -> dict[str, Any]:
        ports, batch = list(range(len(setting.ports))), check_batch(setting.batch)
        return {
            "forward": {
                "ports": ports,
                "cpu": setting.cpu,
                "batch": batch,
                "limit": limit(None, seconds),
            }
        }

    def _unfed(self, setting: Setting) -> Trial:
        lab = self._lab
        key, trial = lab.recall(lambda trial: None, setting, self._duration)
        if trial:
            return trial
        engine, ports = self._open(None, setting)
        job = self._job(setting, parse_duration(self._duration))
        done = engine.run(job, lab.progress, f"Forwarding in memory, {' '.join(setting.arguments)}")
        assert done.forward
        number, counts = lab.run.begin_trial(), dict.fromkeys(Accounting.model_fields, 0)
        write_json(lab.run.folder(number) / "setup.json", Setup(ports=ports, job=job))
        trial = Trial(
            **{"number": number, "experiment": lab.experiment, "key": key, "repeat": lab.repeat},
            **{
                "source": ports[0].source,
                "path": "memory",
                "rate_control": "none",
                "tx_stamps": "none",
                "rx_stamps": "none",
            },
            **{
                "pattern": "cbr",
                "size": setting.size,
                "seed": 0,
                "link_bps": None,
                "rate_pps": None,
            },
            packets=counts | {"sent": done.forward.sent, "received": done.forward.sent},
            epoch_ns=0,
            **setting.labels,
        )
        _add_results(trial, setting, ports, done, done.forward.elapsed_ns / 1e9)
        return lab.store(RawTrial(trial=trial), done, lambda trial: None)

    def _fed(self, forwarder: Forwarder, setting: Setting) -> Trial:
        lab, (engine, ports) = self._lab, self._open(forwarder, setting)
        tx, rx = (forwarder.feeds[setting.ports[end]] for end in (0, -1))
        path = Path(tx, rx, tx_host=forwarder.feeder, rx_host=forwarder.feeder, drain_s=_DRAIN_S)
        lab.testbed = replace(lab.testbed, paths={**lab.testbed.paths, "forwarder": path})
        traffic = Traffic(rate="max", size=setting.size, duration=self._duration)
        lab.prepare("forwarder", traffic, gaps=True)
        is_mapped = ports[0].memory and ports[0].memory.iommu_page_size
        counting = forwarder.count_iotlb_misses if self._counts_misses and is_mapped else None
        with ExitStack() as during:
            misses = during.enter_context(counting() if counting else nullcontext(Counter[str]()))
            result = during.enter_context(_running(engine, self._job(setting, None)))

            def finish(trial: Trial) -> None:
                during.close()
                seconds = trial.packets.sent / (trial.achieved_rate_pps or float("inf"))
                trial.reasons = [one for one in trial.reasons if one.code not in _BESIDE_THE_POINT]
                _add_results(trial, setting, ports, result[0], seconds)
                if counting and (forwarded := result[0].forward) and forwarded.received:
                    own = sum(misses[port.pci.address] for port in ports if port.pci)
                    setattr(trial, "iotlb_misses_per_packet", own / forwarded.received)  # noqa: B010

            asked: dict[str, Any] = {**setting.labels, "forwarder": [port.name for port in ports]}
            # `finish` ends the forwarder, so there can be no second attempt.
            return lab.measure(
                "forwarder",
                traffic,
                counts_only=True,
                attempts=1,
                finish=finish,
                labels={"batch": setting.batch} | asked,
            )

    def conclude(self, title: str, x: str | None = None, series: Sequence[str] = ()) -> None:
        rows, sources = [], {Source.MEASURED}
        for setting, trials in self._results.values():
            row = dict(setting.labels)
            valid = [] if isinstance(trials, str) else [one for one in trials if one.valid]
            if not valid:
                row["not_done"] = trials if isinstance(trials, str) else str(trials[-1].reasons[0])
            for name in _RESULTS:
                if values := [
                    value for one in valid if (value := getattr(one, name, None)) is not None
                ]:
                    row[name] = values[0] if isinstance(values[0], str) else across(values)
            sources.update(trial.source for trial in valid)
            if any(trial.source != Source.MEASURED for trial in valid):
                for timed in ("forwarded_pps", "offered_pps", "interrupts_per_s"):
                    row.pop(timed, None)
            rows.append(row)
        self._results.clear()
        emulated = len(sources) > 1
        remarks = [
            "The ports are emulated, so nothing is said here about time or speed."
        ] * emulated
        if any(_is_starved(row) for row in rows):
            remarks.append("Where all that was offered was forwarded, the feeder is the limit.")
        y = "iotlb_misses_per_packet" if emulated else "forwarded_pps"
        plot = {"x": x, "y": y, "series": series} if any(y in row for row in rows) else None
        if rows:
            self._lab.conclude(
                title,
                rows,
                *remarks,
                plot=plot,
                source=Source.least_real(sources)
                if any("not_done" not in row for row in rows)
                else None,
            )


_RESULTS = [
    "confirmed",
    "offered_pps",
    "forwarded_pps",
    "interrupts_per_s",
    "iotlb_misses_per_packet",
]


def _is_starved(row: dict[str, Any]) -> bool:
    rates = [row.get(name) for name in ("offered_pps", "forwarded_pps")]
    offered, forwarded = (one["value"] if isinstance(one, dict) else one for one in rates)
    return bool(offered and forwarded and forwarded > 0.99 * offered)


@contextmanager
def _running(engine: Engine, job: dict[str, Any]) -> Iterator[list[Done]]:
    """The list gets the job's report when the block ends."""
    ready, result = threading.Event(), list[Done]()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(engine.run, job, Progress(True), "", lambda _: ready.set())
        try:
            while not ready.wait(0.05):
                if running.done():
                    running.result()
            yield result
        finally:
            engine.stop()
        result.append(running.result())


def _add_results(
    trial: Trial, setting: Setting, ports: list[PortInfo], done: Done, seconds: float
) -> None:
    assert done.forward
    trial.reasons += judge.broken_off(done.forward.failure, done)
    trial.source = Source.least_real([trial.source, *(port.source for port in ports)])
    memory = [port.memory for port in ports if port.memory]
    found = {
        "page_size": min((one.page_size for one in memory), default=None),
        "iommu_page_size": min((one.iommu_page_size or 0 for one in memory), default=0) or None,
        "memory_nodes": sorted({node for one in memory for node in one.numa_nodes}),
        "nic_nodes": [port.pci.numa_node for port in ports if port.pci],
        "cpu": done.cpus[0],
    }
    interrupts = sum(one.interrupts for one in done.counters)
    results = found | {
        "confirmed": _in_words(found),
        "offered_pps": trial.achieved_rate_pps,
        "forwarded_pps": done.forward.sent / seconds if seconds else None,
        "interrupts_per_s": interrupts / seconds if interrupts and seconds else None,
    }
    for name, value in results.items():
        setattr(trial, name, value)
    for argument in setting.arguments:
        name, _, wanted = argument.partition("=")
        if name == "node" and found["memory_nodes"] != [int(wanted)]:
            problem = f"The kernel does not confirm that the memory is on node {wanted}"
            trial.reasons.append(
                Reason(code=ReasonCode.PLACEMENT, problem=problem, remedy="free some there")
            )


def _in_words(found: dict[str, Any]) -> str:
    def nodes(numbers: list[int | None]) -> str:
        return " and ".join("?" if one is None else str(one) for one in numbers)

    facts = [
        found["page_size"] and f"{show_bytes(found['page_size'])} pages",
        found["iommu_page_size"] and f"{show_bytes(found['iommu_page_size'])} in the IOMMU",
        found["nic_nodes"] and f"NICs on node {nodes(found['nic_nodes'])}",
        found["memory_nodes"] and f"memory on node {nodes(found['memory_nodes'])}",
        f"CPU {found['cpu']}",
    ]
    return ", ".join(fact for fact in facts if fact)
