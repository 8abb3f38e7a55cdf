"""Calibrates the tester: measures the latency that it reports with no device in the path."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..analysis.store.runs import Run
from ..calibration.loopback import MIN_SAMPLES, estimate_loopback
from ..calibration.record import Calibration, Point
from ..schema.cable import Cable, delay_ns
from ..schema.enums import PathRole, ReasonCode
from ..schema.errors import InputError
from ..schema.quantities import parse_length
from ..schema.rate_control import RateControl
from ..schema.spec import TrialSpec
from ..schema.timestamps import Timestamping
from ..schema.traffic import Traffic
from ..schema.trial import Conclusion, Trial
from ..schema.verdict import Reason
from .sweeps import once, sweep
from .trials.pipeline import TrialRunner

_MAX_PACKETS = 500_000
# Of more sizes than this, only the least and the greatest are calibrated.
_MOST_CALIBRATED_SIZES = 3


def offset_conclusion(run: Run, cables: Sequence[Cable], trial: Trial) -> Conclusion:
    """A loopback trial's `offset_ns`, without these cables' delay, and its `noise_ns`."""
    count = trial.latency_ns.count if trial.latency_ns else 0
    if count < MIN_SAMPLES:
        problem = f"Only {count} packets came back with stamps, and {MIN_SAMPLES} are needed"
        remedy = "check the loopback, or raise the rate or duration"
        return Conclusion(
            reasons=[Reason(code=ReasonCode.NO_PACKETS, problem=problem, remedy=remedy)]
        )
    samples = run.latency_file(trial)
    found = estimate_loopback(samples, trial.granularity_ns or 0, trial.stamp_uncertainty_ns)
    results = {
        "offset_ns": found.offset_ns.less(delay_ns(cables)),
        "noise_ns": found.noise_ns,
        "cable_m": sum(cable.length_m for cable in cables),
    }
    note = f"{found.outliers:,} outliers are no part of the offset and noise."
    return Conclusion(results=results, notes=[note] if found.outliers else [])


def point_of(trial: Trial) -> Point:
    return Point(
        size=trial.size,
        rate_pps=trial.rate_pps or trial.achieved_rate_pps,
        offset_ns=trial.offset_ns,
        noise_ns=trial.results["noise_ns"],
        granularity_ns=trial.granularity_ns,
    )


def measure_loopback(
    lab: TrialRunner,
    sizes: Sequence[int] | None,
    rates: Sequence[str] | None,
    duration: str,
    cable: str | None,
    control: RateControl,
    timestamping: Timestamping | None,
) -> Calibration | None:
    sizes = sizes or sorted({64, 1518, lab.testbed.device.size})
    loads = [
        Traffic(rate=rate, duration=duration, count=_MAX_PACKETS, size=size)
        for size in sizes
        for rate in dict.fromkeys(rates or lab.testbed.background[:2])
    ]
    path = lab.testbed.path(PathRole.LOOPBACK)
    cables = [Cable(length_m=parse_length(cable))] if cable else path.cables
    if not cables and lab.open(PathRole.LOOPBACK, sizes[0], control).tx.has_wire:
        raise InputError(
            "The loopback's cable is no part of the offset: give its length, as --cable 2m."
        )
    trials = []
    for load in sweep(lab, loads):
        spec = lab.spec(PathRole.LOOPBACK, load, control)
        spec = replace(spec, timestamping=timestamping, is_calibration=True)
        trials.append(lab.run_trial(spec, partial(offset_conclusion, lab.run, cables)))
    tester = lab.tester(lab.negotiator.latest)
    points = [
        point_of(trial)
        for trial in trials
        if trial.valid
        and (trial.tx_stamps, trial.rx_stamps) == (tester.tx_stamps, tester.rx_stamps)
    ]
    if not points:
        return None
    calibration = Calibration(tester=tester, cables=cables, points=points)
    lab.calibrations.add(calibration)
    return calibration


def calibrate_trial(lab: TrialRunner, spec: TrialSpec) -> None:
    """Measures the loopback for each of the trial's frame sizes that no calibration covers."""
    if not (lab.calibrations.may_measure and lab.testbed.loopback_serves(spec.path)):
        return
    negotiated = lab.negotiator.negotiate(spec, lab.testbed)
    tester, control = (
        lab.tester(negotiated),
        RateControl(method=negotiated.send.settled_control.method),
    )
    timestamping = replace(negotiated.timestamping, ptp_form=None)
    sizes = sorted({round(stream.sizes.mean) for stream in spec.traffic.streams()})
    for size in sizes if len(sizes) <= _MOST_CALIBRATED_SIZES else [sizes[0], sizes[-1]]:
        if not lab.calibrations.find(tester, size)[0] and (tester, size) not in lab.calibrated:
            # A loopback that fails is not tried again before each trial.
            lab.calibrated.append((tester, size))
            with lab.named(PathRole.LOOPBACK), once(lab):
                rates = lab.testbed.background[:1]
                measure_loopback(lab, [size], rates, "2s", None, control, timestamping)
