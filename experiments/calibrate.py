"""`gaplab calibrate loopback` and `cables`: runs that end in a calibration file."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from ..analysis.store.runs import write_json
from ..calibration.cables_file import CablesResult, fit_file
from ..calibration.record import FILE_NAME, Calibration, keep
from ..generators.cpus import Cpus
from ..schema.errors import GaplabError, InputError
from ..schema.model import Record
from ..schema.quantities import split_list
from ..schema.source import Source
from ..schema.statistics import Estimate
from ..schema.trial import Trial
from .cables import measure_cables
from .catalogue import find_experiment
from .lab import Lab
from .parameters import bind_parameters
from .runner import open_lab


class LoopbackResult(Record):
    """The figures are the first size's at the first rate; `trials` has all."""

    source: Source
    valid: bool
    offset_ns: Estimate
    noise_ns: float | None
    granularity_ns: float | None
    calibration: Calibration | None
    file: Path | None
    """Where experiments will find it, or else the run's own copy."""
    notes: list[str] = []
    path: Path = Field(alias="out")
    trials: list[Trial]


def _store(lab: Lab, calibration: Calibration, notes: list[str]) -> Path:
    write_json(own := lab.run.path / FILE_NAME, calibration)
    try:
        return keep(calibration)
    except OSError as error:
        notes.append(
            f"The calibration could not be kept for later runs ({error.filename}: {error.strerror}). "
            f"Give them --calibration {own}, or set XDG_DATA_HOME to a folder that you can write to."
        )
        return own


def calibrate_loopback(
    *,
    testbed: str = "veth",
    out: str | Path | None = None,
    seed: int | None = None,
    cpu: Cpus = None,
    stamps: str = "auto",
    quiet: bool = False,
    **parameters: object,
) -> LoopbackResult:
    """Measures the offset and noise floor of a testbed's loopback, and keeps them for experiments."""
    call = bind_parameters(find_experiment("loopback").function, parameters)
    notes: list[str] = []
    with (
        open_lab(
            "loopback",
            testbed=testbed,
            out=out,
            seed=seed,
            cpu=cpu,
            stamps=stamps,
            calibration="fresh",
            quiet=quiet,
        ) as lab,
        lab.named("loopback"),
    ):
        calibration = call(lab)
        file = _store(lab, calibration, notes) if calibration else None
    trials = lab.run.trials
    # The last attempt is the one that counts.
    first_point = (trials[0].size, trials[0].rate_pps)
    first = [trial for trial in trials if (trial.size, trial.rate_pps) == first_point][-1]
    if not first.offset_ns:
        raise GaplabError(f"There is no offset. {first.reasons[-1]}")
    return LoopbackResult(
        source=lab.run.source,
        calibration=calibration,
        file=file,
        notes=notes,
        path=lab.run.path,
        trials=trials,
        valid=first.valid,
        offset_ns=first.offset_ns,
        noise_ns=first.results["noise_ns"],
        granularity_ns=first.granularity_ns,
    )


def calibrate_cables(
    file: str | Path | None = None,
    *,
    granularity: str | None = None,
    tolerance: float = 0.01,
    out: str | Path | None = None,
    testbed: str | None = None,
    lengths: str | Sequence[str | float] | None = None,
    size: int = 64,
    duration: str = "2s",
    stamps: str = "auto",
    rate_control: str = "software",
    seed: int | None = None,
    quiet: bool = False,
) -> CablesResult:
    """Fits t = k + l / v, to a file or to a testbed's loopback with one cable after another.

    `granularity` is the stamps' step, and `tolerance` a length's share. Without `lengths`, it asks
    for each.
    """
    if (file is None) == (testbed is None):
        raise InputError("Give a file of lengths and latencies, or a --testbed to measure them on.")
    if file is not None:
        return fit_file(Path(file), granularity or "6.4ns", tolerance, out)
    listed = split_list(lengths) if isinstance(lengths, str) else lengths
    with (
        open_lab(
            "cables",
            testbed=str(testbed),
            out=out,
            seed=seed,
            stamps=stamps,
            calibration="fresh",
            quiet=quiet,
        ) as lab,
        lab.named("cables"),
    ):
        result = measure_cables(lab, listed, size, duration, rate_control, granularity, tolerance)
        if result.calibration:
            result.file = _store(lab, result.calibration, result.notes)
    return result
