"""The figures of the precision experiment."""

from ...schema.quantities import show_pps
from ...schema.trial import Trial
from ..runs import Run
from ..tables import show_mse
from . import plots
from .figure import Figure, new_figure, note

INTRODUCTION = (
    "Each gap between two arrivals is compared with the gap that the schedule intended. The median "
    "error shows the usual precision; the mean squared error (MSE) is ruled by the rare stalls."
)


def _label(trial: Trial) -> str:
    return f"{trial.pattern}, {show_pps(trial.rate_pps) if trial.rate_pps else 'max'}"


def figures(run: Run, trials: list[Trial]) -> list[Figure]:
    surveys = [run.survey(trial) for trial in trials]
    caption = (
        "Gaps at the far end: their error for CBR, and the gaps themselves for other patterns."
    )
    with new_figure("precision", caption, run.source, panels=len(trials)) as gaps:
        for panel, trial, survey in zip(gaps.panels, trials, surveys, strict=True):
            if trial.rate_pps and trial.pattern == "cbr":
                plots.central_histogram(gaps, panel, survey.histogram("gap_errors"), "gap error")
            elif trial.rate_pps and trial.pattern == "poisson":
                plots.poisson_histogram(gaps, panel, survey.histogram("gaps"), 1e9 / trial.rate_pps)
            else:
                plots.central_histogram(gaps, panel, survey.histogram("gaps"), "gap")
            panel.set_title(_label(trial))
            note(panel, f"MSE {show_mse(trial.mse_ns2)}")
    errors = {
        _label(trial): survey.histogram("gap_errors").absolute()
        for trial, survey in zip(trials, surveys, strict=True)
        if trial.gap_error_ns
    }
    if not errors:
        return [gaps]
    caption = "How often a gap is wrong by at least a given time, outliers included."
    with new_figure("precision-tail", caption, run.source) as tail:
        plots.tail(tail, tail.panels[0], errors, "|gap error|", log_x=True)
    return [gaps, tail]
