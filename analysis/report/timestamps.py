"""The figures of the timestamps experiment: one loopback, seen through each kind of stamps."""

import numpy as np

from ...schema.quantities import show_pps
from ...schema.trial import Trial
from ..statistics.names import stamps_name
from ..store.runs import Run
from . import plots
from .figure import Figure, new_figure

INTRODUCTION = (
    "The path is the same in every trial, so all that differs comes from the stamps. Calibration "
    "can remove an offset that holds steady under load, but not the spread."
)


def _against_load(run: Run, methods: dict[str, list[Trial]]) -> Figure:
    caption = "Raw latency under rising load. The band spans the 1st to the 99th percentile."
    with new_figure("timestamps", caption, run.source, panels=2, panel_height=2.6) as figure:
        middle, spread = figure.panels
        for colour, (name, trials) in enumerate(methods.items()):
            rates = [trial.achieved_rate_pps or trial.rate_pps or 0 for trial in trials]
            histograms = [run.latency_survey(trial).histogram("latency") for trial in trials]
            low, median, high = np.array(
                [[one.quantile_ns(share) for one in histograms] for share in (0.01, 0.5, 0.99)]
            )
            style = {"color": f"C{colour}", "marker": "so^vD"[colour % 5]}
            figure.line(middle, name, rates, median, **style)
            figure.keep(middle, f"{name} p1", rates, low)
            figure.keep(middle, f"{name} p99", rates, high)
            middle.fill_between(rates, low, high, color=f"C{colour}", alpha=0.2, linewidth=0)
            figure.line(spread, name, rates, [trial.noise_ns or 0 for trial in trials], **style)
        for panel, title, label in [(middle, "Median", "raw latency"), (spread, "Noise", "std")]:
            panel.set(title=title, xlabel="load [pps]", ylabel=f"{label} [ns]", xscale="log")
            panel.set_ylim(bottom=min(0, panel.get_ylim()[0]))
        middle.legend()
    return figure


def _histograms(run: Run, methods: dict[str, list[Trial]]) -> Figure:
    shown = [one for trials in methods.values() for one in (trials[0], trials[-1])]
    caption = "Raw latency at the lowest load and at the highest."
    with new_figure("timestamps-spread", caption, run.source, len(shown), 1.9) as figure:
        for panel, trial in zip(figure.panels, shown, strict=True):
            latency = run.latency_survey(trial).histogram("latency")
            plots.central_histogram(figure, panel, latency, "raw latency")
            panel.set_title(f"{stamps_name(trial)} at {show_pps(trial.rate_pps or 0)}")
    return figure


def figures(run: Run, trials: list[Trial]) -> list[Figure]:
    methods: dict[str, list[Trial]] = {}
    for trial in sorted(trials, key=lambda trial: trial.rate_pps or np.inf):
        methods.setdefault(stamps_name(trial), []).append(trial)
    return [_against_load(run, methods), _histograms(run, methods)]
