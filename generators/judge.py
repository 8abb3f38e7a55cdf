"""The verdict: turns what an engine reports into the reasons why a trial is not valid."""

import math
from collections.abc import Iterator

from ..schema.enums import ReasonCode
from ..schema.errors import InputError
from ..schema.quantities import show_bps, show_pps, show_time
from ..schema.trial import Accounting
from ..schema.verdict import Reason
from .events import Arrivals, ClockReport, Counters, Done, Received, Sent
from .plan import SendPlan
from .stamps import Stamps

# Two readings of a clock pair differ by up to this even if nothing is wrong.
_CLOCK_READING_NS = 5_000
_UNSTAMPED_SHARE = 0.03
_TSC_TOLERANCE = 50e-6
# A burst is one if it has this share of its intended rate, or so many times the device's capacity.
_BURST_SHARE, _BURST_CAPACITIES = 0.9, 5
# A draw whose mean is further than this from the asked rate is worth a note.
_NOTABLE_DRAW = 0.05


def broken_off(failure: str | None, done: Done) -> Iterator[Reason]:
    if failure:
        yield Reason(
            code=ReasonCode.PORT,
            problem=failure.rstrip("."),
            remedy="remove the cause, and run it again",
        )
    if done.fell_silent:
        problem = "An engine ended its job because it heard nothing from the command for 5 s"
        remedy = "do not suspend the command, and check the connection to each host"
        yield Reason(code=ReasonCode.INTERRUPTED, problem=problem, remedy=remedy)


def _link_reasons(end: str, counters: Counters) -> Iterator[Reason]:
    if counters.link_losses:
        problem = f"The {end} port's link went down"
        yield Reason(
            code=ReasonCode.PORT, problem=problem, remedy="check the cable and the far end"
        )


def sender_reasons(plan: SendPlan, done: Done, counters: Counters) -> Iterator[Reason]:
    sent = done.send
    assert sent
    if sent.unmade:
        raise InputError(f"After {sent.sent:,} frames: {sent.unmade}")
    yield from broken_off(sent.failure, done)
    was_to_end = plan.traffic.count or plan.traffic.duration != math.inf
    if sent.ending == "stopped" and was_to_end and not done.fell_silent:
        yield Reason(
            code=ReasonCode.INTERRUPTED, problem="It was stopped early", remedy="let it finish"
        )
    if counters.tx_errors:
        problem = f"The port failed to send {counters.tx_errors:,} frames"
        yield Reason(code=ReasonCode.PORT, problem=problem, remedy="check the link")
    if not sent.failure:
        yield from _link_reasons("sending", counters)
    if counters.pauses_received and "obeys-pause" in plan.port.features:
        problem = f"The far end sent {counters.pauses_received:,} pause frames"
        yield Reason(code=ReasonCode.PAUSED, problem=problem, remedy="switch its flow control off")
    yield from _rate_reasons(plan, sent)
    yield from _pacing_reasons(plan, sent)
    yield from _shape_reasons(plan, sent)
    yield from _frequency_reasons(done.clock)


def sender_notes(plan: SendPlan, sent: Sent, counters: Counters) -> Iterator[str]:
    """Rounding that was announced is no fault."""
    if "obeys-pause" in plan.port.features:
        yield "Flow control is on, so the far end can slow the load: `gaplab doctor --port` says more."
    elif counters.pauses_received:
        yield f"The far end sent {counters.pauses_received:,} pause frames, which the port ignores."
    if note := plan.misplacement(sent.misplaced / max(1, sent.sent)):
        yield note
    if sent.limited_pps and plan.rate_pps:
        rounding = sent.limited_pps / plan.rate_pps - 1
        yield (
            f"The limiter is set to {show_pps(sent.limited_pps, 7)}, {rounding * 1e6:+.0f} ppm from "
            "the asked rate. It keeps the mean, and may send in bursts."
        )
    if (queues := plan.traffic.queues) > 1 and plan.rate_pps:
        kept = all(stream.pattern.name == "poisson" for stream in plan.streams)
        yield f"Each of the {queues} queues keeps its own part of the schedule. " + (
            "Together they are still Poisson."
            if kept
            else f"Together they keep the rate, but not the gaps of {plan.pattern}."
        )
    if plan.rate_pps and sent.pacing and sent.pacing.intended_ns and plan.is_random:
        drawn_pps = (sent.sent - 1) / sent.pacing.intended_ns * 1e9
        if abs(drawn_pps / plan.rate_pps - 1) > _NOTABLE_DRAW:
            yield (
                f"This draw of {plan.pattern_names} has a mean of {show_pps(drawn_pps, 3)}, and not "
                f"the {show_pps(plan.rate_pps)} that the pattern has in the long run."
            )
    if (slow := _slow_bursts(sent)) and not (plan.port.has_wire or plan.capacity_pps):
        yield f"{slow}."
    if sent.covered:
        yield f"The standby core sent {sent.covered:,} frames; any reordering may be the tester's."
    if sent.unlogged:
        yield f"The log had no room for {sent.unlogged:,} late frames and short stalls."


def _quieter(plan: SendPlan) -> str:
    if plan.in_trial:
        return "lower the rate, or give the generator a quiet core with --cpu"
    return "lower the rate, give the generator a quiet core with --cpu, or allow --batch"


def _rate_reasons(plan: SendPlan, sent: Sent) -> Iterator[Reason]:
    if not sent.sent:
        remedy = "check that the port takes frames, and that the duration has room for one"
        yield Reason(code=ReasonCode.RATE, problem="No frame was sent", remedy=remedy)
        return
    error, allowed = 0.0, plan.thresholds.rate_error
    if sent.pacing and sent.span_ns > 0:
        error = sent.pacing.intended_ns / sent.span_ns - 1
    elif sent.limited_pps and sent.rate_pps:
        # A limiter keeps bytes, whatever sizes were drawn.
        sent_bytes = sum(flow.bytes for flow in sent.flows)
        error = sent.rate_pps * sent_bytes / sent.sent / (sent.limited_pps * plan.mean_size) - 1
        # It lets two frames go before it waits for them, so the last two are not in the time.
        allowed += 2 * plan.traffic.size / sent_bytes
    # With no schedule, a slow wire only lowers the rate that is shown. A dry one is late anyway.
    blames_wire = sent.wire_lag_ns < 0 or (plan.rate_pps and not sent.dry_spells)
    if blames_wire and abs(sent.wire_lag_ns) > plan.thresholds.rate_error * sent.elapsed_ns:
        how = "slower" if sent.wire_lag_ns > 0 else "faster"
        yield Reason(
            code=ReasonCode.RATE,
            problem=f"The port sent {show_pps(sent.rate_pps or 0)}, since it is {how} than the "
            f"{show_bps(plan.port.link_bps or 0)} that its link reports",
            remedy="check the link's speed, its flow control and any rate limit on the port",
        )
    elif abs(error) > allowed or sent.ending == "overrun":
        yield Reason(
            code=ReasonCode.RATE,
            problem=f"The generator reached {show_pps(sent.rate_pps or 0)}, {error:+.3%} off its "
            "schedule" + (", and ran out of time" if sent.ending == "overrun" else ""),
            remedy=_quieter(plan),
        )


def _pacing_reasons(plan: SendPlan, sent: Sent) -> Iterator[Reason]:
    if sent.dry_spells:
        yield Reason(
            code=ReasonCode.DRY,
            problem=f"The queue may have run dry {sent.dry_spells:,} times",
            remedy="give the generator a core of its own, or the port a larger ring",
        )
    late = sent.pacing.late if sent.pacing else 0
    if late and late >= plan.thresholds.late_share * sent.sent:
        yield Reason(
            code=ReasonCode.LATE,
            problem=f"{late / sent.sent:.1%} of the packets left over "
            f"{show_time(plan.late_after_ns)} late",
            remedy=_quieter(plan),
        )


def burst_rate_pps(plan: SendPlan, sent: Sent) -> float | None:
    """As it was offered inside the pattern's bursts."""
    # Fillers keep positions on the wire, which the clock has turned into times.
    stretch = sent.span_ns / sent.elapsed_ns if plan.method == "crc-gap" and sent.elapsed_ns else 1
    actual_ns = sent.bursts.actual_ns * stretch
    return sent.bursts.gaps / actual_ns * 1e9 if actual_ns > 0 else None


def _slow_bursts(sent: Sent) -> str | None:
    bursts = sent.bursts
    if bursts.intended_ns >= _BURST_SHARE * bursts.actual_ns:
        return None
    actual_ns, intended_ns = bursts.actual_ns / bursts.gaps, bursts.intended_ns / bursts.gaps
    return (
        f"Inside bursts the frames left at {show_pps(1e9 / actual_ns, 3)}, which is "
        f"{show_time(actual_ns, 3)} apart and not {show_time(intended_ns, 3)}"
    )


def _shape_reasons(plan: SendPlan, sent: Sent) -> Iterator[Reason]:
    if plan.method == "crc-gap":
        # What fillers cannot place has been announced, and is a note.
        return
    if sent.distance and sent.distance > plan.thresholds.distance:
        yield Reason(
            code=ReasonCode.PATTERN,
            problem=f"The gaps that were sent are not those of {plan.pattern_names}: their "
            f"Kolmogorov–Smirnov distance is {sent.distance:.2f}, over {plan.thresholds.distance:g}",
            remedy="lower the rate, or add a second core as with --cpu 1,0",
        )
    if (slow := _slow_bursts(sent)) and (plan.port.has_wire or plan.capacity_pps):
        enough_pps = _BURST_CAPACITIES * (plan.capacity_pps or math.inf)
        if (burst_rate_pps(plan, sent) or 0) < enough_pps:
            if plan.capacity_pps:
                slow += f", and under {_BURST_CAPACITIES} times the device's capacity"
            remedy = "send from a faster kind of port, or use another pattern"
            yield Reason(code=ReasonCode.BURST, problem=slow, remedy=remedy)


def _frequency_reasons(clock: ClockReport) -> Iterator[Reason]:
    if abs(clock.tsc_error_ns) > _CLOCK_READING_NS + _TSC_TOLERANCE * clock.watched_ns:
        yield Reason(
            code=ReasonCode.CLOCK,
            problem=f"The cycle counter drifted by {show_time(clock.tsc_error_ns)}",
            remedy="use a machine with an invariant TSC",
        )


def receiver_reasons(received: Received, done: Done, counters: Counters) -> Iterator[Reason]:
    if received.failure or not done.send:
        yield from broken_off(received.failure, done)
    yield from _link_reasons("receiving", counters)
    if received.fillers:
        problem = f"{received.fillers:,} fillers reached the receiver"
        yield Reason(
            code=ReasonCode.FILLERS, problem=problem, remedy="use another filler or method"
        )
    if counters.missed:
        yield Reason(
            code=ReasonCode.RECEIVER_DROPPED,
            problem=f"Our own receiver had no room for {counters.missed:,} frames",
            remedy="lower the rate, or give the receiver a core of its own",
        )
    if received.unrecorded:
        yield Reason(
            code=ReasonCode.RECEIVER_DROPPED,
            problem=f"The disk was too slow for {received.unrecorded:,} packets",
            remedy="lower the rate, or write to a faster disk",
        )
    if received.unstamped:
        problem = f"The NIC did not stamp {received.unstamped:,} frames, which are not stored"
        yield Reason(code=ReasonCode.STAMPS, problem=problem, remedy="choose other --stamps")
    yield from stepped_time(done.clock)


def stamp_reasons(plan: SendPlan, stamps: Stamps, received: Received) -> Iterator[Reason]:
    if stamps.out == "software" and not plan.knows_departures:
        problem = f"With {plan.method} rate control only a NIC knows when a frame left"
        yield Reason(
            code=ReasonCode.STAMPS, problem=problem, remedy="pace in software, to get a latency"
        )
    elif not stamps.works(received):
        problem = f"Under half of the frames that were to get {stamps} stamps got them"
        yield Reason(
            code=ReasonCode.STAMPS,
            problem=problem,
            remedy="lower the rate, or choose other --stamps",
        )
    elif received.probes:
        outcomes = received.probes.outcomes
        arrived = sum(outcomes.values()) - outcomes.get("lost", 0)
        if (missing := arrived - outcomes.get("stamped", 0)) > max(2, _UNSTAMPED_SHARE * arrived):
            problem = f"{missing / arrived:.0%} of the probes got no stamp, which may bias the rest"
            yield Reason(
                code=ReasonCode.PROBES, problem=problem, remedy="use software or kernel stamps"
            )


def stepped_time(clock: ClockReport) -> Iterator[Reason]:
    if abs(clock.step_ns) > _CLOCK_READING_NS:
        yield Reason(
            code=ReasonCode.CLOCK,
            problem=f"The system time was stepped by {show_time(clock.step_ns)}",
            remedy="repeat, with time synchronisation only slewing",
        )


def batched_stamps(received: Received) -> Reason | None:
    """Makes gaps, though not latency, meaningless."""
    if not received.batched:
        return None
    return Reason(
        code=ReasonCode.BATCHED_STAMPS,
        problem=f"{received.batched:,} packets share a software stamp with the one before, so "
        "their gaps are not real",
        remedy="lower the rate, or receive on a port that stamps each packet",
    )


def account(sent: int, received: Arrivals, missed: int) -> Accounting:
    """`missed` is how many frames our own receiver had no room for."""
    missing = _missing(sent, received)
    dropped = min(missing, missed)
    return Accounting(
        sent=sent,
        lost=missing - dropped,
        dropped_by_receiver=dropped,
        foreign=received.foreign if isinstance(received, Received) else 0,
        **received.model_dump(include=set(Arrivals.model_fields)),
    )


def _missing(sent: int, received: Arrivals) -> int:
    return max(0, sent - received.received - received.corrupt)


def account_flows(sent: Sent, received: Received, missed: int) -> list[Accounting]:
    """A port does not say whose frames it dropped, so the flows share them by what each lacks."""
    flows = list(zip(sent.flows, received.flows, strict=True))
    unplaced = sum(_missing(flow.sent, arrivals) for flow, arrivals in flows)
    accounts, missed = [], min(missed, unplaced)
    for flow, arrivals in flows:
        missing = _missing(flow.sent, arrivals)
        own = round(missed * missing / unplaced) if missing else 0
        accounts.append(account(flow.sent, arrivals, own))
        missed, unplaced = missed - own, unplaced - missing
    return accounts
