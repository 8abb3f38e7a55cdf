"""Results that lie on disk, as the findings that comparisons and figures take."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ...schema.errors import InputError
from ...schema.files import reading_json, write_anew
from ...schema.trial import Trial
from ..store.runs import Run, open_run
from .captures import Analysis, analyze, describe
from .findings import Findings
from .offsets import Correction
from .survey import survey

FINDINGS_FILE = "analysis.json"
# Software stamps and most NICs count whole nanoseconds, though the samples have room for more.
_TRIAL_RESOLUTION_NS = 1

Result = Run | Findings


class TrialFindings(Analysis):
    valid: bool
    received: int
    """Of all packets, also where only probes have been analysed."""


def is_valid(found: Findings) -> bool:
    """A file has no verdict, and counts as valid."""
    return not isinstance(found, TrialFindings) or found.valid


def analyze_trial(run: Run, trial: Trial, *, probes: bool = True) -> TrialFindings:
    """A stored trial as `analyze` gives a capture, with intervals, samples and figures.

    With hardware stamps, the `probes` have the latency, and all the packets only the gaps.
    """
    path, expected = run.samples_file(trial.number), run.expected(trial)
    if is_sampled := probes and trial.probes:
        path, expected = run.latency_file(trial), None
    if not path.exists():
        kept = "has kept only its probes" if trial.probes else "only counted its packets"
        lack = "has no stamps of its probes" if is_sampled else f"{kept}, and has no samples"
        raise InputError(f"Trial {trial.number} {lack}.")
    # A loopback's offset is its result, and is not taken off.
    offset = trial.offset_ns if trial.latency_ns != trial.raw_latency_ns else None
    read = partial(survey, path.absolute(), expected, offset_ns=offset.value if offset else 0)
    found = read(seeks_periods=True)
    # Where there are probes, the step is theirs and says nothing of the other packets.
    step_ns = trial.granularity_ns if is_sampled or not trial.probes else None
    described = describe(path, found, expected, step_ns or _TRIAL_RESOLUTION_NS)
    analysis = TrialFindings.model_construct(
        **dict(described), valid=trial.valid, received=trial.packets.received
    )
    analysis.name, analysis.source = f"{run.path.name}, trial {trial.number}", trial.source
    analysis.lost, analysis.first_time, analysis.last_time = trial.packets.lost, None, None
    analysis.notes += [f"NOT VALID. {reason}" for reason in trial.reasons]
    analysis.read_again = read
    if is_sampled:
        analysis.gaps_ns = analysis.gaps_intervals_ns = analysis.gaps_left_out = None
        analysis.rate_pps = analysis.micro_bursts = None
        analysis.periodic = {
            k: v for k, v in (analysis.periodic or {}).items() if k != "gaps"
        } or None
    if found.series and found.series.latency_ns:
        analysis.take_latency(found.series.quantities)
        analysis.take_offset(Correction(**offset.to_dict()) if offset else None)
    return analysis


def save_findings(folder: Path, results: Sequence[Findings]) -> Path:
    text = json.dumps({"results": [one.to_dict() for one in results]}, indent=1)
    write_anew(folder / FINDINGS_FILE, f"{text}\n".encode())
    return folder / FINDINGS_FILE


def _load_findings(file: Path) -> list[Result]:
    with reading_json(file, "is damaged: analyse its capture again") as stored:
        return [Findings.model_validate(one) for one in stored["results"]]


def _open(given: Result | str | Path) -> list[Result]:
    if isinstance(given, Run | Findings):
        return [given]
    if (path := Path(given)).is_file():
        return [analyze(path, quiet=True)]
    if (path / FINDINGS_FILE).is_file() and not (path / "run.json").exists():
        return _load_findings(path / FINDINGS_FILE)
    return [open_run(path)]


def open_results(given: tuple[Result | str | Path, ...]) -> list[Result]:
    """A path is a stored run, the folder that `analyze` or `latency` wrote, or a capture."""
    return [result for one in given for result in _open(one)]


def name_of(result: Result) -> str:
    return result.path.resolve().name if isinstance(result, Run) else result.name
