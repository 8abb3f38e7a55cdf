"""Calibrates the tester: the latency that it reports with no device in the path."""

from collections.abc import Sequence

from ..calibration.loopback import MIN_SAMPLES, estimate_loopback
from ..schema.traffic import Traffic
from ..schema.trial import Trial
from ..schema.verdict import Reason
from .lab import Lab


def experiment(
    lab: Lab, sizes: Sequence[int] = (64,), rate: str = "5kpps", duration: str = "2s"
) -> None:
    def add_offset(trial: Trial) -> None:
        if trial.packets.received < MIN_SAMPLES:
            problem = (
                f"Only {trial.packets.received} packets came back, and {MIN_SAMPLES} are needed"
            )
            remedy = "check the loopback, or raise the rate or duration"
            trial.reasons.append(Reason(code="no-packets", problem=problem, remedy=remedy))
            return
        step_ns = lab.run.survey(trial).histogram("latency").step_ns
        found = estimate_loopback(lab.run.raw_latencies_ns(trial), step_ns)
        trial.offset_ns, trial.noise_ns = found.offset_ns, found.noise_ns
        if found.outliers:
            trial.notes.append(f"{found.outliers:,} outliers are no part of the offset and noise.")

    for traffic in [Traffic(rate=rate, duration=duration, size=size) for size in sizes]:
        lab.measure("loopback", traffic, finish=add_offset)
