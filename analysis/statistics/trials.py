"""A trial's statistics, from its stored samples. Nothing here changes a trial or a file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...schema.statistics import (
    COVERAGE_95,
    Estimate,
    FlowStatistics,
    ProbeTiming,
    Tail,
    TrialStatistics,
)
from ...schema.trial import Trial
from ..store.runs import Run
from .latencies import Latencies, analyse_latencies, less_offset
from .shared import latency_notes, statistics_from
from .stalls import latency_options
from .survey import Survey, survey


@dataclass(frozen=True)
class TrialAnalysis:
    statistics: TrialStatistics
    flows: list[FlowStatistics]
    """In the order of the trial's."""
    notes: list[str]


def statistics_of(
    run: Run, trial: Trial, correction: Estimate | None, probes: ProbeTiming | None = None
) -> TrialAnalysis:
    """`correction` is taken off the latency. Hardware probes must have been converted first."""
    arrivals = gap_survey(run, trial) if run.samples_file(trial.number).exists() else None
    latencies = _latencies(run, trial, correction)
    shared = statistics_from(
        arrivals,
        run.expected(trial) if arrivals else None,
        latencies.latency if latencies else None,
        correction,
    )
    # Without samples, the longest silence is the one that the receiver saw.
    figures = {"longest_silence_ns": trial.longest_silence_ns} | {
        name: value for name, value in shared if value is not None
    }
    if probes:
        figures |= _timing_figures(probes)
    if latencies:
        figures |= _latency_figures(trial, latencies, correction, probes)

    corrections = [flow.offset_ns for flow in trial.flows if not flow.reverse]
    if latencies and len(corrections) == 1:
        corrections = [correction]
    by_direction = {
        False: iter(_flow_statistics(latencies, corrections)),
        True: iter(_reverse_flow_statistics(run, trial)),
    }
    flows = [next(by_direction[flow.reverse]) for flow in trial.flows]
    return TrialAnalysis(TrialStatistics.model_validate(figures), flows, [*latency_notes(shared)])


def gap_survey(run: Run, trial: Trial) -> Survey:
    """The gaps between a trial's arrivals, beside its schedule."""
    return survey(run.samples_file(trial.number), run.expected(trial), skips_latency=True)


def latency_survey(run: Run, trial: Trial, offset_ns: float = 0) -> Survey:
    return survey(run.latency_file(trial), offset_ns=offset_ns)


def rounding_ns(step_ns: float) -> float:
    """At 95 %, for a span between timestamps of one clock, whose rounding need not average out."""
    return COVERAGE_95 * step_ns / math.sqrt(12)


def _timing_figures(timing: ProbeTiming) -> dict[str, object]:
    return {"granularity_ns": timing.granularity_ns, "stamp_uncertainty_ns": timing.uncertainty_ns}


def _latencies(run: Run, trial: Trial, correction: Estimate | None) -> Latencies | None:
    file = run.latency_file(trial)
    if not file.exists():
        return None
    offset_ns = correction.value if correction else 0
    return analyse_latencies(file, latency_options(run, trial) | {"offset_ns": offset_ns})


def _latency_figures(
    trial: Trial, found: Latencies, correction: Estimate | None, probes: ProbeTiming | None
) -> dict[str, object]:
    timing = probes or ProbeTiming(
        granularity_ns=found.step_ns, uncertainty_ns=rounding_ns(found.step_ns)
    )
    mean = None
    if found.mean:
        mean = found.mean.widened(timing.uncertainty_ns)
        mean = mean.less(correction) if correction else mean.widened(timing.clock_bound_ns)
    candidates = sum(trial.probes.outcomes.values()) if trial.probes else trial.packets.received
    return _timing_figures(timing) | {
        "stamp_yield": found.measured.count / candidates,
        "raw_latency_ns": found.measured,
        "correction_ns": correction,
        "mean_latency_ns": mean,
        "tail": Tail(
            touched=found.measured.count - (found.untouched.count if found.untouched else 0),
            untouched_ns=found.untouched and less_offset(found.untouched, correction),
            least_ns=less_offset(found.least, correction),
            slowest=found.slowest,
            slowest_touched=found.slowest_touched,
        ),
    }


def _flow_statistics(
    found: Latencies | None, corrections: Sequence[Estimate | None], has_stall_log: bool = True
) -> list[FlowStatistics]:
    """Takes the latencies of one direction, and the correction of each of its flows."""
    if not found or not corrections:
        return [FlowStatistics(offset_ns=correction) for correction in corrections]
    flows = []
    latencies = [found] if len(corrections) == 1 else found.flows
    for own, correction in zip(latencies, corrections, strict=True):
        flows.append(
            FlowStatistics(
                offset_ns=correction,
                latency_ns=own and less_offset(own.measured, correction),
                least_ns=less_offset(own.least, correction) if own and has_stall_log else None,
            )
        )
    return flows


def _reverse_flow_statistics(run: Run, trial: Trial) -> list[FlowStatistics]:
    corrections = [flow.offset_ns for flow in trial.flows if flow.reverse]
    folder, found = run.folder(trial.number), None
    samples = folder / "samples-back.npy"
    if corrections and samples.exists():
        found = analyse_latencies(samples, latency_options(run, trial, reverse=True))
    return _flow_statistics(found, corrections, (folder / "stalls-back.csv").exists())
