"""Loads the device with each pattern at the same mean rates, and measures every packet's latency."""

from collections.abc import Sequence

from ..analysis.theory import mean_wait
from ..schema.traffic import Traffic
from . import loopback
from .lab import Lab


def experiment(
    lab: Lab,
    loads: Sequence[float] = (0.3, 0.5, 0.7),
    patterns: Sequence[str] = ("cbr", "poisson"),
    duration: str = "3s",
    seed: int | None = None,
) -> None:
    queue = lab.testbed.queue()
    plan = [
        (
            load,
            Traffic(rate=queue.pps(load), pattern=p, size=queue.size, duration=duration, seed=seed),
        )
        for load in loads
        for p in patterns
    ]
    if not lab.offset_for(queue.size):
        with lab.named("loopback"):
            loopback.experiment(lab, sizes=[queue.size])
    for load, traffic in plan:
        lab.measure(
            "device",
            traffic,
            offset=lab.offset_for(queue.size),
            load=load,
            service_time_ns=queue.service_time_ns,
            theory_ns=mean_wait(traffic.pattern.name, load, queue.service_time_ns),
        )
