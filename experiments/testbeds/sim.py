"""The simulated lab: two 82599 ports at 10 Gbit/s, joined by fibre or by a queueing device."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...generators.hosts import LOCAL
from ...schema.cable import Cable
from ...schema.source import Source
from ..osnt.settings import Card
from .testbed import Device, Path, Queue, Testbed

_SERVICE_TIME_NS = 10_000


def _fibre(length_m: float) -> dict[str, object]:
    return {"kind": "cable", "length_m": length_m, "velocity_factor": 0.72}


def _through(*stages: dict[str, object], to: str = "sim:10G") -> Path:
    ports = [{"to": 1, "stages": stages}, {"stages": [], "drift_ppm": 20}]
    fibres = [stage for stage in stages if stage["kind"] == "cable"]
    cables = [Cable(length_m=one["length_m"], velocity_factor=0.72) for one in fibres]
    return Path("sim:10G", to, simulation={"ports": ports}, cables=cables)


@contextmanager
def sim_testbed() -> Iterator[Testbed]:
    device: dict[str, object] = {
        "kind": "queue",
        "service_time_ns": _SERVICE_TIME_NS,
        "buffer": 512,
    }
    queue = Queue(_SERVICE_TIME_NS, idle_latency_ns=_SERVICE_TIME_NS)
    paths = {
        "loopback": _through(_fibre(2)),
        "monitor": replace(_through(_fibre(2), to="sim:osnt,on=nf0,ideal"), card=Card()),
        "device": _through(_fibre(1), device, _fibre(1)),
    }
    yield Testbed(
        "sim",
        Source.SIMULATED,
        LOCAL,
        paths,
        rates=["1Mpps", "4Mpps"],
        background=["5kpps", "100kpps", "1Mpps", "4Mpps"],
        device=Device("queue", 64, 1e5, queue),
        connect=lambda length_m: _through(_fibre(length_m)),
    )
