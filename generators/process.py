"""The engine's client: starts one, gives it commands, and runs jobs on it by handle."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

from ..schema.errors import GaplabError, InputError
from ..schema.model import Record
from ..schema.progress import Progress
from . import protocol
from .connection import ANSWER_LIMIT_S, Connection, Pending, parse
from .hosts import LOCAL, Host

OutcomeT = TypeVar("OutcomeT", bound=Record)

# A job reports five times a second.
_REMOTE_PROGRESS_LIMIT_S = 20


class JobResult(protocol.JobReport):
    """The engine's report, and what only the client knows."""

    interrupted: bool = False
    """Ctrl-C ended the job."""

    def outcome_as(self, kind: type[OutcomeT]) -> OutcomeT:
        """The `outcome`, for a caller who knows what kind of job it was."""
        assert isinstance(self.outcome, kind)
        return self.outcome

    @property
    def directions(self) -> list[protocol.DirectionReport]:
        """Of a traffic job."""
        return self.outcome_as(protocol.TrafficReport).directions


class JobHandle:
    """A job that is ready, running or over. The end of its `with` block stops it."""

    def __init__(self, connection: Connection, pending: Pending, ready: protocol.Ready) -> None:
        self._connection = connection
        self._pending = pending
        self.forecast = ready.forecast
        allowed = os.sched_getaffinity(0)
        self._spare_cpus = allowed & set(ready.spare_cpus) or allowed
        self._interrupted = False

    @property
    def has_ended(self) -> bool:
        return self._pending.last is not None

    def start(self) -> None:
        self._connection.move_reader_to(self._spare_cpus)
        self._connection.tell(protocol.Start(job=self._pending.id))

    def counters(self) -> protocol.LiveCounters:
        """What has been sent and received so far, or in all if the job is over."""
        try:
            command = protocol.ReadCounters(job=self._pending.id)
            return self._connection.ask(command, protocol.Counted).counters
        except InputError:
            if self._pending.last is None:
                raise
        return parse(self._pending.last, protocol.Done).counters

    def set_rate(
        self,
        pps: float,
        flow: int | None = None,
        direction: int = 0,
        *,
        late_after_ns: float | None = None,
    ) -> None:
        """Of one flow, or of all together. The report says when it took effect."""
        rate = protocol.RateRequest(rate_pps=pps, flow=flow, late_after_ns=late_after_ns)
        command = protocol.SetRate(job=self._pending.id, direction=direction, rate=rate)
        self._connection.ask(command, protocol.Accepted)

    def drain(self, sent: int, direction: int = 0) -> None:
        """Tells a receiver that its senders have ended, after so many packets in all."""
        command = protocol.Drain(job=self._pending.id, direction=direction, sent=sent)
        self._connection.ask(command, protocol.Accepted)

    def stop(self) -> None:
        """Ends the job early. `wait` still gives its report."""
        if not self.has_ended:
            self._connection.tell(protocol.Stop(job=self._pending.id))

    def wait(self, progress: Progress | None = None, title: str = "") -> JobResult:
        """Waits for the job's end. Ctrl-C ends it early, and shows in the result."""
        with self.on_spare_cpus():
            try:
                if progress:
                    progress.begin(title)
                self._follow(progress)
            except KeyboardInterrupt:
                self._interrupted = True
                self.stop()
                self._follow(progress)
        assert self._pending.last
        report = parse(self._pending.last, protocol.Done).report
        return JobResult.model_construct(**dict(report), interrupted=self._interrupted)

    @contextmanager
    def on_spare_cpus(self) -> Iterator[None]:
        """Keeps this thread off the sender's core, where each of its wake-ups would be a stall."""
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, self._spare_cpus)
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)

    def _follow(self, progress: Progress | None) -> None:
        is_remote = self._connection.host.has_own_files
        limit_s = _REMOTE_PROGRESS_LIMIT_S if is_remote else ANSWER_LIMIT_S
        totals = None

        def has_news() -> bool:
            return self.has_ended or self._pending.running is not totals

        while not self.has_ended:
            self._connection.wait_until(has_news, limit_s)
            totals = self._pending.running
            if progress and totals:
                counts = [f"{totals[key]:,} {key}" for key in ("sent", "received") if totals[key]]
                progress.update(", ".join(counts) or "no packets yet")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        # After Ctrl-C it has been waited for, unless a second one has cut that short.
        if self._interrupted or not self._connection.is_answering:
            return
        # Its queues are free again only once it has ended. A dead engine has none to free.
        with suppress(GaplabError):
            self._follow(None)


class Engine:
    """An engine process. It ends with this object's `with` block, or with Python."""

    def __init__(self, host: Host = LOCAL) -> None:
        self.host = host
        self._connection = Connection(host)
        self.process = self._connection.process

    def describe(self) -> protocol.HostFacts:
        return self._connection.ask(protocol.Describe(), protocol.Described).host

    def list_nics(self) -> list[protocol.Nic]:
        return self._connection.ask(protocol.ListNics(), protocol.Listed).nics

    def bind(self, request: protocol.BindRequest) -> protocol.PciFacts:
        return self._connection.ask(protocol.Bind(request=request), protocol.Moved).pci

    def unbind(self, nic: str) -> protocol.PciFacts:
        return self._connection.ask(protocol.Unbind(nic=nic), protocol.Moved).pci

    def borrow(self, request: protocol.BindRequest) -> protocol.PciFacts:
        """As `bind`, until `give_back` or the engine's end."""
        return self._connection.ask(protocol.Borrow(request=request), protocol.Moved).pci

    def give_back(self) -> None:
        self._connection.ask(protocol.GiveBack(), protocol.Accepted)

    def open(
        self, ports: Sequence[protocol.PortRequest], simulation: Mapping[str, Any] | None = None
    ) -> list[protocol.PortInfo]:
        """Closes any open ports first. Jobs name these by their place."""
        command = protocol.Open(ports=list(ports), simulation=dict(simulation or {}))
        return self._connection.ask(command, protocol.Opened).ports

    def registers(
        self,
        card: str,
        accesses: Sequence[tuple[int, int | None]],
        if_killed: Sequence[tuple[int, int]] = (),
    ) -> list[int]:
        """Writes each address that has a value, and returns what the others hold.

        The writes of `if_killed` put the card back if this call turns out to be the last.
        """
        command = protocol.Registers(card=card, accesses=list(accesses), if_killed=list(if_killed))
        return self._connection.ask(command, protocol.Read).values

    def submit(self, job: protocol.Job) -> JobHandle:
        """Returns once the job has its queues, cores and files, and is ready to start."""
        pending = self._connection.send(protocol.Submit(job=job))
        try:
            self._connection.wait_until(lambda: bool(pending.ready or pending.last))
        except KeyboardInterrupt:
            self._connection.tell(protocol.Stop(job=pending.id))
            raise
        answer = pending.ready or pending.last
        assert answer
        return JobHandle(self._connection, pending, parse(answer, protocol.Ready))

    def run(
        self,
        job: protocol.Job,
        progress: Progress,
        title: str,
        forecast: Callable[[protocol.Forecast], str | None] = lambda forecast: None,
    ) -> JobResult:
        """Runs a job to its end. `forecast` may give a warning to show before it starts."""
        with self.submit(job) as handle:
            warning = forecast(handle.forecast)
            if warning:
                progress.say(warning)
            with handle.on_spare_cpus():
                handle.start()
                return handle.wait(progress, title)

    @property
    def received(self) -> int:
        """By the running jobs, as of their latest progress."""
        return sum(job.running["received"] for job in self._connection.jobs() if job.running)

    def stop(self) -> None:
        """Ends all jobs early."""
        for job in self._connection.jobs():
            self._connection.tell(protocol.Stop(job=job.id))

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
