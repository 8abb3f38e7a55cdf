"""The figures that a comparison takes from a file, a point's trials or a throughput search."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from ... import _native
from ...schema.enums import Purpose
from ...schema.source import Source
from ...schema.statistics import Distribution, Estimate
from ...schema.trial import Accounting, Trial
from ..store.runs import Run
from ..store.summaries import Row, SummaryKind, cell, heading, is_lower_bound
from .findings import Findings
from .intervals import student_t
from .percentiles import supported
from .scatter import TIME_WANDER, Measure
from .stored import TrialFindings

Measures = dict[tuple[str, str], Measure]
"""By quantity and statistic."""
SHARE, RATE = "share", "rate"
"""The statistics that are no times: in percent of the packets, and in packets a second."""
_MOST_FLOWS = 8
# A device that passes on this much of a flood may well take more.
_ALL_FORWARDED = 0.99
# Where a summary declares no key columns, they are those before the first of these.
_SEARCH_RESULTS = {"throughput_pps", "fails_at_pps", "limited_by", "layer_1_bps", "is_lower_bound"}


def time_measures(found: Findings, quantity: str) -> Measures:
    """Of `gaps` or `latency`, with the intervals from within the samples."""
    distribution, intervals, offset = found.gaps_ns, found.gaps_intervals_ns, None
    if quantity == "latency":
        distribution, intervals = found.latency_ns, found.latency_intervals_ns
        if found.offset_ns is not None:
            offset = Estimate(value=found.offset_ns, uncertainty=found.offset_uncertainty_ns or 0)
    if not intervals:
        return {}
    measures = _stored_times(quantity, [distribution], found.resolution_ns, [offset])
    return {
        (quantity, statistic): replace(measure, interval=intervals[statistic])
        for (_, statistic), measure in measures.items()
    }


def _stored_times(
    quantity: str,
    repeats: Sequence[Distribution | None],
    step_ns: float,
    offsets: Sequence[Estimate | None] = (),
) -> Measures:
    measures, offset = {}, common_offset(offsets)
    for name in TIME_WANDER:
        figures = [supported(distribution, name) for distribution in repeats]
        values = [figure for figure in figures if figure is not None]
        if values:
            # Rounding can move any figure by a step, but for the mean gap, where it cancels.
            step = 0 if (quantity, name) == ("gaps", "mean") else step_ns
            measures[quantity, name] = Measure.of(values, step, offset)
    return measures


def common_offset(offsets: Sequence[Estimate | None]) -> Estimate | None:
    """Repeats share their calibration, so its error does not shrink with their number."""
    known = [offset for offset in offsets if offset]
    if not known:
        return None
    return Estimate(
        value=statistics.median(offset.value for offset in known),
        uncertainty=max(offset.uncertainty for offset in known),
    )


def shared_uncertainty_ns(repeats: Sequence[Trial]) -> float:
    """What no number of repeats takes out of a latency: the calibration's and the timestamps' own."""

    def of(trial: Trial) -> float:
        unknown_ns = trial.probes.clock_bound_ns if trial.probes else 0
        if trial.correction_ns:
            unknown_ns = trial.correction_ns.uncertainty
        return math.hypot(trial.stamp_uncertainty_ns, unknown_ns)

    return max(map(of, repeats))


def _share(counts: Sequence[tuple[int, int]]) -> Measure:
    """Takes each repeat's packets of one kind, and all its packets."""
    shares = [100 * part / whole for part, whole in counts]
    # Chance moves a count of n by twice its root, and one of 0 by 3, however well repeats agree.
    part, whole = map(sum, zip(*counts, strict=True))
    return Measure.of(shares, step=100 * (3 + 2 * math.sqrt(part * (1 - part / whole))) / whole)


def _losses(prefix: str, repeats: Sequence[Accounting]) -> Measures:
    repeats = [packets for packets in repeats if packets.sent]
    if not repeats:
        return {}
    return {
        (f"{prefix}lost", SHARE): _share([(packets.lost, packets.sent) for packets in repeats]),
        (f"{prefix}corrupt", SHARE): _share(
            [(packets.corrupt, packets.sent) for packets in repeats]
        ),
    }


def file_measures(found: Findings) -> Measures:
    measures = time_measures(found, "latency") | time_measures(found, "gaps")
    arrived = found.latency_ns.count if found.latency_ns else 0
    if isinstance(found, TrialFindings):
        arrived = found.received
    elif found.gaps_ns:
        arrived = found.gaps_ns.count + (found.gaps_left_out or 0) + 1
    if found.lost is not None and arrived:
        measures["lost", SHARE] = _share([(found.lost, found.lost + arrived)])
    return measures


def _number(trial: Trial, name: str) -> float | None:
    """A result that the trial's experiment may have added."""
    value = trial.results.get(name)
    return value if isinstance(value, int | float) else None


def _flood(trials: Sequence[Trial]) -> Measures:
    """At the highest rate, loss depends on the tester's speed, and what gets through does not."""
    rates, is_bound = [], False
    for trial in trials:
        offered = _number(trial, "offered_pps") or trial.achieved_rate_pps
        delivered = (offered or 0) * trial.packets.received / max(1, trial.packets.sent)
        pps = _number(trial, "forwarded_pps") or delivered
        if pps:
            rates.append(pps)
            is_bound |= bool(offered and pps >= _ALL_FORWARDED * offered)
    if not rates or trials[0].source == Source.EMULATED:
        return {}
    return {("forwarded", RATE): Measure.of(rates, is_lower_bound=is_bound)}


def timed_quantity(trial: Trial) -> str | None:
    """What a trial is about: `gaps`, `latency`, or neither if it only counted."""
    if trial.purpose == Purpose.GAPS:
        return "gaps" if trial.gaps_ns else None
    return "latency" if trial.latency_ns else None


def offset_measures(trials: Sequence[Trial]) -> Measures:
    """Of a loopback, whose offset is its result."""
    offsets = [
        trial.offset_ns for trial in trials if trial.results.get("offset_ns") and trial.offset_ns
    ]
    if not offsets:
        return {}
    step_ns = max(trial.granularity_ns or 0 for trial in trials)
    measure = Measure.of([offset.value for offset in offsets], step_ns)
    if len(offsets) == 1:
        reach = offsets[0].uncertainty
        measure = replace(measure, interval=(measure.value - reach, measure.value + reach))
    return {("offset", "mean"): measure}


def _flow_measures(trials: Sequence[Trial], step_ns: float) -> Measures:
    measures: Measures = {}
    if not 1 < len(trials[0].flows) <= _MOST_FLOWS:
        return measures
    for repeats in zip(*(trial.flows for trial in trials), strict=True):
        name = f"flow {repeats[0].name} " + ("back " if repeats[0].reverse else "")
        latencies = [flow.latency_ns for flow in repeats]
        offsets = [flow.offset_ns for flow in repeats]
        measures |= _stored_times(f"{name}latency", latencies, step_ns, offsets)
        if trials[0].rate_pps:
            measures |= _losses(name, [flow.packets for flow in repeats])
    return measures


def _variance_of_mean(trial: Trial) -> float:
    """From its samples alone."""
    whole_ns = trial.mean_latency_ns.uncertainty if trial.mean_latency_ns else 0
    return (
        max(0, whole_ns**2 - shared_uncertainty_ns([trial]) ** 2)
        / student_t(_native.BATCHES - 1) ** 2
    )


def point_measures(trials: Sequence[Trial], analyze_first: Callable[[], Findings]) -> Measures:
    """Only a point without repeats needs its samples."""
    measures, quantity = offset_measures(trials), timed_quantity(trials[0])
    step_ns = max(trial.granularity_ns or 1 for trial in trials)
    if quantity and len(trials) == 1:
        measures |= time_measures(analyze_first(), quantity)
    elif quantity:
        repeats = [getattr(trial, f"{quantity}_ns") for trial in trials]
        offsets = [trial.correction_ns for trial in trials]
        measures |= _stored_times(quantity, repeats, step_ns, offsets)
        if mean := measures.get(("latency", "mean")):
            # Five repeats often agree by chance better than each one's own samples allow.
            least = math.sqrt(statistics.fmean(map(_variance_of_mean, trials)))
            measures["latency", "mean"] = replace(mean, deviation=max(mean.deviation, least))
    if quantity == "gaps":
        measures |= _stored_times("gap error", [trial.gap_error_ns for trial in trials], step_ns)
    measures |= (
        _losses("", [trial.packets for trial in trials]) if trials[0].rate_pps else _flood(trials)
    )
    return measures | _flow_measures(trials, step_ns)


def _mean_and_deviation(value: Any, repeats: int) -> tuple[float, float]:
    if not isinstance(value, dict):
        return value or 0, 0
    return value["value"], value["uncertainty"] * math.sqrt(repeats) / student_t(repeats - 1)


def _throughput(row: Row, repeats: int) -> Measure:
    """`repeats` holds for a figure with an uncertainty."""
    found = row.get("throughput_pps")
    pps, deviation = _mean_and_deviation(found, repeats)
    fails_at_pps, _ = _mean_and_deviation(row.get("fails_at_pps"), repeats)
    return Measure(
        pps,
        repeats if isinstance(found, dict) else 1,
        deviation,
        step=max(0, fails_at_pps - pps),
        is_lower_bound=is_lower_bound(row),
    )


def search_measures(run: Run) -> Iterator[tuple[str, Measures]]:
    """Each throughput in the run's summaries, with the name of its case."""
    for summary in run.summaries:
        if summary.kind != SummaryKind.THROUGHPUT:
            continue
        repeats = [trial.repeat for trial in run.trials if trial.experiment == summary.experiment]
        for row in summary.rows:
            # A search that failed at its lowest rate has only the second.
            if row.get("throughput_pps") is None and not row.get("fails_at_pps"):
                continue
            keys = summary.key_columns or takewhile(lambda name: name not in _SEARCH_RESULTS, row)
            parts = [f"{heading(name)} {cell(name, row.get(name))}" for name in keys]
            case = ", ".join([run.kind_of(summary.experiment), *parts])
            yield case, {("throughput", RATE): _throughput(row, max([2, *repeats]))}
