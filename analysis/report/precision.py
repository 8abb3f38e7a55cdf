"""The figures of the precision experiment."""

from ...schema.quantities import show_pps
from ...schema.table import show_mse
from ...schema.trial import Trial
from ..statistics.names import contender
from ..store.runs import Run
from . import plots
from .figure import Figure, new_figure, note

INTRODUCTION = (
    "Each gap between two arrivals is compared with the gap that the schedule intended. The median "
    "error shows the usual precision; the mean squared error (MSE) is ruled by the rare stalls."
)


def _load(trial: Trial) -> str:
    return f"{trial.pattern}, {show_pps(trial.rate_pps) if trial.rate_pps else 'max'}"


def _name(trial: Trial) -> str:
    return contender(trial) + ("" if trial.valid else " (not valid)")


def figures(run: Run, trials: list[Trial]) -> list[Figure]:
    # The last attempt at each, in the order of the loads.
    shown = {(_load(t), contender(t)): t for t in trials if t.gaps_ns and not t.searching}
    loads = list(dict.fromkeys(load for load, _ in shown))
    trials = sorted(shown.values(), key=lambda trial: loads.index(_load(trial)))
    if not trials:
        return []
    surveys = {trial.number: run.survey(trial) for trial in trials}
    kinds = {
        "their error for CBR" if t.pattern == "cbr" and t.rate_pps else "the gaps themselves"
        for t in trials
    }
    caption = f"Gaps at the far end: {', and else '.join(sorted(kinds, reverse=True))}."
    with new_figure("precision", caption, run.source, panels=len(trials), panel_height=2) as gaps:
        for panel, trial in zip(gaps.panels, trials, strict=True):
            survey, expected = surveys[trial.number], run.expected(trial)
            if trial.pattern == "cbr" and expected:
                plots.central_histogram(gaps, panel, survey.histogram("gap_errors"), "gap error")
            else:
                plots.gap_histogram(gaps, panel, survey, expected)
            panel.set_title(f"{_name(trial)}: {_load(trial)}")
            note(panel, f"MSE {show_mse(trial.mse_ns2)}")
    judged = [trial for trial in trials if trial.gap_error_ns]
    if not (loads := list(dict.fromkeys(map(_load, judged)))):
        return [gaps]
    caption = "How often a gap is wrong by at least a given time, outliers included."
    with new_figure("precision-tail", caption, run.source, panels=len(loads)) as tails:
        names = list(dict.fromkeys(map(contender, judged)))
        for panel, load in zip(tails.panels, loads, strict=True):
            own = [trial for trial in judged if _load(trial) == load]
            errors = {_name(t): surveys[t.number].histogram("gap_errors").absolute() for t in own}
            colours = [f"C{names.index(contender(trial))}" for trial in own]
            plots.tail(tails, panel, errors, "|gap error|", log_x=True, colours=colours)
            panel.set_title(load)
    return [gaps, tails]
