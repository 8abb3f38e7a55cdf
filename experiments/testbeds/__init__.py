"""Opens a testbed from its description. What that makes is gone again when it is closed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path as File

from ...generators.hosts import Host
from ...generators.nics import bind, borrowed
from ...schema.cable import Cable
from ...schema.errors import InputError, unknown
from ...schema.source import Source
from . import description
from .description import Description, read_description
from .devices import set_up
from .hosts import Hosts
from .paths import path_of
from .steering import steer_device
from .testbed import Forwarder, Outside, Path, Testbed

BUILT_IN = File(__file__).with_name("built_in")
EXAMPLES = File(__file__).with_name("examples")


def find_testbed(name: str | File) -> File:
    names = [file.stem for file in sorted(BUILT_IN.glob("*.toml"))]
    if isinstance(name, str) and name.lower() in names:
        return BUILT_IN / f"{name.lower()}.toml"
    if (file := File(name)).suffix.lower() != ".toml" and not file.is_file():
        raise unknown("testbed", str(name), [*names, "FILE.toml"])
    return file


def choose_device(
    described: Description, name: str | None, experiment: str
) -> tuple[str, description.Device]:
    """By default the `experiment`'s, or else the first."""
    devices = described.devices or {"device": description.Device()}
    preferred = [name for name, device in devices.items() if experiment in device.default_for]
    if (name := name or [*preferred, *devices][0]) not in devices:
        raise unknown("device", name, devices)
    return name, devices[name]


@contextmanager
def open_testbed(
    name: str | File,
    device: str | None = None,
    experiment: str = "",
    tester_cpus: Sequence[int] = (),
) -> Iterator[Testbed]:
    """`device` is one of the description's."""
    described = read_description(file := find_testbed(name))
    device, about = choose_device(described, device, experiment)
    with ExitStack() as stack:
        hosts = Hosts(described, file.parent, stack)
        hosts.wire(about)
        device_cpu = steer_device(described, about, hosts, tester_cpus)
        reach = cache(partial(_reach, described, hosts, stack))

        def path(name: str, **changes: object) -> Path:
            route = described.paths[name].model_copy(update=changes)
            found = path_of(described, route, about if name == "device" else None, reach)
            return replace(found, drain_s=route.drain / 1e9) if route.drain else found

        def connect(length_m: float) -> Path:
            return path("loopback", cables=[Cable(length_m=length_m)])

        def forwarder(feeds: dict[str, str]) -> Forwarder:
            own, far = ([reach(port) for port in side] for side in zip(*feeds.items(), strict=True))
            if any(len({host for _, host in side}) > 1 for side in (own, far)):
                raise InputError("A forwarder's ports must be on one host, and their feeds on one.")
            trace = hosts.traces.get(described.host_of(described.ports[next(iter(feeds))]))
            names = {near: feed for (near, _), (feed, _) in zip(own, far, strict=True)}
            return Forwarder(own[0][1], far[0][1], names, trace.counting if trace else None)

        paths = {name: path(name) for name in described.paths}
        first, ports = next(iter(paths.values()), None), described.ports
        kinds = {host.kind for host in described.hosts.values()}
        is_simulated = bool(first and first.simulation)
        yield Testbed(
            name=file.stem,
            source=Source(
                "simulated" if is_simulated else "emulated" if "guest" in kinds else "measured"
            ),
            host=(first and first.tx_host) or hosts[next(iter(described.hosts))],
            paths=paths,
            rates=described.rates,
            background=described.background,
            device=stack.enter_context(
                set_up(device, about, hosts[described.host_of(about)], device_cpu)
            ),
            outside=_outside(described, hosts, paths),
            forwarders=[partial(forwarder, feeds) for feeds in described.forwarders if feeds],
            twins={port.name: ports[port.twin].name for port in ports.values() if port.twin},
            connect=connect if is_simulated and "loopback" in paths else None,
        )


def _reach(described: Description, hosts: Hosts, stack: ExitStack, name: str) -> tuple[str, Host]:
    port = described.ports[name]
    host = hosts[host_name := described.host_of(port)]
    if port.bind:
        address = port.name.partition(":")[2].partition(",")[0]
        if described.hosts[host_name].kind == "guest":
            bind(address, host=host, no_iommu="no-iommu" in port.name)
        else:
            stack.enter_context(borrowed(address, host, no_iommu="no-iommu" in port.name))
    return port.name, host


def _outside(described: Description, hosts: Hosts, paths: dict[str, Path]) -> Outside | None:
    if not described.outside or not (far := paths.get("outside")) or not far.rx_host:
        return None
    facts = described.outside.model_dump(exclude={"host"})
    return Outside(near=hosts[described.outside.host], far=far.rx_host, **facts)
