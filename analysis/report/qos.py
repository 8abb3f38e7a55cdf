"""The figure of the qos experiment: each flow's latency and loss, by background load."""

import numpy as np

from ...schema.trial import Trial
from ..statistics.percentiles import supported
from ..store.runs import Run
from .figure import Figure, as_label, new_figure, time_unit

INTRODUCTION = (
    "A light foreground flow beside a rising background load, in one schedule. A device that gives "
    "the foreground priority keeps its latency flat. In one shared queue, both flows wait alike."
)


def figures(run: Run, trials: list[Trial]) -> list[Figure]:
    trials = sorted(trials, key=lambda trial: trial.load or 0)
    points = [(t.load or 0, f, f.latency_ns) for t in trials for f in t.flows if f.latency_ns]
    if not points:
        return []
    scale, unit = time_unit(max(latency.p99 for *_, latency in points) / 10)
    caption = "Latency and loss of each flow."
    if any(trial.theory_ns for trial in trials):
        caption += " The dashed line is theory for one shared queue."
    with new_figure("qos", caption, run.source, panels=2, panel_height=2.9) as figure:
        delay, loss = figure.panels
        for number, name in enumerate(dict.fromkeys(flow.name for _, flow, _ in points)):
            own = [point for point in points if point[1].name == name]
            name = as_label(name)
            loads = [load for load, *_ in own]
            style = {"color": f"C{number % 10}", "marker": "os"[number % 2], "fillstyle": "none"}
            means = [latency.mean / scale for *_, latency in own]
            figure.line(delay, f"{name}, mean", loads, means, **style)
            tails = [(load, supported(latency, "p99")) for load, _, latency in own]
            if known := [(load, p99 / scale) for load, p99 in tails if p99 is not None]:
                figure.line(delay, f"{name}, p99", *np.array(known).T, linestyle=":", **style)
            lost = [100 * flow.packets.lost / max(1, flow.packets.sent) for _, flow, _ in own]
            figure.line(loss, name, loads, lost, **style)
        if theory := [(t.load or 0, t.theory_ns / scale) for t in trials if t.theory_ns]:
            x, y = zip(*theory, strict=True)
            figure.line(delay, "M/D/1 mean", x, y, color="0.25", linestyle="--", linewidth=0.9)
        delay.set(xlabel="background load", ylabel=f"latency [{unit}]", title="Latency")
        delay.set_ylim(top=1.35 * delay.get_ylim()[1])
        loss.set(xlabel="background load", ylabel="lost [%]", title="Loss")
        top = max(1, loss.get_ylim()[1])
        loss.set_ylim(-0.04 * top, top)
        for panel in figure.panels:
            panel.legend(loc="upper left", fontsize=7)
    return [figure]
