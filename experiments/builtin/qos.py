"""The latency of a light foreground flow, under a rising background load."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np

from gaplab import Flow, InputError, Traffic
from gaplab.experiments import (
    Axis,
    Chart,
    Conclusion,
    FlowResult,
    Lab,
    Line,
    Panel,
    PathRole,
    Run,
    Section,
    Trial,
    columns,
    drawable,
    flow_row,
    mean_wait,
    number_of,
    supported,
    sweep,
    time_unit,
    trial_sections,
)

EXPERIMENT_KIND = "qos"
INTRODUCTION = (
    "A light foreground flow beside a rising background load, in one schedule. A device that gives "
    "the foreground priority keeps its latency flat. In one shared queue, both flows wait alike."
)


def experiment(
    lab: Lab,
    loads: Annotated[
        Sequence[float],
        "Of the background: shares of the device's capacity or, if it states none, of the line rate.",
    ] = (0, 0.3, 0.5, 0.7, 0.85),
    foreground_load: Annotated[float, "A share, as the loads are."] = 0.05,
    foreground: Annotated[str, "As for `send --flow`."] = "ip.dscp=46 udp.src=49185",
    background: Annotated[str, "As for `send --flow`."] = "",
    pattern: Annotated[str, "Of both flows."] = "poisson",
    size: Annotated[int | None, "Of the frames, in bytes. Default: the device's own."] = None,
    duration: Annotated[str, "Of each trial."] = "3s",
    rate_control: Annotated[str, "As for `send`."] = "software",
) -> None:
    device = lab.testbed.device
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
        sending = [
            {"rate": rate_of(flows[name], share)}
            | flows[name].model_dump(exclude_unset=True)
            | {"name": name}
            for name, share in shares.items()
            if share
        ]
        return Traffic(flows=sending, pattern=pattern, size=size, duration=duration)

    def add_theory(traffic: Traffic, load: float, trial: Trial) -> Conclusion:
        theory_ns = None
        if queue and all(stream.pattern.name == "poisson" for stream in traffic.streams()):
            wait_ns = mean_wait("poisson", load + foreground_load, queue.service_time_ns)
            theory_ns = None if wait_ns is None else queue.idle_latency_ns + wait_ns
        return Conclusion(results={"theory_ns": theory_ns})

    rows: list[dict[str, Any]] = []
    left_out = []
    for load, traffic in sweep(lab, ((load, traffic_at(load)) for load in loads)):
        trial = lab.measure(
            PathRole.DEVICE,
            traffic,
            rate_control=rate_control,
            by_flow=True,
            labels={"load": load},
            finish=partial(add_theory, traffic, load),
        )
        if trial.valid:
            rows += [{"load": load, "flow": flow.name} | flow_row(flow) for flow in trial.flows]
        left_out += [f"Load {load:g} is left out as not valid. {why}" for why in trial.reasons]
    rows.sort(key=lambda row: row["load"])
    lab.conclude("Each flow, by background load", rows, *left_out)


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    shown = [columns.label("load"), *columns.LOAD, *columns.LATENCY]
    return trial_sections("qos", trials, shown, INTRODUCTION, _figures(run, drawable(trials)))


def _load(trial: Trial) -> float:
    return number_of(trial, "load") or 0


def _figures(run: Run, trials: list[Trial]) -> list[Chart]:
    trials = sorted(trials, key=_load)
    by_flow: dict[str, list[tuple[float, FlowResult]]] = {}
    for trial in trials:
        for flow in trial.flows:
            if flow.latency_ns:
                by_flow.setdefault(flow.name, []).append((_load(trial), flow))
    if not by_flow:
        return []
    tails_ns = [flow.latency_ns.p99 for trial in trials for flow in trial.flows if flow.latency_ns]
    scale, unit = time_unit(max(tails_ns) / 10)
    delays, losses = [], []
    for index, (name, points) in enumerate(by_flow.items()):
        line = partial(Line, color=index, marker="square" if index % 2 else "circle", hollow=True)
        loads, flows = np.array([load for load, _ in points]), [flow for _, flow in points]
        means, tails = (
            np.array([supported(flow.latency_ns, statistic) for flow in flows], dtype=float) / scale
            for statistic in ("mean", "p99")
        )
        delays.append(line(f"{name}, mean", loads, means))
        is_known = ~np.isnan(tails)
        if is_known.any():
            delays.append(line(f"{name}, p99", loads[is_known], tails[is_known], stroke="dotted"))
        lost = [100 * flow.packets.lost / max(1, flow.packets.sent) for flow in flows]
        losses.append(line(name, loads, lost))
    caption = "Latency and loss of each flow."
    theory = [(_load(trial), number_of(trial, "theory_ns")) for trial in trials]
    if known := [(load, theory_ns / scale) for load, theory_ns in theory if theory_ns]:
        x, y = np.array(known).T
        delays.append(Line("M/D/1 mean", x, y, color="grey", stroke="dashed", width=0.9))
        caption += " The dashed line is theory for one shared queue."
    # The legends need the room above the lines.
    top_delay = 1.4 * max(max(line.y) for line in delays)
    top_loss = max(1, 1.05 * max(max(line.y) for line in losses))
    panel = partial(Panel, Axis("background load"), legend="upper left", small_legend=True)
    panels = [
        panel(Axis(f"latency [{unit}]", high=top_delay), [*delays], title="Latency"),
        panel(Axis("lost [%]", low=-0.04 * top_loss, high=top_loss), [*losses], title="Loss"),
    ]
    return [Chart("qos", caption, run.source, panels, panel_inches=2.9)]
