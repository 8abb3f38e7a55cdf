"""Runs a job whose frames end at an OSNT card, and accounts for what the card drops."""

import re
import shlex
import time
from collections.abc import Mapping
from functools import partial

from ...generators.events import Done
from ...generators.plan import limit
from ...generators.process import Engine
from ...schema.errors import InputError
from ...schema.host import PortInfo
from ...schema.progress import Progress
from ..trials.rigs import Forecast, Job, Requests, Rig, joined
from .controller import DELAY_TICK_NS, Controller
from .settings import Card, Rule

# A file has all its frames at once.
_FILE_QUIET_NS = 50e6


def card_ports(name: str) -> list[int]:
    """The numbers in a name such as osnt:nf1,before=nf0: where the path ends, and then its tap."""
    if not (numbers := [int(one) for one in re.findall(r"\bnf([0-3])\b", name.lower())]):
        raise InputError(f"'{name}' names none of the card's ports: write it like osnt:nf0.")
    return numbers


class CardRig(Rig):
    has_one_engine = False

    def __init__(self, inner: Rig, card: Card) -> None:
        super().__init__(inner.sender, inner.receiver)
        self._inner, self._card = inner, card
        self._ports: list[int] = []
        self._generator: int | None = None

    def open(self, requests: Requests, simulation: Mapping[str, object] | None) -> list[PortInfo]:
        name, source = requests[-1]["name"], requests[0]["name"]
        self._ports = card_ports(name)
        self._generator = (
            card_ports(source)[0] if "osnt" in source.lower() and len(requests) > 1 else None
        )
        self.controller = Controller(
            partial(self.receiver.registers, "sim" if simulation else "nf0"), self._card
        )
        self.shares_clock = len(self._ports) > 1
        stamped = {**requests[-1], "name": f"{name},word={self._card.stamp_word}"}
        *ports, last = self._inner.open([*requests[:-1], stamped], simulation)
        if self.shares_clock:
            ports = [port.model_copy(update={"tx_stamps": "card"}) for port in ports]
        return [*ports, last.model_copy(update={"name": name, "rx_stamps": "card"})]

    def run(self, job: Job, progress: Progress, title: str, forecast: Forecast) -> Done:
        with self.controller.capturing(self._ports):
            if self._generator is None:
                done = self._capture(job, progress, title, forecast)
            else:
                done = self._generate(self._generator, job, progress, title)
            counts = self.controller.counts(self._ports[0])
        assert done.receive
        got, counters = done.receive, done.counters[-1]
        at_host = (
            got.received + got.duplicates + got.stale + got.foreign + got.fillers + got.warm_up
        )
        counters.crc_errors = counts.bad
        # The counter wraps, and frames from before its reset may still have been at the host.
        on_the_way = max(0, (counts.good - at_host + 2**31) % 2**32 - 2**31)
        # It counts before the filter. What a narrow one has kept back is taken for dropped.
        if self._card.filter != [Rule()] and done.send:
            on_the_way = min(on_the_way, max(0, done.send.sent - got.received))
        counters.missed = on_the_way
        return done

    def _capture(self, job: Job, progress: Progress, title: str, forecast: Forecast) -> Done:
        return self._inner.run(job, progress, title, forecast)

    def _generate(self, port: int, job: Job, progress: Progress, title: str) -> Done:
        """The card sends: the job's frames go into its memory first."""
        send, size = job["send"], round(job["send"]["mean_size"])
        if not (load := send["load"]) or load["pattern"]["name"] != "cbr":
            raise InputError("OSNT's generator keeps one gap: ask it for cbr at a stated rate.")
        seconds = (send["limit"]["duration_ns"] or 1e18) / 1e9
        frames = min(send["limit"]["count"] or 2**32, round(load["rate_pps"] * seconds))
        frames = min(frames, self.controller.room(size))
        ticks = round(1e9 / load["rate_pps"] / DELAY_TICK_NS)
        loading = {**send, "load": None, "limit": limit(frames, None), "warm_up_ns": 0}
        receive = {**job["receive"], "limit": limit(frames, None)}
        if self.receiver is not self.sender:
            receive["port"] = 0
        with self.controller.generating(port, frames, size, ticks):
            loaded = self.sender.run({"send": loading}, progress, title)
            self.controller.start(port)
            done = self.receiver.run({"receive": receive}, progress, title)
        assert loaded.send
        pps = 1e9 / (ticks * DELAY_TICK_NS)
        facts = {"limited_pps": pps, "elapsed_ns": loaded.send.sent / pps * 1e9, "wire_lag_ns": 0}
        return done.model_copy(update={"send": loaded.send.model_copy(update=facts)})


class MonitorRig(CardRig):
    """A NetFPGA-10G's driver hides its frames from sockets, and only its `monitor` gets them."""

    shares_clock = False

    def open(self, requests: Requests, simulation: Mapping[str, object] | None) -> list[PortInfo]:
        *senders, name = [request["name"] for request in requests]
        self._ports = card_ports(name)
        if len(self._ports) > 1 or any("osnt" in one.lower() for one in senders):
            raise InputError(
                "A NetFPGA-10G only captures gaps here: a tap or a generator needs a SUME."
            )
        self.controller = Controller(partial(self.receiver.registers, "/dev/nf10"), self._card)
        (port,) = self.sender.open(requests[:-1])
        facts: dict[str, object] = {
            "name": name,
            "driver": "osnt-10g",
            "rx_stamps": "card",
            "features": [],
            "pci": None,
        }
        return [port, port.model_copy(update=facts | {"memory": None})]

    def _capture(self, job: Job, progress: Progress, title: str, forecast: Forecast) -> Done:
        host, quiet_ns = self.receiver.host, job["receive"]["quiet_ns"]
        with host.scratch_folder() as folder, Engine(host) as reader:
            file = f"{folder}/nf{self._ports[0]}.pcap"
            script = f"cd {shlex.quote(folder)}; exec {self._card.monitor} -t pcap"
            # Only SIGINT lets it finish its files.
            with host.running(script, "INT", title="OSNT's monitor"):
                host.run(
                    "timeout",
                    "10",
                    "sh",
                    "-c",
                    'until [ -e "$0" ]; do sleep 0.05; done; sleep 0.2',
                    file,
                )
                sent = self.sender.run({"send": job["send"]}, progress, title, forecast)
                time.sleep(quiet_ns / 1e9)
            reader.open([{"name": f"osnt-file:{file}"}])
            receive = {**job["receive"], "port": 0, "quiet_ns": _FILE_QUIET_NS}
            read = reader.run({"receive": receive}, progress, "")
        return joined(sent, read)


def rig_with_card(inner: Rig, card: Card) -> Rig:
    return (CardRig if card.generation == "sume" else MonitorRig)(inner, card)
