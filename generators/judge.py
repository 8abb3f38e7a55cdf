"""Turns what an engine reports into the reasons why a result is not valid."""

import math
from collections.abc import Iterator

from ..schema.enums import Method, ReasonCode, TimestampSource
from ..schema.errors import InputError
from ..schema.quantities import show_bps, show_pps, show_time
from ..schema.timestamps import Timestamping
from ..schema.verdict import Reason
from .plan import SendPlan
from .process import JobResult
from .protocol import ClockReport, Counters, Ending, Feature, ReceiveReport, SendReport
from .reports import Receiving, Sending, offered_pps, sent_bytes, span_ns
from .timestamps import LOST, STAMPED, mostly_stamped

# Two readings of a clock pair differ by up to this even if nothing is wrong.
_CLOCK_READING_NS = 5_000
_UNSTAMPED_SHARE = 0.03
_TSC_TOLERANCE = 50e-6
# A burst is one if it has this share of its intended rate, or so many times the device's capacity.
_BURST_SHARE, _BURST_CAPACITIES = 0.9, 5
# A draw whose mean is further than this from the asked rate is worth a note.
_NOTABLE_DRAW = 0.05


def _reason(code: ReasonCode, problem: str, remedy: str) -> Reason:
    return Reason(code=code, problem=problem, remedy=remedy)


def failure_reasons(failure: str | None) -> Iterator[Reason]:
    if failure:
        yield _reason(ReasonCode.PORT, failure.rstrip("."), "remove the cause, and run it again")


def silence_reasons(*engines: JobResult) -> Iterator[Reason]:
    if any(engine.fell_silent for engine in engines):
        yield _reason(
            ReasonCode.INTERRUPTED,
            "An engine ended its job because it heard nothing from the command for 5 s",
            "do not suspend the command, and check the connection to each host",
        )


def drift_reasons(clock: ClockReport) -> Iterator[Reason]:
    """For the clock by which a sender keeps its schedule."""
    if abs(clock.tsc_error_ns) > _CLOCK_READING_NS + _TSC_TOLERANCE * clock.watched_ns:
        problem = f"The cycle counter drifted by {show_time(clock.tsc_error_ns)}"
        yield _reason(ReasonCode.CLOCK, problem, "use a machine with an invariant TSC")


def step_reasons(*engines: JobResult) -> Iterator[Reason]:
    """For the clock of the timestamps."""
    step_ns = max((engine.clock.step_ns for engine in engines), key=abs)
    if abs(step_ns) > _CLOCK_READING_NS:
        problem = f"The system time was stepped by {show_time(step_ns)}"
        yield _reason(ReasonCode.CLOCK, problem, "repeat, with time synchronisation only slewing")


def _link_reasons(end: str, counters: Counters) -> Iterator[Reason]:
    if counters.link_losses:
        problem = f"The {end} port's link went down"
        yield _reason(ReasonCode.PORT, problem, "check the cable and the far end")


def sender_reasons(plan: SendPlan, sending: Sending, fell_silent: bool) -> Iterator[Reason]:
    sent, counters = sending.report, sending.counters
    if sent.frame_error:
        raise InputError(f"After {sent.sent:,} frames: {sent.frame_error}")
    yield from failure_reasons(sent.failure)
    was_to_end = plan.traffic.count or plan.traffic.duration != math.inf
    if sent.ending == Ending.STOPPED and was_to_end and not fell_silent:
        yield _reason(ReasonCode.INTERRUPTED, "It was stopped early", "let it finish")
    if counters.tx_errors:
        problem = f"The port failed to send {counters.tx_errors:,} frames"
        yield _reason(ReasonCode.PORT, problem, "check the link")
    if not sent.failure:
        yield from _link_reasons("sending", counters)
    if counters.pauses_received and Feature.OBEYS_PAUSE in plan.port.features:
        problem = f"The far end sent {counters.pauses_received:,} pause frames"
        yield _reason(ReasonCode.PAUSED, problem, "switch its flow control off")
    yield from _rate_reasons(plan, sent)
    yield from _pacing_reasons(plan, sent)
    # What fillers cannot place has been announced, and is a note.
    if plan.method != Method.CRC_GAP:
        yield from _shape_reasons(plan, sent)


def sender_notes(plan: SendPlan, sending: Sending) -> Iterator[str]:
    """Rounding that was announced is no fault."""
    sent, pauses, queues = sending.report, sending.counters.pauses_received, plan.traffic.queues
    if Feature.OBEYS_PAUSE in plan.port.features:
        yield "Flow control is on, so the far end can slow the load: `gaplab doctor --port` says more."
    elif pauses:
        yield f"The far end sent {pauses:,} pause frames, which the port ignores."
    if note := plan.misplacement(sent.misplaced / max(1, sent.sent)):
        yield note
    if sent.limited_pps and plan.rate_pps:
        rounding = sent.limited_pps / plan.rate_pps - 1
        yield (
            f"The limiter is set to {show_pps(sent.limited_pps, 7)}, {rounding * 1e6:+.0f} ppm from "
            "the asked rate. It keeps the mean, and may send in bursts."
        )
    if queues > 1 and plan.rate_pps:
        together = f"Together they keep the rate, but not the gaps of {plan.pattern}."
        if all(stream.pattern.name == "poisson" for stream in plan.streams):
            together = "Together they are still Poisson."
        yield f"Each of the {queues} queues keeps its own part of the schedule. {together}"
    if plan.rate_pps and sent.pacing and sent.pacing.intended_ns and plan.is_random:
        drawn_pps = (sent.sent - 1) / sent.pacing.intended_ns * 1e9
        if abs(drawn_pps / plan.rate_pps - 1) > _NOTABLE_DRAW:
            yield (
                f"This draw of {plan.pattern_names} has a mean of {show_pps(drawn_pps, 3)}, and not "
                f"the {show_pps(plan.rate_pps)} that the pattern has in the long run."
            )
    if _has_slow_bursts(sent) and not _judges_bursts(plan):
        yield f"{_slow_bursts(sent)}."
    if sent.covered:
        yield f"The standby core sent {sent.covered:,} frames; any reordering may be the tester's."
    if sent.unlogged:
        yield f"The log had no room for {sent.unlogged:,} late frames and short stalls."


def _quieter(plan: SendPlan) -> str:
    if plan.in_trial:
        return "lower the rate, or give the generator a quiet core with --cpu"
    return "lower the rate, give the generator a quiet core with --cpu, or allow --batch"


def _rate_reasons(plan: SendPlan, sent: SendReport) -> Iterator[Reason]:
    if not sent.sent:
        remedy = "check that the port takes frames, and that the duration has room for one"
        yield _reason(ReasonCode.RATE, "No frame was sent", remedy)
        return
    error, allowed, pps = 0.0, plan.thresholds.rate_error, offered_pps(sent) or 0
    if sent.pacing and span_ns(sent) > 0:
        error = sent.pacing.intended_ns / span_ns(sent) - 1
    elif sent.limited_pps and pps:
        # A limiter keeps bytes, whatever sizes were drawn.
        error = pps * sent_bytes(sent) / sent.sent / (sent.limited_pps * plan.mean_size) - 1
        # It lets two frames go before it waits for them, so the last two are not in the time.
        allowed += 2 * plan.traffic.size / sent_bytes(sent)
    # With no schedule, a slow wire only lowers the rate that is shown. A dry one is late anyway.
    blames_wire = sent.wire_lag_ns < 0 or (plan.rate_pps and not sent.dry_spells)
    if blames_wire and abs(sent.wire_lag_ns) > plan.thresholds.rate_error * sent.elapsed_ns:
        how = "slower" if sent.wire_lag_ns > 0 else "faster"
        yield _reason(
            ReasonCode.RATE,
            f"The port sent {show_pps(pps)}, since it is {how} than the "
            f"{show_bps(plan.port.link_bps or 0)} that its link reports",
            "check the link's speed, its flow control and any rate limit on the port",
        )
    elif abs(error) > allowed or sent.ending == Ending.OVERRUN:
        problem = f"The generator reached {show_pps(pps)}, {error:+.3%} off its schedule"
        if sent.ending == Ending.OVERRUN:
            problem += ", and ran out of time"
        yield _reason(ReasonCode.RATE, problem, _quieter(plan))


def _pacing_reasons(plan: SendPlan, sent: SendReport) -> Iterator[Reason]:
    if sent.dry_spells:
        yield _reason(
            ReasonCode.DRY,
            f"The queue may have run dry {sent.dry_spells:,} times",
            "give the generator a core of its own, or the port a larger ring",
        )
    late = sent.pacing.late if sent.pacing else 0
    if late and late >= plan.thresholds.late_share * sent.sent:
        problem = (
            f"{late / sent.sent:.1%} of the packets left over {show_time(plan.late_after_ns)} late"
        )
        yield _reason(ReasonCode.LATE, problem, _quieter(plan))


def burst_rate_pps(plan: SendPlan, sent: SendReport) -> float | None:
    """As it was offered inside the pattern's bursts."""
    actual_ns = sent.bursts.actual_ns
    if plan.method == Method.CRC_GAP and sent.elapsed_ns:
        # Fillers keep positions on the wire, which the clock has turned into times.
        actual_ns *= span_ns(sent) / sent.elapsed_ns
    return sent.bursts.gaps / actual_ns * 1e9 if actual_ns > 0 else None


def _has_slow_bursts(sent: SendReport) -> bool:
    return sent.bursts.intended_ns < _BURST_SHARE * sent.bursts.actual_ns


def _judges_bursts(plan: SendPlan) -> bool:
    """With no wire and no known capacity, there is nothing to hold a burst's rate against."""
    return bool(plan.port.has_wire or plan.capacity_pps)


def _slow_bursts(sent: SendReport) -> str:
    bursts = sent.bursts
    actual_ns, intended_ns = bursts.actual_ns / bursts.gaps, bursts.intended_ns / bursts.gaps
    return (
        f"Inside bursts the frames left at {show_pps(1e9 / actual_ns, 3)}, which is "
        f"{show_time(actual_ns, 3)} apart and not {show_time(intended_ns, 3)}"
    )


def _shape_reasons(plan: SendPlan, sent: SendReport) -> Iterator[Reason]:
    if sent.distance and sent.distance > plan.thresholds.distance:
        yield _reason(
            ReasonCode.PATTERN,
            f"The gaps that were sent are not those of {plan.pattern_names}: their "
            f"Kolmogorov–Smirnov distance is {sent.distance:.2f}, over {plan.thresholds.distance:g}",
            "lower the rate, or add a second core as with --cpu 1,0",
        )
    enough_pps = _BURST_CAPACITIES * (plan.capacity_pps or math.inf)
    fills_device = (burst_rate_pps(plan, sent) or 0) >= enough_pps
    if _has_slow_bursts(sent) and _judges_bursts(plan) and not fills_device:
        problem = _slow_bursts(sent)
        if plan.capacity_pps:
            problem += f", and under {_BURST_CAPACITIES} times the device's capacity"
        remedy = "send from a faster kind of port, or use another pattern"
        yield _reason(ReasonCode.BURST, problem, remedy)


def receiver_reasons(receiving: Receiving, may_overrun: bool = False) -> Iterator[Reason]:
    received, counters = receiving.report, receiving.counters
    yield from failure_reasons(received.failure)
    yield from _link_reasons("receiving", counters)
    if received.fillers:
        problem = f"{received.fillers:,} fillers reached the receiver"
        yield _reason(ReasonCode.FILLERS, problem, "use another filler or method")
    if counters.missed and not may_overrun:
        yield _reason(
            ReasonCode.RECEIVER_DROPPED,
            f"Our own receiver had no room for {counters.missed:,} frames",
            "lower the rate, or give the receiver a core of its own",
        )
    if received.unrecorded:
        yield _reason(
            ReasonCode.RECEIVER_DROPPED,
            f"The disk was too slow for {received.unrecorded:,} packets",
            "lower the rate, or write to a faster disk",
        )
    if received.unstamped:
        problem = f"The NIC did not stamp {received.unstamped:,} frames, which are not stored"
        yield _reason(ReasonCode.STAMPS, problem, "choose other --stamps")


def _has_stamped_probes(received: ReceiveReport) -> bool:
    return bool(
        received.probes and received.probes.outcomes.get(STAMPED) and not received.unstamped
    )


def timestamp_reasons(
    plan: SendPlan, timestamping: Timestamping, received: ReceiveReport
) -> Iterator[Reason]:
    if timestamping.tx == TimestampSource.SOFTWARE and not plan.knows_departures:
        problem = f"With {plan.method} rate control only a NIC knows when a frame left"
        yield _reason(ReasonCode.STAMPS, problem, "pace in software, to get a latency")
    # Probes that a device has bunched overrun the latch, so the next try has fewer.
    elif not mostly_stamped(received) and not _has_stamped_probes(received):
        problem = f"Under half of the frames that were to get {timestamping} stamps got them"
        yield _reason(ReasonCode.STAMPS, problem, "lower the rate, or choose other --stamps")
    elif received.probes:
        outcomes = received.probes.outcomes
        arrived = sum(outcomes.values()) - outcomes.get(LOST, 0)
        missing = arrived - outcomes.get(STAMPED, 0)
        if missing > max(2, _UNSTAMPED_SHARE * arrived):
            problem = f"{missing / arrived:.0%} of the probes got no stamp, which may bias the rest"
            yield _reason(ReasonCode.PROBES, problem, "use software or kernel stamps")


def batched_stamp_reasons(received: ReceiveReport) -> Iterator[Reason]:
    """They make gaps, though not latency, meaningless."""
    if received.batched:
        yield _reason(
            ReasonCode.BATCHED_STAMPS,
            f"{received.batched:,} packets share a software stamp with the one before, so their "
            "gaps are not real",
            "lower the rate, or receive on a port that stamps each packet",
        )
