"""Compares what a trial reports with the truth. docs/truth-test.md gives each tolerance's reason."""

import math

import numpy as np
from pytest import approx
from scipy.stats import ks_2samp

from gaplab import _native
from gaplab.schema.patterns import Pattern

from .cases import LINKS_BPS, MS, US, S
from .running import SEARCH_WIDTH

# The simulated tester's own delays: two PHYs, and two DMAs of 600 to 800 ns.
PHYS_NS, DMAS_NS = 310.7, 1400
DMA_JITTER_NS = 200
# The DMAs' jitter, and the time by which a software stamp may trail the frame's arrival.
SOFTWARE_STAMP_ERROR_NS = 500
RATE_ERROR = 0.001
# What a stall may change in a valid trial: this share, or this time.
MATERIAL_SHARE, MATERIAL_NS = 0.1, 10 * US
# A wire's speed shows in when the port falls idle, which is known to this time and its buffer.
IDLE_ERROR_NS, NIC_BUFFER_BYTES = 0.5 * MS, 512 << 10

_LATE_SENDER = {"stall", "rate", "late", "dry", "pattern", "burst"}
_LATE_RECEIVER = {"receiver-dropped", "probes", "stamps"}
# For each fault of the tester: the reasons of which a trial that is not valid must give one, and
# those that may come with it.
RIGHT_REASONS = {
    "none": (set(), set()),
    "harmless stalls": (set(), set()),
    "stalls": (_LATE_SENDER | _LATE_RECEIVER, set()),
    "wrong wire": ({"rate", "dry"}, set()),
    "port takes nothing": ({"port"}, _LATE_SENDER | {"no-packets", "probes", "stamps"}),
    "silent receiver": ({"receiver-dropped"}, {"no-packets", "stamps"}),
    "slow receiver": (_LATE_SENDER | _LATE_RECEIVER, set()),
}


def check_verdict(case, measured):
    """The trial is valid, or not valid for the right reason."""
    trial = measured.trial
    causes, consequences = RIGHT_REASONS[case.tester.fault]
    codes = {reason.code for reason in trial.reasons}
    if not len(measured.arrivals.whole):
        codes -= {"no-packets"}
    assert not codes or (codes & causes and codes <= causes | consequences), trial.reasons


def _of_no_flow(trial):
    """Hardware probes that were cut before their number: corrupt to the trial, lost to their flow."""
    if not trial.probes or not trial.flows:
        return 0
    unnamed = trial.packets.corrupt - sum(flow.packets.corrupt for flow in trial.flows)
    assert 0 <= unnamed <= trial.probes.outcomes.get("lost", 0)
    return unnamed


def check_accounting(trial):
    """Valid or not, a trial accounts for each frame, and its flows add up to it."""
    for packets in [trial.packets, *(flow.packets for flow in trial.flows)]:
        fates = (packets.received, packets.corrupt, packets.lost, packets.dropped_by_receiver)
        assert sum(fates) == packets.sent, packets
    unnamed = _of_no_flow(trial)
    for count in ["sent", "received", "corrupt", "lost"] if trial.flows else []:
        by_flow = [getattr(flow.packets, count) for flow in trial.flows]
        expected = getattr(trial.packets, count) + {"corrupt": -unnamed, "lost": unnamed}.get(
            count, 0
        )
        assert sum(by_flow) == expected, f"the flows' {count}: {by_flow}"


def check_counts(case, measured):
    trial, truth, arrivals = measured.trial, measured.truth, measured.arrivals
    assert not len(truth.still_inside), "the drain ended with frames still on their way"
    # A warm-up frame that has lost its probe is foreign too, and the log leaves those out.
    foreign = len(truth.copies) - len(arrivals.copies)
    most = math.inf if case.has("truncate") else 0
    assert foreign <= trial.packets.foreign <= most and not trial.packets.stale, trial.packets
    for name, result, is_own in _parts(trial, truth):
        for what, (low, high) in _true_counts(truth, arrivals, is_own).items():
            reported = getattr(result.packets, what)
            if result is not trial and what in ("lost", "corrupt"):
                low, high = low - _of_no_flow(trial), high + _of_no_flow(trial)
            assert low <= reported <= high, f"{name} has {reported} {what}, for {low} to {high}"


def _parts(trial, truth):
    """The trial and each of its flows: a name, its result, and which frames are its own."""
    yield "the trial", trial, np.ones(len(truth.sent), bool)
    for number, flow in enumerate(trial.flows):
        yield flow.name, flow, truth.flows == number


def _true_counts(truth, arrivals, is_own):
    """Each is a range, which has one value unless some damage cannot be told."""
    copies, firsts, whole, passable = (
        rows[is_own[rows["frame"]]]
        for rows in (arrivals.copies, arrivals.firsts, arrivals.whole, arrivals.passable)
    )
    sent = int(is_own.sum())
    exact = {
        "sent": sent,
        "lost": sent - len(firsts),
        "dropped_by_receiver": 0,
        "duplicates": len(copies) - len(firsts),
    }
    return {what: (count, count) for what, count in exact.items()} | {
        "received": (len(whole), len(passable)),
        "corrupt": (len(firsts) - len(passable), len(firsts) - len(whole)),
        "reordered": (truth.count_reordered(whole), truth.count_reordered(passable)),
    }


def check_rate(case, measured, undisturbed):
    """The rate that is shown was offered, and is the schedule's."""
    trial, truth = measured.trial, measured.truth
    unseen_ns = DMA_JITTER_NS
    if case.tester.wire_speed != 1 and case.method != "software":
        unseen_ns = IDLE_ERROR_NS + 8 * NIC_BUFFER_BYTES / LINKS_BPS[case.link] * S
    # A limiter sends in pairs, and a flood's rate includes its last frame's time on the wire.
    sizes = truth.sent["size"]
    rounding = 2 * sizes.max() / sizes.sum() if case.method in ("hardware", "max") else 0
    error = RATE_ERROR + unseen_ns / truth.span_ns + rounding
    assert trial.achieved_rate_pps == approx(truth.rate_pps, rel=error), "the offered rate"
    if case.method == "max":
        return
    assert truth.rate_pps == approx(undisturbed.truth.rate_pps, rel=error), "the schedule's rate"
    # A limiter spaces frames by their sizes.
    is_even = case.method != "hardware" or isinstance(case.traffic.get("size"), int)
    if case.traffic.get("pattern") == "cbr" and is_even:
        assert truth.rate_pps == approx(case.traffic["rate"], rel=error), "the asked rate"


def check_pattern(case, measured):
    """For one flow of one size, whose schedule follows from its pattern and seed."""
    if not isinstance(size := case.traffic.get("size"), int) or case.tester.wire_speed != 1:
        return
    trial, truth, pattern = measured.trial, measured.truth, Pattern.parse(case.traffic["pattern"])
    wire_ns = 8 * (size + 20) / LINKS_BPS[case.link] * S
    if pattern.is_random:
        load = pattern.load(case.traffic["rate"], case.traffic["seed"])
        due_ns = np.frombuffer(_native.intended_gaps(load, wire_ns, len(truth.gaps_ns)))
        distance = _distance(truth.gaps_ns, due_ns)
        assert distance <= 0.1, "the pattern is not the schedule's"
        assert distance - 0.03 <= trial.offered_distance <= 0.1, f"the distance is {distance}"
    if pattern.name == "burst":
        is_inside = np.arange(1, len(truth.sent)) % pattern.shape["frames"] != 0
        rate_pps = S / truth.gaps_ns[is_inside].mean()
        assert trial.burst_rate_pps == approx(rate_pps, rel=0.1), "the rate inside bursts"
        capacity_pps = S / case.queue["service_time_ns"] if case.queue else math.inf
        assert rate_pps >= min(0.9 * S / wire_ns, 5 * capacity_pps), "the bursts are too slow"


def _distance(gaps_ns, due_ns):
    """Kolmogorov–Smirnov, forgiving the jitter that the NIC adds after the sender's clock."""
    too_short = ks_2samp(gaps_ns + DMA_JITTER_NS, due_ns, alternative="greater", method="asymp")
    too_long = ks_2samp(gaps_ns - DMA_JITTER_NS, due_ns, alternative="less", method="asymp")
    return max(too_short.statistic, too_long.statistic)


def _true_figures(case, trial, truth, copies):
    """Of these copies' latencies, with the tester's known offset added."""
    latencies_ns = truth.latencies_ns(copies) + PHYS_NS
    if not trial.probes:
        # Software sees a frame only after its last bit.
        wire_bps = LINKS_BPS[case.link] * case.tester.wire_speed
        latencies_ns += DMAS_NS + 8 * (copies["size"] + 20) / wire_bps * S
    ranks = {"min": 0, "p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}
    found = np.quantile(latencies_ns, list(ranks.values()), method="inverted_cdf")
    return dict(zip(ranks, found, strict=True)) | {"mean": latencies_ns.mean()}


def _among(copies, frames):
    return copies[np.isin(copies["frame"], frames)]


def check_latency(case, measured):
    trial, truth, stamped_frames = measured.trial, measured.truth, measured.stamped_frames
    stamped = _among(measured.arrivals.passable, stamped_frames)
    assert len(stamped) == len(stamped_frames), "a damaged or lost frame has a latency"
    assert trial.probes or len(stamped) == trial.packets.received, "a frame has no latency"
    for name, result, is_own in _parts(trial, truth):
        own, reported = stamped[is_own[stamped["frame"]]], result.latency_ns
        if not reported:
            assert len(own) < 2, f"{name} has no latency"
            continue
        assert reported.count == len(own), f"{name} has other samples"
        for figure, true_ns in _true_figures(case, trial, truth, own).items():
            value, error_ns = getattr(reported, figure), _error_ns(case, measured, figure, true_ns)
            assert abs(value - true_ns) <= error_ns, (
                f"the {figure} of {name} is {value:.1f} ns, for {true_ns:.1f} ± {error_ns:.1f}"
            )


def _error_ns(case, measured, figure, true_ns):
    if (trial := measured.trial).probes:
        return 2 * trial.granularity_ns + trial.probes.clock_bound_ns
    if case.tester.fault in ("stalls", "slow receiver"):
        return math.inf if figure == "max" else _material_ns(true_ns)
    return SOFTWARE_STAMP_ERROR_NS + measured.truth.stalled_ns


def check_undisturbed(case, measured, undisturbed):
    """The tester's fault has changed no loss or latency materially, at the device or in our stamps."""
    trial, lost, lost_anyway = measured.trial, measured.truth.lost, undisturbed.truth.lost
    # The smallest shift can move a frame across either edge of an outage.
    at_edges = 2 * any("during_ns" in impairment for impairment in case.impairments)
    most = (1 + MATERIAL_SHARE) * lost_anyway + at_edges
    assert lost <= most, f"{lost} are lost, and {lost_anyway} with a sound tester"
    copies = undisturbed.arrivals.passable
    if trial.probes:
        copies = _among(copies, measured.stamped_frames)
    if not trial.latency_ns or not len(copies):
        return
    true_ns = _true_figures(case, trial, undisturbed.truth, copies)
    for figure in ("mean", "p99"):
        expected = approx(true_ns[figure], abs=_material_ns(true_ns[figure]))
        assert getattr(trial.latency_ns, figure) == expected, f"the undisturbed {figure}"


def _material_ns(latency_ns):
    return max(MATERIAL_SHARE * latency_ns, MATERIAL_NS) + SOFTWARE_STAMP_ERROR_NS


def check_throughput(case, row):
    """A queue passes its capacity, and in a short trial also what its buffer holds at the end."""
    capacity_pps = S / case.queue["service_time_ns"]
    most = capacity_pps + (case.queue["buffer"] + 1) / case.traffic["duration"]
    found = row.get("throughput_pps", 0)
    assert found <= most * (1 + RATE_ERROR), row
    if case.tester.fault != "stalls":
        assert row["limited_by"] == "the device", row
    if row["limited_by"] == "the device":
        error = MATERIAL_SHARE if case.tester.fault == "stalls" else SEARCH_WIDTH + RATE_ERROR
        assert found >= capacity_pps * (1 - error), row
