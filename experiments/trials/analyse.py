"""From a trial's stored raw data to its stored result. It sends nothing, and can be repeated."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from pydantic_core import to_jsonable_python

from ...analysis.statistics.samples import forget_departures, join_samples
from ...analysis.statistics.trials import statistics_of
from ...analysis.store.runs import Run, StillRunning
from ...calibration.probes import convert_probes
from ...schema.errors import GaplabError
from ...schema.trial import Conclusion, RawTrial, Trial
from .judge import judge_statistics

Finish = Callable[[Trial], Conclusion | None]
"""An experiment's own last word on a trial."""


def add_nothing(trial: Trial) -> None:
    return None


@dataclass(frozen=True)
class _Analysed:
    trial: Trial
    """With its statistics, on which there is no verdict yet."""
    has_too_few_clock_readings: bool


def _analyse(run: Run, raw: RawTrial) -> _Analysed:
    trial, timing = raw.trial, None
    for parts in run.sample_parts(trial.number, trial.queues):
        join_samples(parts)
    samples = run.samples_file(trial.number)
    if samples.exists() and not raw.shares_clock:
        forget_departures(samples)
    probes = trial.probes
    if probes and raw.clocks is not None:
        timing = convert_probes(run, trial, [np.reshape(clock, (-1, 3)) for clock in raw.clocks])
        probes = probes.model_copy(update={"clock_bound_ns": timing.clock_bound_ns})
    found = statistics_of(run, trial, raw.correction_ns, timing)
    flows = [
        flow.model_copy(update=dict(figures))
        for flow, figures in zip(trial.flows, found.flows, strict=True)
    ]
    others = {"flows": flows, "probes": probes, "notes": [*trial.notes, *found.notes]}
    analysed = trial.model_copy(update=dict(found.statistics) | others)
    return _Analysed(analysed, bool(timing and timing.is_too_short))


def _with(trial: Trial, conclusion: Conclusion) -> Trial:
    added = {
        "results": trial.results | to_jsonable_python(conclusion.results),
        "reasons": [*trial.reasons, *conclusion.reasons],
        "notes": [*trial.notes, *conclusion.notes],
    }
    return trial.model_copy(update=added)


def conclude_trial(run: Run, raw: RawTrial, finish: Finish | None) -> Trial:
    """Analyses, judges and stores it. With no `finish`, a resumed run will do so once more."""
    try:
        analysed = _analyse(run, raw)
        reasons = judge_statistics(
            raw, analysed.trial, run.folder(raw.trial.number), analysed.has_too_few_clock_readings
        )
        trial = _with(analysed.trial, Conclusion(reasons=reasons))
        if finish:
            trial = _with(trial, finish(trial) or Conclusion())
    except (GaplabError, OSError, MemoryError) as error:
        cause = "there is not enough memory" if isinstance(error, MemoryError) else error
        raise GaplabError(
            f"Trial {raw.trial.number} could not be analysed ({str(cause).rstrip('.')}). Its raw "
            f"data is stored: remove the cause, and run `gaplab report {run.path}`."
        ) from error
    trial = trial.model_copy(update={"is_concluded": finish is not None})
    run.add(trial)
    return trial


def conclude_unanalysed(run: Run) -> None:
    # A run that is still going on analyses its own.
    with suppress(StillRunning), run.locked():
        for raw in run.unanalysed():
            conclude_trial(run, raw, None)
