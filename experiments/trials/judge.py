"""Decides whether a trial is valid: by its engines' reports, and then by its statistics."""

from collections.abc import Iterator
from pathlib import Path

from ...generators import judge as rules
from ...generators.plan import SendPlan
from ...generators.protocol import ReceiveReport
from ...generators.reports import Receiving
from ...schema.enums import Purpose, ReasonCode
from ...schema.trial import RawTrial, Trial
from ...schema.verdict import Reason
from . import interference
from .endpoints import DirectionReport, Reports
from .plan import TrialPlan

# A stall of the machine can cause each of these through no fault of the set-up.
_WORTH_REPEATING = {
    *(ReasonCode.RATE, ReasonCode.LATE, ReasonCode.DRY, ReasonCode.PROBES, ReasonCode.STALL),
    *(ReasonCode.RECEIVER_DROPPED, ReasonCode.INTERRUPTED),
}
# A stall can cause these too, but alone they mean that the port is too slow for the pattern.
_WRONG_SHAPE = {ReasonCode.PATTERN, ReasonCode.BURST}
# A sender that falls behind by so many times its longest stall is too slow, and was not held up.
_HOPELESS_STALLS = 20

_NO_PACKETS = Reason(
    code=ReasonCode.NO_PACKETS,
    problem="No packet came back",
    remedy="check the cables, and that the device forwards these addresses",
)
_TWO_CLOCKS = Reason(
    code=ReasonCode.STAMPS,
    problem="Departures and arrivals are stamped by two clocks, so there is no latency",
    remedy="receive on the sending host, or give an OSNT card a tap before the device",
)
_TOO_SHORT = Reason(
    code=ReasonCode.CLOCK,
    problem="The trial was too short to compare the clocks",
    remedy="let it run longer",
)


def arrival_reasons(receiving: Receiving, may_overrun: bool = False) -> Iterator[Reason]:
    yield from rules.receiver_reasons(receiving, may_overrun)
    if not receiving.report.received and not receiving.report.corrupt:
        yield _NO_PACKETS


def _direction_reasons(
    plan: TrialPlan, send: SendPlan, direction: DirectionReport, fell_silent: bool
) -> Iterator[Reason]:
    yield from rules.sender_reasons(send, direction.sending, fell_silent)
    yield from arrival_reasons(direction.receiving, plan.spec.may_overrun_receiver)


def _timestamp_reasons(plan: TrialPlan, received: ReceiveReport) -> Iterator[Reason]:
    if plan.spec.purpose == Purpose.GAPS:
        yield from rules.batched_stamp_reasons(received)
    elif plan.spec.purpose == Purpose.LATENCY and received.received:
        if not plan.open_path.endpoints.shares_clock:
            yield _TWO_CLOCKS
        elif not plan.open_path.path.card:
            yield from rules.timestamp_reasons(plan.send, plan.timestamping, received)


def judge_execution(plan: TrialPlan, reports: Reports) -> list[Reason]:
    """These are stored with the raw data, since the engines' reports are not."""
    there, sender = reports.directions[0], reports.engines[0]
    reasons = [
        *rules.silence_reasons(*reports.engines),
        *_direction_reasons(plan, plan.send, there, sender.fell_silent),
        *rules.drift_reasons(sender.clock),
        *rules.step_reasons(*reports.engines),
    ]
    if plan.send.back:
        back = _direction_reasons(plan, plan.send.back, reports.directions[1], sender.fell_silent)
        reasons += [
            reason.model_copy(update={"problem": f"On the way back: {reason.problem}"})
            for reason in back
            if reason.code != ReasonCode.INTERRUPTED
        ]
    return [*reasons, *_timestamp_reasons(plan, there.receiving.report)]


def judge_statistics(
    raw: RawTrial, analysed: Trial, folder: Path, has_too_few_clock_readings: bool
) -> list[Reason]:
    reasons = [_TOO_SHORT] if has_too_few_clock_readings else []
    if analysed.purpose == Purpose.LATENCY:
        reasons += interference.latency_reasons(analysed)
        reasons += interference.send_call_reasons(raw, analysed)
    return [*reasons, *interference.loss_reasons(raw, folder)]


def is_worth_repeating(trial: Trial) -> bool:
    codes = {reason.code for reason in trial.reasons}
    is_too_slow = trial.max_lateness_ns > _HOPELESS_STALLS * trial.longest_stall_ns > 0
    if ReasonCode.RATE in codes and is_too_slow:
        return False
    return bool(codes & _WORTH_REPEATING) and codes <= _WORTH_REPEATING | _WRONG_SHAPE
