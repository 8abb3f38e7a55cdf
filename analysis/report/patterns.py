"""The figure of the patterns experiment: latency beside queueing theory."""

import numpy as np
from matplotlib.axes import Axes

from ...schema.trial import Trial
from ..store.runs import Run
from ..theory import md1_wait_tail, mean_wait
from .figure import Figure, new_figure, time_unit

_MOST_NAMED = 8
_HIGHEST_THEORY = 0.98
_THEORY = {"color": "0.25", "linestyle": "--", "linewidth": 0.9, "zorder": 1.9}


def _has_theory(trial: Trial) -> bool:
    """Whether the M/D/1 model says what it should give."""
    is_stable = trial.load and trial.load < _HIGHEST_THEORY
    return bool(trial.pattern == "poisson" and trial.service_time_ns and is_stable)


def introduction(trials: list[Trial]) -> str:
    sentences = ["The device's latency by load and pattern, with its own forwarding time."]
    if any(map(_has_theory, trials)):
        sentences.append(
            "A queue with a fixed service time never fills under CBR below its capacity, while "
            "Poisson arrivals wait as the M/D/1 model says."
        )
    corrected = [trial.offset_ns is not None for trial in trials if trial.latency_ns]
    if corrected and all(corrected):
        sentences.append("Latency is corrected by the calibration's offset.")
    elif corrected:
        sentences.append("Where no calibration applies, latency includes the tester's own.")
    return " ".join(sentences)


def _level(trial: Trial) -> float:
    """Its load or, where the device has no known capacity, its rate in kpps."""
    return trial.load or (trial.rate_pps or trial.achieved_rate_pps or 0) / 1e3


def _level_axis(trials: list[Trial]) -> str:
    return "load ρ" if trials[0].load else "rate [kpps]"


def _means(figure: Figure, panel: Axes, trials: list[Trial]) -> None:
    points = [(t.pattern, _level(t), t.mean_latency_ns) for t in trials if t.mean_latency_ns]
    scale, unit = time_unit(max((mean.value for *_, mean in points), default=0))
    for pattern, marker in zip(dict.fromkeys(t.pattern for t in trials), "so^vD" * 9, strict=False):
        own = [(load, mean.value, mean.uncertainty) for p, load, mean in points if p == pattern]
        loads, means, intervals = np.array(own).reshape(-1, 3).T
        figure.keep(panel, pattern, loads, means / scale, intervals / scale)
        figure.keep(panel, f"{pattern} uncertainty", loads, intervals / scale)
        panel.errorbar(loads, means / scale, intervals / scale, fmt=marker, label=pattern)
    stable = [load for _, load, _ in points if load < 1]
    if stable and any(map(_has_theory, trials)) and (service_time := trials[0].service_time_ns):
        loads = np.linspace(0, max(stable) + (1 - max(stable)) / 6, 100)
        waits = np.array([mean_wait("poisson", load, service_time) for load in loads])
        theory = (trials[0].idle_latency_ns + waits) / scale
        figure.line(panel, "M/D/1 theory", loads, theory, **_THEORY)
    panel.set(
        xlabel=_level_axis(trials),
        ylabel=f"mean latency [{unit}]",
        title="Mean, with 95 % interval",
    )
    panel.set_xlim(left=0)
    if len(trials) > _MOST_NAMED and all(mean.value > 0 for *_, mean in points):
        panel.set_yscale("log")
    panel.legend(loc="upper left", fontsize=7 if len(trials) > _MOST_NAMED else None)


def _tails(figure: Figure, panel: Axes, run: Run, trials: list[Trial]) -> None:
    right_ns = max(1.1 * trial.latency_ns.p99_9 for trial in trials if trial.latency_ns)
    lowest_ns = max(right_ns / 1e4, min(t.latency_ns.p50 for t in trials if t.latency_ns))
    scale, unit = time_unit(right_ns / 10)
    patterns = list(dict.fromkeys(trial.pattern for trial in trials))
    loads = sorted(set(map(_level, trials)))
    for trial in trials:
        offset = trial.offset_ns.value if trial.offset_ns else 0
        x, shares = run.latency_survey(trial, offset).histogram("latency").tail()
        strength = 0.35 + 0.65 * (loads.index(_level(trial)) + 1) / len(loads)
        style = {"color": f"C{patterns.index(trial.pattern)}", "alpha": strength}
        # With many patterns, the left panel's legend serves for the colours.
        level = f"ρ = {trial.load:g}" if trial.load else f"{_level(trial):g} kpps"
        name = f"{'_' if len(trials) > _MOST_NAMED else ''}{trial.pattern}, {level}"
        figure.line(panel, name, x / scale, shares, **style)
        if _has_theory(trial) and trial.load and trial.service_time_ns:
            waits = np.linspace(0, right_ns, 120)
            theory = md1_wait_tail(waits, trial.load, trial.service_time_ns)
            x = (trial.idle_latency_ns + waits) / scale
            figure.line(panel, f"_M/D/1, ρ = {trial.load:g}", x, theory, **_THEORY)
    panel.set(xlabel=f"latency [{unit}]", ylabel="share at or above", yscale="log")
    panel.set(xlim=(-0.02 * right_ns / scale, right_ns / scale), ylim=(1e-3, 1.3), title="Tail")
    if len(trials) > _MOST_NAMED:
        panel.set(
            xscale="log",
            xlim=(lowest_ns / 2 / scale, right_ns / scale),
            title="Tail; darker is more load" if len(loads) > 1 else "Tail",
        )
    else:
        panel.legend(loc="upper right", fontsize=7)


def _counter(figure: Figure, panel: Axes, trials: list[Trial], name: str) -> None:
    for pattern in dict.fromkeys(trial.pattern for trial in trials):
        own = sorted((_level(t), t.observed[name]) for t in trials if t.pattern == pattern)
        figure.line(panel, pattern, *np.array(own).T, marker="o")
    panel.set(xlabel=_level_axis(trials), ylabel="in a second", ylim=(0, None))
    panel.set_title(f"The device's {name}", parse_math=False)


def figures(run: Run, trials: list[Trial]) -> list[Figure]:
    if not (trials := [trial for trial in trials if trial.latency_ns]):
        return []
    # A flood has no place on an axis of loads.
    trials = [trial for trial in trials if trial.load] or trials
    caption = "Latency by load and pattern."
    if any(map(_has_theory, trials)):
        caption += " The dashed lines are theory, with no fitted parameter."
    counters = list(trials[0].observed)
    with new_figure("patterns", caption, run.source, 2 + len(counters), 2.9) as figure:
        _means(figure, figure.panels[0], trials)
        _tails(figure, figure.panels[1], run, trials)
        for panel, name in zip(figure.panels[2:], counters, strict=True):
            _counter(figure, panel, trials, name)
    return [figure]
