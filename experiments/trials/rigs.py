"""What runs a job on a path: one engine, or one at each end. `osnt/rigs.py` adds the cards."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...generators.events import Done
from ...generators.process import Engine, Event
from ...schema.host import PortInfo
from ...schema.progress import Progress

Job = Mapping[str, Any]
Forecast = Callable[[Event], str | None]
Requests = Sequence[Mapping[str, Any]]
_LOOK_S = 0.05


class Rig:
    """One engine has both ports."""

    shares_clock = True
    """Whether a departure's stamp and an arrival's can be subtracted."""
    has_one_engine = True

    def __init__(self, sender: Engine, receiver: Engine) -> None:
        self.sender, self.receiver = sender, receiver

    def open(self, requests: Requests, simulation: Mapping[str, object] | None) -> list[PortInfo]:
        return self.sender.open(requests, simulation)

    def run(self, job: Job, progress: Progress, title: str, forecast: Forecast) -> Done:
        return self.sender.run(job, progress, title, forecast)


class TwoHosts(Rig):
    has_one_engine = False

    def __init__(self, sender: Engine, receiver: Engine) -> None:
        super().__init__(sender, receiver)
        # Containers and namespaces have their kernel's clock.
        self.shares_clock = sender.describe().boot_id == receiver.describe().boot_id

    def open(self, requests: Requests, simulation: Mapping[str, object] | None) -> list[PortInfo]:
        return [*self.sender.open(requests[:-1]), *self.receiver.open(requests[-1:])]

    def run(self, job: Job, progress: Progress, title: str, forecast: Forecast) -> Done:
        ready = threading.Event()
        receive = {"receive": {**job["receive"], "port": 0, "awaits_drain": True}}
        with ThreadPoolExecutor(1) as pool:
            receiving = pool.submit(
                self.receiver.run, receive, Progress(True), "", lambda _: ready.set()
            )
            try:
                while not ready.wait(_LOOK_S):
                    if receiving.done():
                        receiving.result()
                sent = self.sender.run({"send": job["send"]}, progress, title, forecast)
                assert sent.send
                self.receiver.drain(sent.send.sent)
                received = receiving.result()
            finally:
                self.receiver.stop()
        return joined(sent, received)


def joined(sent: Done, received: Done) -> Done:
    """One report from two engines'. Whatever went wrong with either spoils the trial."""
    step_ns = max(sent.clock.step_ns, received.clock.step_ns, key=abs)
    both = {
        "receive": received.receive,
        "counters": sent.counters + received.counters,
        "clock": sent.clock.model_copy(update={"step_ns": step_ns}),
        "fell_silent": sent.fell_silent or received.fell_silent,
        "interrupted": sent.interrupted or received.interrupted,
    }
    return sent.model_copy(update=both)
