"""Loads the device with each pattern at the same mean rates, and measures every packet's latency."""

from collections.abc import Sequence

from ..analysis.theory import mean_wait
from ..generators.methods import RateControl
from ..schema.traffic import Traffic
from . import loopback
from .lab import Lab


def experiment(
    lab: Lab,
    loads: Sequence[float] = (0.3, 0.5, 0.7),
    patterns: Sequence[str] = ("cbr", "poisson"),
    duration: str = "3s",
    rate_control: str = "software",
) -> None:
    queue, control = lab.testbed.queue(), RateControl(method=rate_control)
    plan = [
        (load, Traffic(rate=queue.pps(load), pattern=pattern, size=queue.size, duration=duration))
        for load in loads
        for pattern in patterns
    ]
    loopback.calibrate_for(lab, "device", plan[0][1], control)
    for load, traffic in plan:
        wait_ns = mean_wait(traffic.pattern.name, load, queue.service_time_ns)
        lab.measure(
            "device",
            traffic,
            control=control,
            load=load,
            service_time_ns=queue.service_time_ns,
            idle_latency_ns=queue.idle_latency_ns,
            theory_ns=None if wait_ns is None else queue.idle_latency_ns + wait_ns,
        )
