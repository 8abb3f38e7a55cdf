"""Runs a job whose frames end at an OSNT card, and accounts for what the card drops."""

import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...generators.plan import limit, one_way
from ...generators.process import Engine
from ...generators.protocol import Cbr, PortInfo, PortRequest, StampOrigin, TrafficJob
from ...generators.reports import Receiving
from ...schema.errors import InputError
from ...schema.progress import Progress
from ..trials.endpoints import Endpoints, Reports, Simulation, Warn, of_two_jobs
from .controller import DELAY_TICK_NS, Controller, Counts
from .settings import Card, Rule

# A file has all its frames at once.
_FILE_QUIET_NS = 50e6
_WAIT_FOR_FILE = 'until [ -e "$0" ]; do sleep 0.05; done; sleep 0.2'


def card_ports(name: str) -> list[int]:
    """The numbers in a name such as osnt:nf1,before=nf0: where the path ends, and then its tap."""
    numbers = [int(number) for number in re.findall(r"\bnf([0-3])\b", name.lower())]
    if not numbers:
        raise InputError(f"'{name}' names none of the card's ports: write it like osnt:nf0.")
    return numbers


class SumeCard(Endpoints):
    has_one_engine = False

    def __init__(self, inner: Endpoints, card: Card) -> None:
        super().__init__(inner.sender, inner.receiver)
        self._inner, self._card = inner, card
        self._ports: list[int] = []
        self._generator_port: int | None = None

    def open(self, requests: Sequence[PortRequest], simulation: Simulation) -> list[PortInfo]:
        *senders, receiver = requests
        self._ports = card_ports(receiver.name)
        if senders and "osnt" in senders[0].name.lower():
            self._generator_port = card_ports(senders[0].name)[0]
        registers = partial(self.receiver.registers, "sim" if simulation else "nf0")
        self.controller = Controller(registers, self._card)
        self.shares_clock = len(self._ports) > 1
        with_word = f"{receiver.name},word={self._card.stamp_word}"
        *near, far = self._inner.open(
            [*senders, receiver.model_copy(update={"name": with_word})], simulation
        )
        if self.shares_clock:
            near = [port.model_copy(update={"tx_stamps": StampOrigin.CARD}) for port in near]
        return [
            *near,
            far.model_copy(update={"name": receiver.name, "rx_stamps": StampOrigin.CARD}),
        ]

    def run(self, job: TrafficJob, progress: Progress, title: str, warn: Warn) -> Reports:
        with self.controller.capturing(self._ports):
            if self._generator_port is None:
                reports = self._capture(job, progress, title, warn)
            else:
                reports = self._generate(self._generator_port, job, progress, title)
            counts = self.controller.counts(self._ports[0])
        (direction,) = reports.directions
        receiving = self._with_counts(direction.receiving, counts, direction.sending.report.sent)
        return replace(reports, directions=[replace(direction, receiving=receiving)])

    def _with_counts(self, receiving: Receiving, counts: Counts, sent: int) -> Receiving:
        """What the card has seen and its host has not, it has dropped."""
        got = receiving.report
        ours = got.received + got.corrupt + got.duplicates + got.stale + got.warm_up
        at_host = ours + got.foreign + got.fillers
        # The counter wraps, and frames from before its reset may still have been at the host.
        missed = max(0, (counts.good - at_host + 2**31) % 2**32 - 2**31)
        # It counts before the filter. What a narrow one has kept back is taken for dropped.
        if self._card.filter != [Rule()]:
            missed = min(missed, max(0, sent - got.received - got.corrupt))
        counted = {"missed": missed, "crc_errors": counts.bad}
        return Receiving(got, receiving.counters.model_copy(update=counted))

    def _capture(self, job: TrafficJob, progress: Progress, title: str, warn: Warn) -> Reports:
        return self._inner.run(job, progress, title, warn)

    def _generate(self, port: int, job: TrafficJob, progress: Progress, title: str) -> Reports:
        """The card sends: the job's frames go into its memory first."""
        send, receive = job.directions[0].send, job.directions[0].receive
        assert send and receive
        if not send.load or not isinstance(send.load.pattern, Cbr):
            raise InputError("OSNT's generator keeps one gap: ask it for cbr at a stated rate.")
        size, seconds = round(send.mean_size), (send.limit.duration_ns or 1e18) / 1e9
        asked_frames = min(send.limit.count or 2**32, round(send.load.rate_pps * seconds))
        frames = min(asked_frames, self.controller.room(size))
        ticks = round(1e9 / send.load.rate_pps / DELAY_TICK_NS)
        rx_port = receive.port if self.receiver is self.sender else 0
        only_so_many = {"limit": limit(frames, None)}
        loading = send.model_copy(update=only_so_many | {"load": None, "warm_up_ns": 0})
        receiving = receive.model_copy(update=only_so_many | {"port": rx_port})
        with self.controller.generating(port, frames, size, ticks):
            loaded = self.sender.run(one_way(loading), progress, title)
            self.controller.start(port)
            received = self.receiver.run(one_way(receive=receiving), progress, title)
        reports = of_two_jobs(loaded, received, rx_port)
        sent, pps = reports.directions[0].sending.report, 1e9 / (ticks * DELAY_TICK_NS)
        # The report is of the loading, and the card's own pace takes the place of that one's.
        sent.limited_pps, sent.elapsed_ns, sent.wire_lag_ns = pps, sent.sent / pps * 1e9, 0
        return reports


class NetFpga10gCard(SumeCard):
    """Its driver hides its frames from sockets, and only its `monitor` program gets them."""

    shares_clock = False

    def open(self, requests: Sequence[PortRequest], simulation: Simulation) -> list[PortInfo]:
        *senders, receiver = requests
        self._ports = card_ports(receiver.name)
        if len(self._ports) > 1 or any("osnt" in sender.name.lower() for sender in senders):
            raise InputError(
                "A NetFPGA-10G only captures gaps here: a tap or a generator needs a SUME."
            )
        self.controller = Controller(partial(self.receiver.registers, "/dev/nf10"), self._card)
        (port,) = self.sender.open(senders)
        facts: dict[str, object] = {
            "name": receiver.name,
            "driver": "osnt-10g",
            "rx_stamps": StampOrigin.CARD,
            "features": [],
            "pci": None,
            "memory": None,
        }
        return [port, port.model_copy(update=facts)]

    def _capture(self, job: TrafficJob, progress: Progress, title: str, warn: Warn) -> Reports:
        send, receive, host = job.directions[0].send, job.directions[0].receive, self.receiver.host
        assert receive
        with host.scratch_folder() as folder, Engine(host) as reader:
            file = f"{folder}/nf{self._ports[0]}.pcap"
            script = f"cd {shlex.quote(folder)}; exec {self._card.monitor} -t pcap"
            # Only SIGINT lets it finish its files.
            with host.running(script, "INT", title="OSNT's monitor"):
                host.run("timeout", "10", "sh", "-c", _WAIT_FOR_FILE, file)
                sent = self.sender.run(one_way(send), progress, title, warn)
                time.sleep((receive.quiet_ns or 0) / 1e9)
            reader.open([PortRequest(name=f"osnt-file:{file}")])
            reading = receive.model_copy(update={"port": 0, "quiet_ns": _FILE_QUIET_NS})
            return of_two_jobs(sent, reader.run(one_way(receive=reading), progress, ""))


def with_card(inner: Endpoints, card: Card) -> Endpoints:
    return SumeCard(inner, card) if card.generation == "sume" else NetFpga10gCard(inner, card)
