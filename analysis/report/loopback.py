"""The figure of a loopback calibration."""

from ...schema.quantities import show_pps
from ...schema.table import show_estimate
from ...schema.trial import Trial
from ..store.runs import Run
from . import plots
from .figure import Figure, new_figure, note

INTRODUCTION = (
    "With no device in the path, all latency but any cable's is the tester's own. Its mean is the "
    "offset that later latencies are corrected by, and its spread is the noise floor."
)


def figures(run: Run, trials: list[Trial]) -> list[Figure]:
    caption = "Raw latency of the loopback. The offset is its mean without outliers"
    caption += ", less the time in the cable." if any(one.cable_m for one in trials) else "."
    with new_figure("loopback", caption, run.source, panels=len(trials)) as figure:
        for panel, trial in zip(figure.panels, trials, strict=True):
            latency = run.latency_survey(trial).histogram("latency")
            scale = plots.central_histogram(figure, panel, latency, "raw latency")
            panel.set_title(f"{trial.size}-byte frames at {show_pps(trial.rate_pps or 0)}")
            if trial.offset_ns:
                if not trial.cable_m:
                    panel.axvline(trial.offset_ns.value / scale, ymax=0.85, color="C1")
                note(panel, f"offset {show_estimate(trial.offset_ns)}")
    return [figure]
