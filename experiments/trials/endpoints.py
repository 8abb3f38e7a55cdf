"""What runs a job on a path: one engine, or one at each end. `osnt/endpoints.py` adds the cards."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ...generators.plan import one_way
from ...generators.process import Engine, JobResult
from ...generators.protocol import Forecast, PortInfo, PortRequest, TrafficJob
from ...generators.reports import Receiving, Sending, receiving_of, sending_of
from ...schema.progress import Progress

Simulation = Mapping[str, object] | None
Warn = Callable[[Forecast], str | None]
"""Gives a warning to show before a job starts, if there is one."""


@dataclass(frozen=True)
class DirectionReport:
    sending: Sending
    receiving: Receiving


@dataclass(frozen=True)
class Reports:
    directions: list[DirectionReport]
    engines: list[JobResult]
    """Each one's own, the sender's first. Whatever went wrong with any spoils the trial."""

    @property
    def interrupted(self) -> bool:
        return any(engine.interrupted for engine in self.engines)


def of_two_jobs(sender: JobResult, receiver: JobResult, rx_port: int = 0) -> Reports:
    direction = DirectionReport(sending_of(sender), receiving_of(receiver, port=rx_port))
    return Reports([direction], [sender, receiver])


class Endpoints:
    """One engine has both ports."""

    shares_clock = True
    """Whether a departure's timestamp and an arrival's can be subtracted."""
    has_one_engine = True

    def __init__(self, sender: Engine, receiver: Engine) -> None:
        self.sender, self.receiver = sender, receiver

    def open(self, requests: Sequence[PortRequest], simulation: Simulation) -> list[PortInfo]:
        return self.sender.open(requests, simulation)

    def run(self, job: TrafficJob, progress: Progress, title: str, warn: Warn) -> Reports:
        result = self.sender.run(job, progress, title, warn)
        directions = []
        for number, direction in enumerate(job.directions):
            assert direction.send and direction.receive
            sending = sending_of(result, number, direction.send.port)
            receiving = receiving_of(result, number, direction.receive.port)
            directions.append(DirectionReport(sending, receiving))
        return Reports(directions, [result])


class TwoHosts(Endpoints):
    has_one_engine = False

    def __init__(self, sender: Engine, receiver: Engine) -> None:
        super().__init__(sender, receiver)
        # Containers and namespaces have their kernel's clock.
        self.shares_clock = sender.describe().boot_id == receiver.describe().boot_id

    def open(self, requests: Sequence[PortRequest], simulation: Simulation) -> list[PortInfo]:
        return [*self.sender.open(requests[:-1]), *self.receiver.open(requests[-1:])]

    def run(self, job: TrafficJob, progress: Progress, title: str, warn: Warn) -> Reports:
        (direction,) = job.directions
        assert direction.receive
        receive = direction.receive.model_copy(update={"port": 0, "awaits_drain": True})
        with self.receiver.submit(one_way(receive=receive)) as receiving:
            receiving.start()
            sent = self.sender.run(one_way(direction.send), progress, title, warn)
            receiving.drain(sending_of(sent).report.sent)
            return of_two_jobs(sent, receiving.wait())
