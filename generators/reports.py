"""What engines report about traffic, by direction, and the rates that follow from it."""

from dataclasses import dataclass

from .process import JobResult
from .protocol import ArrivalPace, Counters, ReceiveReport, SendReport


@dataclass(frozen=True)
class Sending:
    report: SendReport
    counters: Counters
    """Of its port."""


@dataclass(frozen=True)
class Receiving:
    report: ReceiveReport
    counters: Counters
    """Of its port."""


def sending_of(result: JobResult, direction: int = 0, port: int = 0) -> Sending:
    report = result.directions[direction].send
    assert report, "the job had a sender"
    return Sending(report, result.counters[port])


def receiving_of(result: JobResult, direction: int = 0, port: int = 0) -> Receiving:
    report = result.directions[direction].receive
    assert report, "the job had a receiver"
    return Receiving(report, result.counters[port])


def span_ns(sent: SendReport) -> float:
    """From the first departure to the last, as the wire had them."""
    return sent.elapsed_ns + sent.wire_lag_ns


def offered_pps(sent: SendReport) -> float | None:
    """Paced frames span one gap fewer than there are frames, while batches span all."""
    if sent.sent < 2 or span_ns(sent) <= 0:
        return None
    gaps = sent.sent - 1 if sent.pacing else sent.sent
    return gaps / span_ns(sent) * 1e9


def sent_bytes(sent: SendReport) -> int:
    return sum(flow.bytes for flow in sent.flows)


def arrival_pps(pace: ArrivalPace, margin: float = 0) -> float | None:
    """Leaves out that share of the packets at each end."""
    total = pace.marks[-1].received if pace.marks else 0
    marks = [mark for mark in pace.marks if margin * total <= mark.received <= (1 - margin) * total]
    if not marks or marks[-1].at_ns <= marks[0].at_ns:
        return None
    return (marks[-1].received - marks[0].received) / (marks[-1].at_ns - marks[0].at_ns) * 1e9
