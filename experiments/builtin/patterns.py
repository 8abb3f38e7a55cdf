"""A device's latency under CBR, Poisson and bursts, at the same mean rates."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np

from gaplab import InputError, Traffic
from gaplab.experiments import (
    Axis,
    Chart,
    Conclusion,
    Lab,
    Line,
    Panel,
    PathRole,
    Rate,
    RateControl,
    Run,
    Section,
    Trial,
    check_points,
    columns,
    drawable,
    latency_survey,
    md1_wait_tail,
    mean_wait,
    nth_marker,
    number_of,
    sweep,
    time_unit,
    trial_sections,
)

EXPERIMENT_KIND = "patterns"
COLUMNS = [
    columns.label("load"),
    *columns.LOAD,
    columns.time_result("theory", "theory_ns"),
    *columns.LATENCY,
]
_PATTERNS = ("cbr", "poisson", "burst:2", "burst:8", "burst:32", "burst:128")
# More trials than this are too many for a legend.
_MOST_NAMED = 8
_HIGHEST_THEORY_LOAD = 0.98


def experiment(
    lab: Lab,
    loads: Annotated[
        Sequence[float], "Shares of the device's capacity or, if it states none, of the line rate."
    ] = (0.3, 0.5, 0.7),
    patterns: Annotated[Sequence[str], "Each as for `send --pattern`."] = _PATTERNS,
    size: Annotated[int | None, "Of the frames, in bytes. Default: the device's own."] = None,
    duration: Annotated[str, "Of each trial."] = "3s",
    rate_control: Annotated[str, "As for `send`."] = "software",
    rates: Annotated[Sequence[str] | None, "In place of the loads, such as 5kpps,8kpps."] = None,
) -> None:
    check_points(rates or loads, patterns)
    for load in loads:
        if not 0 < load <= 100:
            raise InputError(f"A load of {load} is out of range: give a share, such as 0.5.")
    device, control = lab.testbed.device, RateControl(method=rate_control)
    size = size or device.size
    levels: list[tuple[float | None, float | str]] = []
    if rates:
        capacity = device.capacity_for(size)
        link_bps = lab.ports(PathRole.DEVICE, size, control)[0].link_bps
        for rate in rates:
            pps = Rate.parse(rate).pps(size, link_bps)
            levels.append((pps / capacity if pps and capacity else None, rate))
    else:
        levels += [(load, device.rate_for(load, size)) for load in loads]
    points = [
        (load, Traffic(rate=rate, pattern=pattern, size=size, duration=duration))
        for load, rate in levels
        for pattern in patterns
    ]
    for share, traffic in sweep(lab, points):
        labels = {"load": share, "device": device.name}
        finish = partial(_add_theory, lab, traffic, share)
        lab.measure(PathRole.DEVICE, traffic, control=control, labels=labels, finish=finish)


def _add_theory(lab: Lab, traffic: Traffic, load: float | None, trial: Trial) -> Conclusion:
    device = lab.testbed.device
    queue = device.queue if traffic.size == device.size else None
    if not queue or not load:
        return Conclusion()
    wait_ns = mean_wait(traffic.pattern.name, load, queue.service_time_ns)
    results = {
        "service_time_ns": queue.service_time_ns,
        "idle_latency_ns": queue.idle_latency_ns,
        "theory_ns": None if wait_ns is None else queue.idle_latency_ns + wait_ns,
    }
    return Conclusion(results=results)


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    measured = [trial for trial in drawable(trials) if trial.latency_ns]
    figures = [_figure(run, measured)] if measured else []
    return trial_sections(
        "Latency of the device", trials, COLUMNS, _introduction(measured), figures
    )


def _load(trial: Trial) -> float:
    """0 where the device has no known capacity."""
    return number_of(trial, "load") or 0


def _service_time_ns(trial: Trial) -> float:
    return number_of(trial, "service_time_ns") or 0


def _idle_latency_ns(trial: Trial) -> float:
    return number_of(trial, "idle_latency_ns") or 0


def _follows_md1(trial: Trial) -> bool:
    is_stable = 0 < _load(trial) < _HIGHEST_THEORY_LOAD
    return trial.pattern == "poisson" and _service_time_ns(trial) > 0 and is_stable


def _introduction(trials: list[Trial]) -> str:
    sentences = ["The device's latency by load and pattern, with its own forwarding time."]
    if any(map(_follows_md1, trials)):
        sentences.append(
            "A queue with a fixed service time never fills under CBR below its capacity, while "
            "Poisson arrivals wait as the M/D/1 model says."
        )
    if any(trial.offset_ns is None for trial in trials):
        sentences.append("Where no calibration applies, latency includes the tester's own.")
    elif trials:
        sentences.append("Latency is corrected by the calibration's offset.")
    return " ".join(sentences)


def _figure(run: Run, trials: list[Trial]) -> Chart:
    # A flood has no place on an axis of loads.
    trials = [trial for trial in trials if _load(trial)] or trials
    caption = "Latency by load and pattern."
    if any(map(_follows_md1, trials)):
        caption += " The dashed lines are theory, with no fitted parameter."
    panels = [_means(trials), _tails(run, trials)]
    panels += [_counter(trials, name) for name in trials[0].observed]
    return Chart("patterns", caption, run.source, panels, panel_inches=2.9)


def _level(trial: Trial) -> float:
    """Its load or, where the device has no known capacity, its rate in kpps."""
    return _load(trial) or (trial.rate_pps or trial.achieved_rate_pps or 0) / 1e3


def _level_label(trials: list[Trial]) -> str:
    return "load ρ" if _load(trials[0]) else "rate [kpps]"


def _patterns_of(trials: list[Trial]) -> list[str]:
    return list(dict.fromkeys(trial.pattern for trial in trials))


_theory_line = partial(Line, color="grey", stroke="dashed", width=0.9)


def _means(trials: list[Trial]) -> Panel:
    means = [(trial, trial.mean_latency_ns) for trial in trials if trial.mean_latency_ns]
    scale, unit = time_unit(max((mean.value for _, mean in means), default=0))
    are_many = len(trials) > _MOST_NAMED
    panel = Panel(
        Axis(_level_label(trials), low=0),
        Axis(f"mean latency [{unit}]", log=are_many and all(mean.value > 0 for _, mean in means)),
        title="Mean, with 95 % interval",
        legend="upper left",
        small_legend=are_many,
    )
    for index, pattern in enumerate(_patterns_of(trials)):
        points = [
            (_level(trial), mean.value / scale, mean.uncertainty / scale)
            for trial, mean in means
            if trial.pattern == pattern
        ]
        levels, values, errors = np.array(points).reshape(-1, 3).T
        panel.series += [
            Line(pattern, levels, values, y_errors=errors, stroke=None, marker=nth_marker(index)),
            Line(f"{pattern} uncertainty", levels, errors, stroke=None),
        ]
    stable = [_level(trial) for trial, _ in means if _level(trial) < 1]
    model = next(filter(_follows_md1, trials), None)
    if stable and model:
        loads = np.linspace(0, max(stable) + (1 - max(stable)) / 6, 100)
        waits = np.array([mean_wait("poisson", load, _service_time_ns(model)) for load in loads])
        panel.series.append(
            _theory_line("M/D/1 theory", loads, (_idle_latency_ns(model) + waits) / scale)
        )
    return panel


def _tails(run: Run, trials: list[Trial]) -> Panel:
    latencies = [trial.latency_ns for trial in trials if trial.latency_ns]
    right_ns = 1.1 * max(latency.p99_9 for latency in latencies)
    scale, unit = time_unit(right_ns / 10)
    patterns, levels = _patterns_of(trials), sorted(set(map(_level, trials)))
    panel = Panel(
        Axis(f"latency [{unit}]", low=-0.02 * right_ns / scale, high=right_ns / scale),
        Axis("share at or above", log=True, low=1e-3, high=1.3),
        title="Tail",
    )
    if len(trials) > _MOST_NAMED:
        # The legend of the means serves for the colours.
        lowest_ns = max(right_ns / 1e4, min(latency.p50 for latency in latencies))
        panel.x.log, panel.x.low = True, lowest_ns / 2 / scale
        panel.title = "Tail; darker is more load" if len(levels) > 1 else "Tail"
    else:
        panel.legend, panel.small_legend = "upper right", True
    for trial in trials:
        offset_ns = trial.offset_ns.value if trial.offset_ns else 0
        times_ns, shares = latency_survey(run, trial, offset_ns).histogram("latency").tail()
        level = f"ρ = {_load(trial):g}" if _load(trial) else f"{_level(trial):g} kpps"
        rank = (levels.index(_level(trial)) + 1) / len(levels)
        panel.series.append(
            Line(
                f"{trial.pattern}, {level}",
                times_ns / scale,
                shares,
                color=patterns.index(trial.pattern),
                opacity=0.35 + 0.65 * rank,
            )
        )
        if _follows_md1(trial):
            waits = np.linspace(0, right_ns, 120)
            theory = md1_wait_tail(waits, _load(trial), _service_time_ns(trial))
            x = (_idle_latency_ns(trial) + waits) / scale
            panel.series.append(_theory_line(f"M/D/1, {level}", x, theory, in_legend=False))
    return panel


def _counter(trials: list[Trial], name: str) -> Panel:
    panel = Panel(
        Axis(_level_label(trials)), Axis("in a second", low=0), title=f"The device's {name}"
    )
    for pattern in _patterns_of(trials):
        own = [trial for trial in trials if trial.pattern == pattern]
        points = sorted((_level(trial), trial.observed[name]) for trial in own)
        levels, rates = np.array(points).T
        panel.series.append(Line(pattern, levels, rates, marker="circle"))
    return panel
