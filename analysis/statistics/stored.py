"""Results that lie on disk, as the findings that comparisons and figures take."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydantic import ConfigDict

from ...schema.errors import InputError
from ...schema.files import reading_json, write_anew
from ...schema.trial import Trial
from ..store.runs import Run, open_run
from .captures import Analysis, analyze_capture, describe
from .findings import Findings, explain_latency
from .offsets import Correction
from .options import CaptureOptions
from .shared import statistics_from
from .survey import survey

FINDINGS_FILE = "analysis.json"
# Software timestamps and most NICs count whole nanoseconds, though the samples have room for more.
_TRIAL_RESOLUTION_NS = 1

Result = Run | Findings


class TrialFindings(Analysis):
    valid: bool
    received: int
    """Of all packets, also where only probes have been analysed."""


class _SavedFindings(Findings):
    """With the keys that only `analyze` or only `latency` gives."""

    model_config = ConfigDict(extra="allow")


def is_valid(found: Findings) -> bool:
    """A file has no verdict, and counts as valid."""
    return not isinstance(found, TrialFindings) or found.valid


def trial_findings(run: Run, trial: Trial, probes: bool = True) -> TrialFindings:
    """With hardware timestamps, the `probes` have the latency, and all packets only the gaps."""
    of_probes = probes and trial.probes is not None
    path = run.latency_file(trial) if of_probes else run.samples_file(trial.number)
    if not path.exists():
        raise InputError(f"Trial {trial.number} {_why_no_samples(trial, of_probes)}.")
    expected = None if of_probes else run.expected(trial)
    correction = Correction(**dict(trial.correction_ns)) if trial.correction_ns else None
    offset_ns = correction.value if correction else 0
    read = partial(survey, path.absolute(), expected, offset_ns=offset_ns)
    found = read(seeks_periods=True)
    # Where there are probes, the step is theirs and says nothing of the other packets.
    step_ns = trial.granularity_ns if of_probes or not trial.probes else None
    step_ns = step_ns or _TRIAL_RESOLUTION_NS
    found.set_resolution(step_ns)
    latency = found.series.latency if found.series else None
    # The gaps between probes are not those of the load.
    statistics = statistics_from(None if of_probes else found, expected, latency, correction)
    analysis = TrialFindings.model_construct(
        **dict(describe(path, found, statistics, expected, step_ns)),
        valid=trial.valid,
        received=trial.packets.received,
    )
    analysis.name, analysis.source = f"{run.path.name}, trial {trial.number}", trial.source
    analysis.lost, analysis.first_time, analysis.last_time = trial.packets.lost, None, None
    analysis.notes += [f"NOT VALID. {reason}" for reason in trial.reasons]
    analysis.read_again = read
    if of_probes:
        analysis.rate_pps = analysis.periodic = None
    if found.series and latency:
        explain_latency(analysis, found.series.quantities, correction)
    return analysis


def _why_no_samples(trial: Trial, of_probes: bool) -> str:
    if of_probes:
        return "has no timestamps of its probes"
    kept = "has kept only its probes" if trial.probes else "only counted its packets"
    return f"{kept}, and has no samples"


def save_findings(folder: Path, results: Sequence[Findings]) -> Path:
    text = json.dumps({"results": [found.to_dict() for found in results]}, indent=1)
    write_anew(folder / FINDINGS_FILE, f"{text}\n".encode())
    return folder / FINDINGS_FILE


def _load_findings(file: Path) -> list[Result]:
    with reading_json(file, "is damaged: analyse its capture again") as stored:
        return [_SavedFindings.model_validate(found) for found in stored["results"]]


def _open(given: Result | str | Path) -> list[Result]:
    if isinstance(given, Run | Findings):
        return [given]
    path = Path(given)
    if path.is_file():
        return [analyze_capture(path, CaptureOptions())]
    if (path / FINDINGS_FILE).is_file() and not (path / "run.json").exists():
        return _load_findings(path / FINDINGS_FILE)
    return [open_run(path)]


def open_results(given: tuple[Result | str | Path, ...]) -> list[Result]:
    """A path is a stored run, the folder that `analyze` or `latency` wrote, or a capture."""
    return [result for source in given for result in _open(source)]


def name_of(result: Result) -> str:
    return result.path.resolve().name if isinstance(result, Run) else result.name
