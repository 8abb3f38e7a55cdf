"""Loads the device with each pattern at the same mean rates, and measures the latency."""

from collections.abc import Sequence
from typing import Any

from gaplab import InputError, Traffic
from gaplab.analysis.theory import mean_wait
from gaplab.experiments.lab import Lab
from gaplab.experiments.loopback import calibrate_for
from gaplab.experiments.sweeps import sweep
from gaplab.generators.methods import RateControl
from gaplab.schema.quantities import Rate


def experiment(
    lab: Lab,
    loads: Sequence[float] = (0.3, 0.5, 0.7),
    patterns: Sequence[str] = ("cbr", "poisson", "burst:2", "burst:8", "burst:32", "burst:128"),
    size: int | None = None,
    duration: str = "3s",
    rate_control: str = "software",
    rates: Sequence[str] | None = None,
) -> None:
    """A load is a share of the device's capacity or, if it states none, of the line rate.

    `rates` take the place of the loads.
    """
    device, control = lab.testbed.device, RateControl(method=rate_control)
    size = size or device.size
    capacity, queue = device.capacity_for(size), device.queue if size == device.size else None
    for share in loads:
        if not 0 < share <= 100:
            raise InputError(f"A load of {share} is out of range: give a share, such as 0.5.")
    levels: list[tuple[float | None, float | str]] = []
    if rates:
        link_bps = lab.ports("device", size, control)[0].link_bps
        for rate in rates:
            pps = Rate.parse(rate).pps(size, link_bps)
            levels.append((pps / capacity if pps and capacity else None, rate))
    else:
        levels += [(share, device.rate_for(share, size)) for share in loads]
    points = [
        (load, Traffic(rate=rate, pattern=pattern, size=size, duration=duration))
        for load, rate in levels
        for pattern in patterns
    ]
    calibrate_for(lab, "device", points[0][1], control)
    for load, traffic in sweep(lab, points):
        theory: dict[str, Any] = {}
        if queue and load:
            wait_ns = mean_wait(traffic.pattern.name, load, queue.service_time_ns)
            theory = {
                "service_time_ns": queue.service_time_ns,
                "idle_latency_ns": queue.idle_latency_ns,
                "theory_ns": None if wait_ns is None else queue.idle_latency_ns + wait_ns,
            }
        lab.measure("device", traffic, control=control, load=load, device=device.name, **theory)
