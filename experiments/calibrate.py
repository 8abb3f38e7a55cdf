"""`gaplab calibrate loopback` and `cables`: runs that end in a calibration file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import Field

from ..analysis.store.runs import write_json
from ..calibration.cables import fit_means
from ..calibration.cables_file import CablesResult, check_errors, fit_file, result_of
from ..calibration.record import FILE_NAME, Calibration, keep
from ..generators.methods import RateControl
from ..generators.plan import Cpus
from ..schema.cable import Cable
from ..schema.errors import GaplabError, InputError
from ..schema.model import Record
from ..schema.quantities import parse_length, split_list
from ..schema.source import Source
from ..schema.statistics import Estimate
from ..schema.traffic import Traffic
from ..schema.trial import Trial
from . import loopback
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
    call = bind_parameters(loopback.experiment, parameters)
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
    first = [
        one for one in trials if (one.size, one.rate_pps) == (trials[0].size, trials[0].rate_pps)
    ][-1]
    if not first.offset_ns:
        raise GaplabError(f"There is no offset. {first.reasons[-1]}")
    figures = first.model_dump(include={"valid", "offset_ns", "noise_ns", "granularity_ns"})
    return LoopbackResult(
        source=lab.run.source,
        calibration=calibration,
        file=file,
        notes=notes,
        path=lab.run.path,
        trials=trials,
        **figures,
    )


def measure_cables(
    lab: Lab,
    lengths: Iterable[str | float],
    load: Traffic,
    control: RateControl,
    granularity_ns: float,
    tolerance: float,
) -> tuple[CablesResult, Calibration]:
    """Takes each length when its cable is connected."""
    bed, trials = lab.testbed, []
    if not lab.ports("loopback", load.size, control)[0].has_wire:
        raise InputError(f"The testbed {bed.name} has no cable: use another, or give a file.")
    for length_m in map(parse_length, lengths):
        if bed.connect:
            lab.testbed = replace(bed, paths={"loopback": bed.connect(length_m)})
        # The link has been down, and the NICs must start again.
        lab.bench.forget_ports()
        finish = partial(_note_cable, lab, length_m)
        trial = lab.measure("loopback", load, control=control, finish=finish)
        if trial.valid:
            trials.append(trial)
        else:
            lab.progress.say(f"The {length_m:g} m cable is left out. {trial.reasons[0]}")
    trials.sort(key=lambda trial: trial.cable_m or 0)
    points = [loopback.point_of(trial) for trial in trials]
    metres = np.array([trial.cable_m for trial in trials])
    fit = fit_means(metres, [one.offset_ns for one in points], granularity_ns, tolerance)
    noisiest = max(points, key=lambda point: point.noise_ns)
    calibration = Calibration(
        tester=lab.tester(trials[-1].rate_control),
        cables=[Cable(length_m=one, tolerance=tolerance) for one in metres],
        velocity_factor=fit.velocity_factor,
        points=[noisiest.model_copy(update={"offset_ns": fit.offset_ns})],
    )
    return result_of(fit, lab.run.source), calibration


def _note_cable(lab: Lab, length_m: float, trial: Trial) -> None:
    """The cable's delay stays in, since it is what the fit is to find."""
    loopback.add_offset(lab, [], trial)
    trial.cable_m = length_m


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
    # A trial finds its stamps' step, and whether it averages out.
    granularity_ns, control = (
        check_errors(granularity or "0ns", tolerance),
        RateControl(method=rate_control),
    )
    listed = [
        *map(parse_length, split_list(lengths) if isinstance(lengths, str) else lengths or [])
    ]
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
        load = Traffic(rate=lab.testbed.background[0], size=size, duration=duration)
        guided = _guide(lab, listed)
        result, calibration = measure_cables(lab, guided, load, control, granularity_ns, tolerance)
        write_json(lab.run.path / "cables.json", result)
        if result.valid:
            result.file, result.calibration = _store(lab, calibration, result.notes), calibration
    return result


def _guide(lab: Lab, listed: Sequence[float]) -> Iterable[float]:
    for length_m in listed:
        if not lab.testbed.connect:
            lab.progress.ask(f"Connect the {length_m:g} m cable, and press Enter. ")
        yield length_m
    question = "Connect a cable and type its length, such as 2m, or press Enter to end: "
    while not listed and (typed := lab.progress.ask(question)):
        try:
            length_m = parse_length(typed)
        except InputError as error:
            lab.progress.say(str(error))
        else:
            yield length_m
