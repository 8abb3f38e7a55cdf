"""Measures the loopback with one cable after another, and fits the offset and the cables' speed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np

from ..analysis.store.runs import write_json
from ..calibration.cables import fit_means
from ..calibration.cables_file import CablesResult, check_errors, result_of
from ..calibration.record import Calibration
from ..schema.cable import Cable
from ..schema.enums import PathRole
from ..schema.errors import InputError
from ..schema.quantities import parse_length
from ..schema.rate_control import RateControl
from ..schema.traffic import Traffic
from ..schema.trial import Conclusion, Trial
from .loopback import offset_conclusion, point_of
from .trials.pipeline import TrialRunner


def _connected_lengths(lab: TrialRunner, listed: Sequence[float]) -> Iterator[float]:
    """Gives each length once its cable is connected."""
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


def _with_length(lab: TrialRunner, length_m: float, trial: Trial) -> Conclusion:
    """The cable's delay stays in the offset, since it is what the fit is to find."""
    conclusion = offset_conclusion(lab.run, [], trial)
    conclusion.results["cable_m"] = length_m
    return conclusion


def _measure_cable(lab: TrialRunner, length_m: float, load: Traffic, control: RateControl) -> Trial:
    connect = lab.testbed.connect
    with lab.with_path(PathRole.LOOPBACK, connect(length_m)) if connect else nullcontext():
        # The link has been down, and the NICs must start again.
        lab.opener.close_ports()
        spec = lab.spec(PathRole.LOOPBACK, load, control)
        return lab.run_trial(spec, partial(_with_length, lab, length_m))


def fit_cables(
    lab: TrialRunner,
    lengths_m: Iterable[float],
    load: Traffic,
    control: RateControl,
    granularity_ns: float,
    tolerance: float,
) -> tuple[CablesResult, Calibration]:
    if not lab.open(PathRole.LOOPBACK, load.size, control).tx.has_wire:
        raise InputError(
            f"The testbed {lab.testbed.name} has no cable: use another, or give a file."
        )
    measured = []
    for length_m in lengths_m:
        trial = _measure_cable(lab, length_m, load, control)
        if trial.valid:
            measured.append((length_m, point_of(trial)))
        else:
            lab.progress.say(f"The {length_m:g} m cable is left out. {trial.reasons[0]}")
    measured.sort(key=lambda cable: cable[0])
    metres, points = [length_m for length_m, _ in measured], [point for _, point in measured]
    offsets = [point.offset_ns for point in points]
    fit = fit_means(np.array(metres), offsets, granularity_ns, tolerance)
    noisiest = max(points, key=lambda point: point.noise_ns)
    calibration = Calibration(
        tester=lab.tester(lab.negotiator.latest),
        cables=[Cable(length_m=length_m, tolerance=tolerance) for length_m in metres],
        velocity_factor=fit.velocity_factor,
        points=[noisiest.model_copy(update={"offset_ns": fit.offset_ns})],
    )
    return result_of(fit, lab.run.source), calibration


def measure_cables(
    lab: TrialRunner,
    lengths: Sequence[str | float] | None,
    size: int,
    duration: str,
    rate_control: str,
    granularity: str | None,
    tolerance: float,
) -> CablesResult:
    """Without `lengths`, it asks for each. The run stores the fit."""
    # A trial finds its timestamps' step, and whether that averages out.
    granularity_ns = check_errors(granularity or "0ns", tolerance)
    listed = [parse_length(length) for length in lengths or []]
    load = Traffic(rate=lab.testbed.background[0], size=size, duration=duration)
    control, lengths_m = RateControl(method=rate_control), _connected_lengths(lab, listed)
    result, calibration = fit_cables(lab, lengths_m, load, control, granularity_ns, tolerance)
    write_json(lab.run.path / "cables.json", result)
    return result.model_copy(update={"calibration": calibration}) if result.valid else result
