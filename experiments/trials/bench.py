"""A testbed's ports in an engine: opens a path, and tries on it what the ports only claim."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...generators.events import Received
from ...generators.frame import is_plain
from ...generators.hosts import Host
from ...generators.methods import RateControl
from ...generators.neighbours import ASKING, Gateway, answered, resolve
from ...generators.plan import SendPlan, limit
from ...generators.process import Engine
from ...generators.stamps import Stamps, candidates, none_work
from ...schema.errors import InputError
from ...schema.flow import Stream
from ...schema.host import PortInfo
from ...schema.patterns import Pattern
from ...schema.progress import Progress
from ...schema.quantities import Rate
from ...schema.traffic import Traffic
from ..osnt.rigs import rig_with_card
from ..testbeds.testbed import Path
from .rigs import Rig, TwoHosts

# As in RFC 2544. The engine waits longer once the path has shown a longer latency.
_DRAIN_S = 2
# Until anything has come, nothing is known about the latency.
_FIRST_DRAIN_S = 5
# For a few frames, on a path that has let the first ones through at once or has let none through.
_SHORT_DRAIN_S = 0.5
_TRIED_FRAMES, _TRYOUTS = 8, 3
# A switch port whose link has just come up may learn for 30 s. A virtual device has no link to lose.
_PATIENCE_S, _VIRTUAL_PATIENCE_S = 35, _FIRST_DRAIN_S


@dataclass(frozen=True)
class Needs:
    """What traffic asks of a path's ports, beside room for its frames."""

    queues: int = 1
    is_two_way: bool = False
    has_neighbours: bool = False

    @staticmethod
    def of(traffic: Traffic) -> "Needs":
        streams = traffic.streams()
        has_neighbours = bool(traffic.answer) or any(any(one.gateways) for one in streams)
        return Needs(traffic.queues, any(one.reverse for one in streams), has_neighbours)


_LEAST = Needs()


class Bench:
    def __init__(self, engine: Engine, progress: Progress, seed: int, tx_queues: int) -> None:
        self._progress, self._seed, self._tx_queues = progress, seed, tx_queues
        self._engines, self._own = {engine.host: engine}, engine
        self.rig = Rig(engine, engine)
        self._path: Path | None = None
        self._prompt: list[Path] = []
        self._opened: object = None
        self._purpose: object = None
        self._untried: Path | None = None
        self._dead: list[Path] = []
        self._chosen: list[tuple[object, Stamps]] = []
        self.ports: list[PortInfo] = []
        """The sending port and the receiving one, which may be the same."""

    def open(
        self, path: Path, size: int, control: RateControl, stamps: Stamps, needs: Needs = _LEAST
    ) -> list[PortInfo]:
        (out, into), back, asks = stamps.port_options(), needs.is_two_way, needs.has_neighbours
        common = {"max_size": max(size, 1518), "neighbours": asks}
        # A port that receives answers its neighbours through a queue of its own.
        receiving = into | common | {"rx_queues": needs.queues, "tx_queues": int(asks)}
        queues = needs.queues if back else max(self._tx_queues, needs.queues)
        sending = out | common | control.port_options() | {"tx_queues": queues}
        both = sending | receiving | {"tx_queues": queues + asks}
        requests: list[dict[str, object]] = [
            {"name": path.rx, "options": both if back else receiving}
        ]
        if (path.tx, path.tx_host) == (path.rx, path.rx_host) and not path.simulation:
            requests = [{"name": path.tx, "options": both}]
        elif path.tx:
            alone = sending | {"rx_queues": int(asks)}
            requests.insert(0, {"name": path.tx, "options": both if back else alone})
        if (path, requests) != self._opened:
            self.forget_ports()
            simulation = path.simulation and {**path.simulation, "seed": self._seed}
            self.rig, self._path = self._rig_for(path), path
            self.ports = self.rig.open(requests, simulation)
            self._opened, self._untried = (path, requests), None if simulation else path
            self._purpose = (path, max(size, 1518), control.port_options(), needs)
        return self.ports

    def engine_on(self, host: Host | None) -> Engine:
        if host and host not in self._engines:
            self._engines[host] = Engine(host)
        return self._engines[host] if host else self._own

    def _rig_for(self, path: Path) -> Rig:
        sender, receiver = self.engine_on(path.tx_host), self.engine_on(path.rx_host)
        rig = (Rig if sender is receiver else TwoHosts)(sender, receiver)
        return rig_with_card(rig, path.card) if path.card else rig

    def close(self) -> None:
        for engine in self._engines.values():
            if engine is not self._own:
                engine.close()

    def forget_ports(self) -> None:
        """Closes them, so that the next `open` starts them afresh."""
        for engine in self._engines.values() if self._opened else ():
            engine.open([])
        self._opened = self._purpose = None

    def is_open(self, path: Path, size: int, control: RateControl, needs: Needs = _LEAST) -> bool:
        """With whatever stamps."""
        return self._purpose == (path, max(size, 1518), control.port_options(), needs)

    def _drain(self, is_tryout: bool) -> dict[str, float]:
        """How long the receiver waits for what is missing."""
        assert self._path
        if self._path in self._dead or (is_tryout and self._path in self._prompt):
            return {"quiet_ns": _SHORT_DRAIN_S * 1e9}
        if self._path.drain_s:
            return {"quiet_ns": self._path.drain_s * 1e9}
        return {"quiet_ns": _DRAIN_S * 1e9, "first_quiet_ns": _FIRST_DRAIN_S * 1e9}

    def job(
        self,
        plan: SendPlan,
        probes: dict[str, object] | None = None,
        samples: Sequence[str] = (),
        logs: Sequence[str | None] = (None, None),
        receiver_log: str | None = None,
        is_tryout: bool = False,
    ) -> dict[str, object]:
        """`samples` has a file for each queue, and then as many for the way back. `logs` has one for
        each direction, and `receiver_log` is for a receiver on another engine."""
        queues = plan.traffic.queues
        paths = [*samples, *[None] * 2 * queues]
        job: dict[str, object] = {}
        for way, (one, suffix) in enumerate([(plan, ""), (plan.back, "_back")]):
            if not one:
                continue
            first, *more = paths[way * queues :][:queues]
            counted = {"tag": one.tag, "queues": queues, "flows": len(one.streams)}
            routed = [(stream, "ip.dst") for stream in one.streams if any(stream.gateways)]
            job[f"send{suffix}"] = one.job(logs[way]) | {"probes": probes}
            job[f"receive{suffix}"] = self._drain(is_tryout) | {
                "port": 0 if way else len(self.ports) - 1,
                "keep": {"what": "trial", **counted, "samples": first},
                "more_samples": more,
                "answer": answered(plan.traffic.answer, routed),
                "limit": limit(None, None),
                "log": receiver_log,
            }
        return job

    def find_gateways(self, streams: Sequence[Stream]) -> dict[Gateway, int]:
        found: dict[Gateway, int] = {}
        for place, port in enumerate(self.ports):
            own = [stream for stream in streams if stream.reverse == bool(place)]
            ask = partial(self.rig.sender.run, progress=self._progress, title=ASKING)
            found |= resolve(own, place, port.name, ask)
        return found

    def await_passage(self, plan: SendPlan) -> None:
        """Sends a few frames on fresh ports until one arrives, since a device may be learning."""
        path, self._untried = self._untried, None
        if not path or path in self._dead:
            return
        few = {"rate": Rate(500, "pps"), "count": _TRIED_FRAMES, "duration": None, "seed": 0}
        method = "launch-time" if plan.control.method == "launch-time" else "software"
        trial = replace(
            plan,
            traffic=plan.traffic.model_copy(update=few | {"pattern": Pattern.parse("cbr")}),
            control=RateControl(method=method),
            cpu=plan.first_cpu,
            warm_up_s=0,
        )
        has_wire = any(port.has_wire for port in self.ports)
        patience_s = max(_PATIENCE_S if has_wire else _VIRTUAL_PATIENCE_S, path.drain_s or 0)
        deadline, tries = time.monotonic() + patience_s, 1
        # Each try has the same tag, so a slow path passes with the frames of an earlier one.
        self._prompt.append(path)
        while not self._try(trial, "Waiting for a frame to get through").received:
            tries += 1
            if time.monotonic() > deadline:
                # The trials will say so.
                return self._dead.append(path)
        if tries > 1:
            self._prompt = [other for other in self._prompt if other != path]

    def _try(self, plan: SendPlan, title: str, probes: dict[str, object] | None = None) -> Received:
        self.await_passage(plan)
        job = self.job(plan, probes, is_tryout=True)
        done = self.rig.run(job, self._progress, title, lambda _: None)
        if done.interrupted:
            raise KeyboardInterrupt
        assert done.receive
        return done.receive

    def _try_until_any_arrives(
        self, plan: SendPlan, title: str, probes: dict[str, object] | None = None
    ) -> Received:
        """A lossy device may take all of a few frames, or all the probes among them."""
        for _ in range(_TRYOUTS):
            received = self._try(plan, title, probes)
            fates = set(received.probes.outcomes) if received.probes else set()
            if (received.received and fates != {"lost"}) or self._path in self._dead:
                break
        return received

    def fillers_vanish(self, plan: SendPlan) -> bool:
        """Sends a few frames with fillers between them, and sees that only the frames arrive."""
        changes = {"rate": Rate(5, "%"), "count": _TRIED_FRAMES, "duration": None, "seed": 0}
        even = {"pattern": Pattern.parse("cbr"), "script": None}
        few = plan.traffic.model_copy(update=changes | even)
        control = plan.control.model_copy(update={"method": "crc-gap"})
        trial = replace(plan, traffic=few, control=control, cpu=plan.first_cpu, warm_up_s=0)
        received = self._try_until_any_arrives(trial, "Checking that fillers are dropped")
        return bool(received.received) and not received.fillers

    def choose_stamps(self, path: Path, plan: SendPlan, asked: Stamps | None) -> Stamps:
        """The best that work with real probes on this path, which must be open."""
        needs, kinds = Needs.of(plan.traffic), {(one.template, one.sizes) for one in plan.streams}
        question = (path, plan.method, kinds, all(map(is_plain, plan.streams)), needs, asked)
        if known := [stamps for earlier, stamps in self._chosen if earlier == question]:
            return known[0]
        tx, rx = self.ports[0], self.ports[-1]
        for candidate in candidates(asked):
            problem = candidate.obstacle(tx, rx, plan.knows_departures)
            problem = problem or candidate.crowded(needs.queues, needs.is_two_way)
            if candidate.needs_trying and not self.rig.has_one_engine:
                problem = "the two ports are on different hosts"
            if not (ways := candidate.ways(rx, plan.streams)):
                problem = problem or "the NIC stamps only PTP, which a tagged frame cannot pass for"
            for way in [] if problem else ways:
                if not way.needs_trying or not (problem := self._fault_of(way, path, plan)):
                    self._chosen.append((question, way))
                    return way
        raise none_work(candidate, problem or "")

    def _fault_of(self, stamps: Stamps, path: Path, plan: SendPlan) -> str | None:
        try:
            self.open(path, plan.traffic.size, plan.control, stamps, Needs.of(plan.traffic))
            spacing = plan.probe_spacing if stamps.samples else 1
            few = {"count": _TRIED_FRAMES * spacing, "duration": None, "seed": 0}
            trial = plan.sending(plan.traffic.model_copy(update=few), warm_up_s=0)
            probes = stamps.job(spacing) if stamps.samples else None
            received = self._try_until_any_arrives(trial, f"Trying {stamps} stamps", probes)
        except InputError as refusal:
            return f"they are refused ({str(refusal).partition(': ')[0]})"
        if stamps.works(received):
            return None
        outcomes = received.probes.outcomes if received.probes else {}
        fates = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        return f"real probes did not get them ({fates or f'{received.received} came back'})"
