"""Opens a path's ports in the engines of their hosts, and keeps them open while they will do."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...generators.hosts import Host
from ...generators.methods import with_method_options
from ...generators.process import Engine
from ...generators.protocol import PortInfo, PortOptions, PortRequest
from ...generators.timestamps import rx_origin, source_of, tx_origin
from ...schema.enums import TimestampSource
from ...schema.rate_control import RateControl
from ...schema.source import Source
from ...schema.timestamps import Timestamping
from ...schema.traffic import Traffic
from ..osnt.endpoints import with_card
from ..testbeds.testbed import Path
from .endpoints import Endpoints, TwoHosts

_LEAST_MAX_SIZE = 1518
_PORT_S_OWN = Timestamping()


@dataclass(frozen=True)
class PortNeeds:
    """What a trial asks of a path's ports, beside its timestamps."""

    max_size: int
    control: RateControl
    tx_queues: int = 1
    rx_queues: int = 1
    is_two_way: bool = False
    has_neighbours: bool = False
    """It asks for gateways, or answers for addresses."""

    @staticmethod
    def for_size(size: int, control: RateControl, cpus: Sequence[int] = ()) -> "PortNeeds":
        """Only the method matters to a port, so that its other settings open none anew."""
        method = RateControl(method=control.method)
        return PortNeeds(max(size, _LEAST_MAX_SIZE), method, tx_queues=max(1, len(cpus)))

    @staticmethod
    def of(traffic: Traffic, control: RateControl, cpus: Sequence[int]) -> "PortNeeds":
        least, streams = PortNeeds.for_size(traffic.size, control, cpus), traffic.streams()
        is_two_way = any(stream.reverse for stream in streams)
        return PortNeeds(
            least.max_size,
            least.control,
            tx_queues=traffic.queues if is_two_way else max(least.tx_queues, traffic.queues),
            rx_queues=traffic.queues,
            is_two_way=is_two_way,
            has_neighbours=bool(traffic.answer) or any(any(flow.gateways) for flow in streams),
        )


@dataclass(frozen=True, eq=False)
class OpenPath:
    """Opening the ports anew gives another one."""

    path: Path
    needs: PortNeeds
    endpoints: Endpoints
    ports: list[PortInfo]
    """The sending port and the receiving one, or one that is both."""

    @property
    def tx(self) -> PortInfo:
        return self.ports[0]

    @property
    def rx(self) -> PortInfo:
        return self.ports[-1]

    @property
    def tx_stamps(self) -> TimestampSource:
        return source_of(self.tx.tx_stamps)

    @property
    def rx_stamps(self) -> TimestampSource:
        return source_of(self.rx.rx_stamps)

    def source(self, of_testbed: Source) -> Source:
        return Source.least_real([of_testbed, *(port.source for port in self.ports)])


def _requests(path: Path, needs: PortNeeds, timestamping: Timestamping) -> list[PortRequest]:
    # A port answers its neighbours through a queue of its own.
    extra_queue = int(needs.has_neighbours)
    receiving = PortOptions(
        max_size=needs.max_size,
        neighbours=needs.has_neighbours,
        tx_queues=extra_queue,
        rx_queues=needs.rx_queues,
        rx_stamps=rx_origin(timestamping),
    )
    sends = {"tx_queues": needs.tx_queues + extra_queue, "tx_stamps": tx_origin(timestamping)}
    both = with_method_options(receiving.model_copy(update=sends), needs.control)
    sending = both.model_copy(
        update={"tx_queues": needs.tx_queues, "rx_queues": extra_queue, "rx_stamps": None}
    )
    if (path.tx, path.tx_host) == (path.rx, path.rx_host) and not path.simulation:
        return [PortRequest(name=path.rx, options=both)]
    if needs.is_two_way:
        sending = receiving = both
    near = [PortRequest(name=path.tx, options=sending)] if path.tx else []
    return [*near, PortRequest(name=path.rx, options=receiving)]


class PortOpener:
    def __init__(self, engine: Engine, seed: int) -> None:
        self._own_engine, self._seed = engine, seed
        self._engines = {engine.host: engine}
        self._requests: list[PortRequest] = []
        self.current: OpenPath | None = None

    def engine_on(self, host: Host | None) -> Engine:
        if not host:
            return self._own_engine
        if host not in self._engines:
            self._engines[host] = Engine(host)
        return self._engines[host]

    def open(
        self, path: Path, needs: PortNeeds, timestamping: Timestamping = _PORT_S_OWN
    ) -> OpenPath:
        requests = _requests(path, needs, timestamping)
        if self.current and (self.current.path, self._requests) == (path, requests):
            return self.current
        self.close_ports()
        sender, receiver = self.engine_on(path.tx_host), self.engine_on(path.rx_host)
        endpoints = (
            Endpoints(sender, receiver) if sender is receiver else TwoHosts(sender, receiver)
        )
        if path.card:
            endpoints = with_card(endpoints, path.card)
        simulation = path.simulation and {**path.simulation, "seed": self._seed}
        self.current = OpenPath(path, needs, endpoints, endpoints.open(requests, simulation))
        self._requests = requests
        return self.current

    def open_with_any_timestamps(self, path: Path, needs: PortNeeds) -> OpenPath:
        """A link takes seconds to come up again, so ports that are open stay as they are."""
        current = self.current
        if current and current.path == path:
            wanted, had = (_requests(path, them, _PORT_S_OWN) for them in (needs, current.needs))
            if wanted == had:
                return current
        return self.open(path, needs)

    def close_ports(self) -> None:
        if self.current:
            self.current = None
            for engine in self._engines.values():
                engine.open([])

    def close(self) -> None:
        for engine in self._engines.values():
            if engine is not self._own_engine:
                engine.close()
