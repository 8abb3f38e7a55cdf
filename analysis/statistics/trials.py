"""A trial's statistics, from its stored samples."""

import math

from ...schema.statistics import COVERAGE_95, Estimate, Tail
from ...schema.trial import Trial
from ..store.runs import Run
from .flows import set_flow_latencies
from .latencies import Latencies, analyse_latencies, less_offset
from .stalls import latency_options
from .survey import survey


def add_statistics(run: Run, trial: Trial, offset: Estimate | None) -> None:
    """Needs only the trial and its stored files, and may be repeated."""
    if run.samples_file(trial.number).exists():
        _add_gaps(run, trial)
    if not (file := run.latency_file(trial)).exists():
        return
    options = latency_options(run, trial) | {"offset_ns": offset.value if offset else 0}
    if found := analyse_latencies(file, options):
        _add_latency(trial, found, offset)
        flows = [flow for flow in trial.flows if not flow.reverse]
        if len(flows) == 1:
            flows[0].offset_ns = offset
        set_flow_latencies(flows, found)


def _add_gaps(run: Run, trial: Trial) -> None:
    expected = run.expected(trial)
    gaps = survey(run.samples_file(trial.number), expected, skips_latency=True)
    if not (series := gaps.series):
        return
    trial.rate_error, trial.gaps_ns = series.rate_error, series.gaps_ns
    trial.longest_silence_ns = series.longest_silence_ns
    if series.fit:
        trial.mse_ns2, trial.micro_bursts = series.fit.mse_ns2, series.fit.micro_bursts
        trial.gap_error_ns = series.fit.gap_error_ns
    if expected:
        trial.distance = gaps.distance_from(expected)


def _add_latency(trial: Trial, found: Latencies, offset: Estimate | None) -> None:
    trial.raw_latency_ns, trial.offset_ns = found.measured, offset
    trial.latency_ns = less_offset(found.measured, offset)
    meant = sum(trial.probes.outcomes.values()) if trial.probes else trial.packets.received
    trial.stamp_yield = found.measured.count / meant
    if not trial.probes:
        trial.granularity_ns, trial.stamp_uncertainty_ns = found.step_ns, rounding_ns(found.step_ns)
    if found.mean:
        mean = found.mean.widened(trial.stamp_uncertainty_ns)
        unknown_ns = trial.probes.clock_bound_ns if trial.probes else 0
        trial.mean_latency_ns = mean.less(offset) if offset else mean.widened(unknown_ns)
    trial.tail = Tail(
        touched=found.measured.count - (found.untouched.count if found.untouched else 0),
        untouched_ns=found.untouched and less_offset(found.untouched, offset),
        least_ns=less_offset(found.least, offset),
        slowest=found.slowest,
        slowest_touched=found.slowest_touched,
    )
    trial.negative_latencies = found.negative
    note = f"{found.negative:,} latencies are negative, and kept."
    if found.negative and note not in trial.notes:
        trial.notes.append(note)


def rounding_ns(step_ns: float) -> float:
    """At 95 %, for a span between stamps of one clock, whose rounding need not average out."""
    return COVERAGE_95 * step_ns / math.sqrt(12)
