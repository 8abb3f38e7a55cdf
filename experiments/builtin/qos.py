"""The latency of a light foreground flow, under a rising background load."""

from collections.abc import Sequence
from typing import Any

from gaplab import Flow, InputError, Traffic
from gaplab.analysis.theory import mean_wait
from gaplab.experiments.builtin.flows import calibrate_sizes, figures_of
from gaplab.experiments.lab import Lab
from gaplab.experiments.sweeps import sweep
from gaplab.generators.methods import RateControl


def experiment(
    lab: Lab,
    loads: Sequence[float] = (0, 0.3, 0.5, 0.7, 0.85),
    foreground_load: float = 0.05,
    foreground: str = "ip.dscp=46 udp.src=49185",
    background: str = "",
    pattern: str = "poisson",
    size: int | None = None,
    duration: str = "3s",
    rate_control: str = "software",
) -> None:
    """A load is a share of the device's capacity or, if it states none, of the line rate.

    `foreground` and `background` are written as for `send --flow`.
    """
    device, control = lab.testbed.device, RateControl(method=rate_control)
    size = size or device.size
    flows = {"foreground": Flow.parse(foreground), "background": Flow.parse(background)}
    is_its_size = size == device.size and not any(flow.size for flow in flows.values())
    queue = device.queue if is_its_size else None
    if not all(0 <= load <= 100 for load in loads) or not 0 < foreground_load <= 100:
        raise InputError("A load is out of range: give a share, such as 0.5.")

    def rate_of(flow: Flow, share: float) -> object:
        alone = Traffic(flows=[flow], rate="1pps", size=size, count=1)
        return flow.rate or device.rate_for(share, alone.streams()[0].sizes.mean)

    def traffic_at(load: float) -> Traffic:
        shares = {"foreground": foreground_load, "background": load}
        own = [
            {"rate": rate_of(flows[name], share)}
            | flows[name].model_dump(exclude_unset=True)
            | {"name": name}
            for name, share in shares.items()
            if share
        ]
        return Traffic(flows=own, pattern=pattern, size=size, duration=duration)

    points = [(load, traffic_at(load)) for load in loads]
    rows: list[dict[str, Any]] = []
    left_out = []
    calibrate_sizes(lab, "device", points[-1][1], control)
    for load, traffic in sweep(lab, points):
        theory_ns = None
        if queue and all(stream.pattern.name == "poisson" for stream in traffic.streams()):
            wait_ns = mean_wait("poisson", load + foreground_load, queue.service_time_ns)
            theory_ns = None if wait_ns is None else queue.idle_latency_ns + wait_ns
        trial = lab.measure(
            "device", traffic, control=control, by_flow=True, load=load, theory_ns=theory_ns
        )
        if trial.valid:
            rows += [{"load": load, "flow": flow.name} | figures_of(flow) for flow in trial.flows]
        left_out += [f"Load {load:g} is left out as not valid. {one}" for one in trial.reasons]
    rows.sort(key=lambda row: row["load"])
    lab.conclude("Each flow, by background load", rows, *left_out)
