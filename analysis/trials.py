"""A trial's statistics, from its stored samples."""

import math

from ..schema.trial import COVERAGE_95, Estimate, Trial
from .intervals import mean_of
from .runs import Run
from .stalls import tail_of
from .survey import Survey


def add_statistics(run: Run, trial: Trial, offset: Estimate | None) -> None:
    survey = run.survey(trial)
    if not (series := survey.series):
        return
    trial.rate_error, trial.gaps_ns = series.rate_error, series.gaps_ns
    trial.longest_silence_ns = series.longest_silence_ns
    if series.fit:
        trial.mse_ns2, trial.micro_bursts = series.fit.mse_ns2, series.fit.micro_bursts
        trial.gap_error_ns = series.fit.gap_error_ns
    if expected := run.expected(trial):
        trial.distance = survey.distance_from(expected)
    raw = run.latency_survey(trial) if trial.probes else survey
    if raw.series and raw.series.latency_ns:
        _add_latency(run, trial, raw, offset)


def _add_latency(run: Run, trial: Trial, raw: Survey, offset: Estimate | None) -> None:
    series = run.latency_survey(trial, offset.value).series if offset else raw.series
    assert series and series.latency_ns and raw.series
    trial.raw_latency_ns, trial.offset_ns = raw.series.latency_ns, offset
    meant = sum(trial.probes.outcomes.values()) if trial.probes else trial.packets.received
    trial.latency_ns, trial.stamp_yield = series.latency_ns, series.latency_ns.count / meant
    if not trial.probes:
        trial.granularity_ns = raw.histogram("latency").step_ns
        trial.stamp_uncertainty_ns = rounding_ns(trial.granularity_ns)
    if mean := mean_of(run.raw_latencies_ns(trial)):
        mean = mean.widened(trial.stamp_uncertainty_ns)
        unknown_ns = trial.probes.clock_bound_ns if trial.probes else 0
        trial.mean_latency_ns = mean.less(offset) if offset else mean.widened(unknown_ns)
    trial.negative_latencies = series.negative_latencies
    trial.tail = tail_of(run, trial, offset.value if offset else 0)
    if series.negative_latencies:
        trial.notes.append(f"{series.negative_latencies:,} latencies are negative, and kept.")


def rounding_ns(step_ns: float) -> float:
    """At 95 %, for a span between stamps of one clock, whose rounding need not average out."""
    return COVERAGE_95 * step_ns / math.sqrt(12)
