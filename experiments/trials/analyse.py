"""From a trial's stored raw data to its result. It sends nothing, and can be repeated."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic_core import to_jsonable_python

from ...analysis.statistics.samples import forget_departures, join_samples
from ...analysis.statistics.trials import statistics_of
from ...analysis.store.runs import Run, StillRunning, open_run
from ...calibration.probes import convert_probes
from ...schema.enums import ReasonCode
from ...schema.errors import GaplabError
from ...schema.trial import Conclusion, RawTrial, Trial
from ...schema.verdict import Reason
from . import interference

Finish = Callable[[Trial], Conclusion | None]
"""An experiment's own last word on a trial: it may add results or reasons."""
_TOO_SHORT = Reason(
    code=ReasonCode.CLOCK,
    problem="The trial was too short to compare the clocks",
    remedy="let it run longer",
)


def _analysed(run: Run, raw: RawTrial) -> Trial:
    trial = raw.trial.model_copy(deep=True)
    for parts in run.sample_parts(trial.number, trial.queues):
        join_samples(parts)
    has_samples = run.samples_file(trial.number).exists()
    if has_samples and not raw.shares_clock:
        forget_departures(run.samples_file(trial.number))
    timing = None
    if raw.clocks is not None and trial.probes:
        clocks = [np.reshape(readings, (-1, 3)) for readings in raw.clocks]
        timing = convert_probes(run, trial, clocks)
        trial.probes.clock_bound_ns = timing.clock_bound_ns
        if timing.is_too_short:
            trial.reasons.append(_TOO_SHORT)
    found = statistics_of(run, trial, raw.offset_ns, timing)
    flows = [
        flow.model_copy(update=dict(figures))
        for flow, figures in zip(trial.flows, found.flows, strict=True)
    ]
    trial = trial.model_copy(update=dict(found.statistics) | {"flows": flows})
    trial.offset_ns = trial.correction_ns
    trial.notes += found.notes
    if raw.judges_latency:
        trial.reasons += interference.latency_reasons(trial)
        trial.reasons += interference.send_call_reasons(raw, trial)
    trial.reasons += interference.loss_reasons(raw, run.folder(trial.number))
    return trial


def analyse(run: Run, raw: RawTrial, finish: Finish | None) -> Trial:
    """Stores the result. With no `finish`, a resumed run will analyse the trial once more."""
    try:
        trial = _analysed(run, raw)
        if conclusion := finish(trial) if finish else None:
            trial.results = to_jsonable_python(conclusion.results)
            trial.reasons += conclusion.reasons
            trial.notes += conclusion.notes
            for name, value in conclusion.results.items():
                setattr(trial, name, value)
    except (GaplabError, OSError, MemoryError) as error:
        cause = "there is not enough memory" if isinstance(error, MemoryError) else error
        raise GaplabError(
            f"Trial {raw.trial.number} could not be analysed ({str(cause).rstrip('.')}). Its raw "
            f"data is stored: remove the cause, and run `gaplab report {run.path}`."
        ) from error
    trial.is_concluded = finish is not None
    run.add(trial)
    return trial


def finish_analysis(folder: str | Path) -> Run:
    """Analyses those of a stored run's trials whose analysis failed or was cut off."""
    run = open_run(folder)
    # A run that is still going on analyses its own.
    with suppress(StillRunning), run.locked():
        for raw in run.unanalysed():
            analyse(run, raw, None)
    return run
