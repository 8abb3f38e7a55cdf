"""Calibrates the tester: the latency that it reports with no device in the path."""

from collections.abc import Sequence
from functools import partial

from gaplab.calibration.loopback import MIN_SAMPLES, estimate_loopback
from gaplab.calibration.record import Calibration, Point
from gaplab.experiments.lab import Lab
from gaplab.experiments.sweeps import once, sweep
from gaplab.generators.methods import RateControl
from gaplab.schema.cable import Cable, delay_ns
from gaplab.schema.enums import ReasonCode
from gaplab.schema.errors import InputError
from gaplab.schema.quantities import parse_length
from gaplab.schema.traffic import Traffic
from gaplab.schema.trial import Trial
from gaplab.schema.verdict import Reason

_MAX_PACKETS = 500_000


def experiment(
    lab: Lab,
    sizes: Sequence[int] | None = None,
    rate: Sequence[str] | None = None,
    duration: str = "2s",
    cable: str | None = None,
    rate_control: str = "software",
) -> Calibration | None:
    sizes = sizes or sorted({64, 1518, lab.testbed.device.size})
    rates = rate or lab.testbed.background[:2]
    loads = [
        Traffic(rate=one, duration=duration, count=_MAX_PACKETS, size=size)
        for size in sizes
        for one in dict.fromkeys(rates)
    ]
    control = RateControl(method=rate_control)
    cables = [Cable(length_m=parse_length(cable))] if cable else lab.testbed.path("loopback").cables
    if not cables and lab.ports("loopback", sizes[0], control)[0].has_wire:
        raise InputError(
            "The loopback's cable is no part of the offset: give its length, as --cable 2m."
        )
    finish = partial(add_offset, lab, cables)
    trials = [
        lab.measure("loopback", load, control=control, finish=finish) for load in sweep(lab, loads)
    ]
    tester = lab.tester(trials[-1].rate_control)
    points = [point_of(trial) for trial in trials if trial.valid and trial.stamps == tester.stamps]
    if not points:
        return None
    lab.calibrations.add(calibration := Calibration(tester=tester, cables=cables, points=points))
    return calibration


def add_offset(lab: Lab, cables: Sequence[Cable], trial: Trial) -> None:
    if (count := trial.latency_ns.count if trial.latency_ns else 0) < MIN_SAMPLES:
        problem = f"Only {count} packets came back with stamps, and {MIN_SAMPLES} are needed"
        remedy = "check the loopback, or raise the rate or duration"
        trial.reasons.append(Reason(code=ReasonCode.NO_PACKETS, problem=problem, remedy=remedy))
        return
    samples = lab.run.latency_file(trial)
    found = estimate_loopback(samples, trial.granularity_ns or 0, trial.stamp_uncertainty_ns)
    trial.offset_ns = found.offset_ns.less(delay_ns(cables))
    trial.noise_ns, trial.cable_m = found.noise_ns, sum(cable.length_m for cable in cables)
    if found.outliers:
        trial.notes.append(f"{found.outliers:,} outliers are no part of the offset and noise.")


def point_of(trial: Trial) -> Point:
    figures = trial.model_dump(include={"size", "offset_ns", "noise_ns", "granularity_ns"})
    return Point(rate_pps=trial.rate_pps or trial.achieved_rate_pps, **figures)


def calibrate_for(
    lab: Lab, path: str, traffic: Traffic, control: RateControl, size: int | None = None
) -> None:
    """Measures the loopback now, if that will serve `path` and no calibration does."""
    plan, stamps = lab.prepare(path, traffic, control)
    size = size or traffic.size
    if lab.calibrations.find(lab.tester(plan.method), size)[0]:
        return
    if lab.calibrations.may_measure and lab.testbed.loopback_serves(path):
        with lab.named("loopback"), lab.stamping(stamps.asked), once(lab):
            experiment(lab, [size], lab.testbed.background[:1], rate_control=plan.method)
