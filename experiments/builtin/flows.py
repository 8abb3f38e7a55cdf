"""Offers any traffic to a path, and gives each flow's counts and latency."""

from pathlib import Path
from typing import Any

from gaplab import Traffic
from gaplab.analysis.statistics.percentiles import supported
from gaplab.experiments.lab import Lab
from gaplab.experiments.loopback import calibrate_for
from gaplab.experiments.sweeps import sweep
from gaplab.generators.methods import RateControl
from gaplab.schema.trial import FlowResult

_MOST_CALIBRATED_SIZES = 3


def calibrate_sizes(lab: Lab, path: str, traffic: Traffic, control: RateControl) -> None:
    """For the flows' mean sizes, or for the least and the greatest of many."""
    sizes = sorted({round(stream.sizes.mean) for stream in traffic.streams()})
    for size in sizes if len(sizes) <= _MOST_CALIBRATED_SIZES else (sizes[0], sizes[-1]):
        calibrate_for(lab, path, traffic, control, size)


def figures_of(flow: FlowResult) -> dict[str, Any]:
    counts = flow.packets.model_dump(include={"sent", "lost", "corrupt", "duplicates", "reordered"})
    latency = {f"{one}_ns": supported(flow.latency_ns, one) for one in ("p50", "mean", "p99")}
    return counts | latency | {"corrected": flow.offset_ns is not None}


def experiment(
    lab: Lab,
    traffic: Any = None,
    rate: str | float | None = None,
    duration: str | None = None,
    count: str | None = None,
    template: str | None = None,
    size: str | None = None,
    pattern: str | None = None,
    script: str | Path | None = None,
    gateway: str | None = None,
    far_gateway: str | None = None,
    both_ways: bool | None = None,
    queues: int | None = None,
    path: str = "device",
    rate_control: str = "software",
) -> None:
    """`traffic` is a TOML file or a `Traffic`, which the parameters up to `queues` change."""
    if traffic is not None and not isinstance(traffic, Traffic):
        traffic = str(traffic)
    load = Traffic.of(
        traffic,
        rate=rate,
        duration=duration or (None if traffic or count else "3s"),
        count=count,
        template=template,
        size=size,
        pattern=pattern,
        script=script,
        gateway=gateway,
        far_gateway=far_gateway,
        both_ways=both_ways,
        queues=queues,
    )
    control = RateControl(method=rate_control)
    if path != "loopback":
        calibrate_sizes(lab, path, load, control)
    for _ in sweep(lab, [load]):
        trial = lab.measure(path, load, control=control, by_flow=True)
        lab.conclude(
            f"Each flow of trial {trial.number}" + ("" if trial.valid else ", which is NOT VALID"),
            [{"flow": one.name, "rate_pps": one.rate_pps} | figures_of(one) for one in trial.flows],
            "A packet is reordered only if a later one of its own flow came first.",
            f"Stamps: {trial.stamps}.",
            *map(str, [*trial.reasons, *trial.notes]),
        )
