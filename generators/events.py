"""What an engine reports at the end of a job."""

from typing import Literal

from ..schema.model import Record
from ..schema.trial import MissingRun


class Pacing(Record):
    intended_ns: float
    late: int
    max_lateness_ns: float
    caught_up: int


class SentFlow(Record):
    sent: int
    bytes: int


class BurstGaps(Record):
    gaps: int
    intended_ns: float
    actual_ns: float


class Sent(Record):
    sent: int
    flows: list[SentFlow]
    ending: Literal["complete", "stopped", "overrun"]
    elapsed_ns: float
    wire_lag_ns: float
    """How much later the port fell idle than its link speed allows, or earlier if negative."""
    pacing: Pacing | None
    distance: float | None
    bursts: BurstGaps
    in_send_calls_ns: float
    covered: int
    fillers: int
    misplaced: int
    dry_spells: int
    limited_pps: float | None
    stalls: int
    longest_stall_ns: float
    unlogged: int
    failure: str | None
    unmade: str | None
    """Why the script or the file gave no more frames."""

    @property
    def span_ns(self) -> float:
        """From the first departure to the last, as the wire had them."""
        return self.elapsed_ns + self.wire_lag_ns

    @property
    def rate_pps(self) -> float | None:
        """Paced frames span one gap fewer than there are frames; batches span all."""
        gaps = self.sent - 1 if self.pacing else self.sent
        return gaps / self.span_ns * 1e9 if self.sent > 1 and self.span_ns > 0 else None


class Comparison(Record):
    port: int | None
    """None for the system time."""
    readings: list[tuple[float, float, float]]


class Probed(Record):
    clocks: list[Comparison]
    """That of the departures, and that of the arrivals if it is another."""
    outcomes: dict[str, int]


class Arrivals(Record):
    received: int
    corrupt: int = 0
    duplicates: int
    reordered: int
    stale: int


class Mark(Record):
    received: int
    at_ns: float


class ArrivalPace(Record):
    marks: list[Mark]
    longest_silence_ns: float

    def rate_pps(self, margin: float = 0) -> float | None:
        """Leaves out that share of the packets at each end."""
        total = self.marks[-1].received if self.marks else 0
        low, high = margin * total, (1 - margin) * total
        marks = [mark for mark in self.marks if low <= mark.received <= high]
        if not marks or (span_ns := marks[-1].at_ns - marks[0].at_ns) <= 0:
            return None
        return (marks[-1].received - marks[0].received) / span_ns * 1e9


class Received(Arrivals):
    flows: list[Arrivals]
    answered: int
    foreign: int
    fillers: int
    warm_up: int
    unrecorded: int
    batched: int
    unstamped: int
    undated: int
    probes: Probed | None
    missing: list[MissingRun] | None
    pace: ArrivalPace
    epoch_ns: int
    failure: str | None


class Forwarded(Record):
    received: int
    sent: int
    elapsed_ns: float
    failure: str | None


class Contents(Record):
    """Of a capture. `playlist.rs` explains them."""

    frames: int
    bytes: int
    largest: int
    span_ns: float
    snapped: int
    out_of_order: int
    untimed: int
    bad: int
    oversize: int
    not_ethernet: int
    cut_short: bool


class Counters(Record):
    missed: int
    crc_errors: int
    tx_errors: int
    pauses_received: int | None
    link_losses: int
    interrupts: int


class ClockReport(Record):
    tsc_hz: float
    watched_ns: float
    tsc_error_ns: float
    step_ns: float


class Done(Record):
    send: Sent | None
    receive: Received | None
    send_back: Sent | None
    receive_back: Received | None
    forward: Forwarded | None
    contents: Contents | None
    resolved: list[list[int] | None]
    clocks: list[Comparison]
    counters: list[Counters]
    cpus: list[int]
    clock: ClockReport
    fell_silent: bool
    interrupted: bool = False
    """Ctrl-C ended the job."""

    @property
    def back(self) -> "Done":
        """As if the other direction had been the only one."""
        back = {"send": self.send_back, "receive": self.receive_back}
        return self.model_copy(update=back | {"counters": self.counters[::-1]})
