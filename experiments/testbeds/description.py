"""A testbed's TOML file: its hosts, ports, links, paths, card and devices."""

import re
from collections.abc import Iterable, Mapping
from ipaddress import ip_address, ip_interface
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...schema.cable import Cable
from ...schema.errors import InputError, unknown
from ...schema.flow import Assignments
from ...schema.model import Settings
from ...schema.quantities import Rate, parse_length, parse_time
from ...schema.sizes import parse_size
from ...schema.toml_file import read_toml
from ..osnt.settings import Card


def _lower(given: object) -> object:
    return given.strip().lower() if isinstance(given, str) else given


def _listed(given: object) -> object:
    return given if isinstance(given, list) else [given]


def _cable(given: object) -> object:
    if isinstance(given, Mapping):
        rest = {key: value for key, value in given.items() if key != "length"}
        return rest | ({"length_m": parse_length(given["length"])} if "length" in given else {})
    return {"length_m": parse_length(str(given))}


def _checked_rate(given: object) -> str:
    Rate.parse(text := str(given))
    return text


def _checked_address(given: str) -> str:
    # ssh puts it into the shell commands of its configuration.
    if not re.fullmatch(r"[\w\[:][\w.@:%/+\[\]-]*", given):
        raise InputError(
            f"'{given}' is no address: write it like user@host, with the rest in options."
        )
    return given


def _checked_program(given: str) -> str:
    if given.startswith("-"):
        raise InputError(f"The engine '{given}' would pass for an option: give its whole path.")
    return given


Lines = Annotated[list[str], BeforeValidator(_listed)]
Rates = Annotated[list[Annotated[str, BeforeValidator(_checked_rate)]], BeforeValidator(_listed)]
Time = Annotated[float, BeforeValidator(parse_time), Field(ge=0)]
Mac = Annotated[str, Field(pattern=r"^([0-9a-fA-F]{2}:){5}[0-9a-fA-F]{2}$")]


class Bucket(Settings):
    """Linux's tbf."""

    rate: str
    burst: int
    limit: int


class Interface(Settings):
    """One end of a link, in a namespace."""

    mac: Mac | None = None
    addresses: list[Annotated[str, AfterValidator(lambda text: str(ip_interface(text)))]] = []
    neighbours: dict[Annotated[str, AfterValidator(lambda text: str(ip_address(text)))], Mac] = {}
    forwards: bool = False
    bucket: Bucket | None = None


class Host(Settings):
    kind: Annotated[
        Literal["local", "namespace", "container", "guest", "ssh"], BeforeValidator(_lower)
    ] = "local"
    address: Annotated[str, AfterValidator(_checked_address)] | None = None
    """For ssh its destination, and for a container its name, or its service in `compose`."""
    options: list[str] = []
    """For ssh."""
    sudo: bool = False
    engine: Annotated[str, AfterValidator(_checked_program)] | None = None
    iommu: bool = True
    """For a guest."""
    interfaces: dict[str, Interface] = {}


class Port(Settings):
    name: str
    host: str | None = None
    bind: bool = False
    """Take the NIC from the kernel for the run."""
    twin: str | None = None
    drift_ppm: float = Field(default=0, ge=-1000, le=1000)
    """Of a simulated clock."""


class Route(Settings):
    """A path."""

    sender: str | None = None
    receiver: str
    tap: str | None = None
    """An OSNT port that sees the frames before the device."""
    cables: Annotated[
        list[Annotated[Cable, BeforeValidator(_cable)]], BeforeValidator(_listed)
    ] = []
    headers: Assignments = {}
    drain: Annotated[float, BeforeValidator(parse_time), Field(gt=0)] | None = None
    """How long to wait for missing packets."""


class Device(Settings):
    default_for: Lines = []
    """Experiments that take this device rather than the first."""
    host: str | None = None
    setup: Lines = []
    run: str | None = None
    """A command that is the device for as long as it runs."""
    ready: str | None = None
    """Tried until it succeeds."""
    teardown: Lines = []
    observe: dict[str, str] = {}
    """Commands that each print a counter."""
    interfaces: dict[str, Interface] = {}
    size: Annotated[int, BeforeValidator(parse_size)] = 64
    capacity: Annotated[str, BeforeValidator(_checked_rate)] | None = None
    service_time: Time | None = None
    idle_latency: Time | None = None
    own_core: bool | None = None
    """For a namespace: whether it works on another core than the sender."""
    buffer: int = Field(default=512, ge=1, le=10**7)
    """Frames that a simulated queue holds."""


class Outside(Settings):
    """Where other people's generators run. Their frames arrive on the path `outside`."""

    host: str
    interface: str
    own: str
    address: str
    mac: Mac
    server: str


class Description(Settings):
    compose: str | None = None
    """A Compose file, whose services run for as long as the testbed is open."""
    links: list[tuple[str, str]] = Field(default=[], max_length=256)
    """veth pairs, each end as HOST:INTERFACE."""
    rates: Rates = Field(default=["10kpps", "100kpps"], min_length=1)
    background: Rates = Field(default=["5kpps", "20kpps", "100kpps"], min_length=1)
    hosts: dict[str, Host] = Field(default={"local": Host()}, min_length=1, max_length=64)
    ports: dict[str, Port] = {}
    paths: dict[str, Route] = {}
    osnt: Card = Card()
    devices: dict[str, Device] = {}
    outside: Outside | None = None
    forwarders: list[dict[str, str]] = []
    """Each names the ports that `gaplab forward` may use, with the port at each one's far end."""

    def host_of(self, part: Port | Device) -> str:
        return part.host or next(iter(self.hosts))

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        def require(what: str, names: Iterable[str | None], known: Mapping[str, object]) -> None:
            for name in names:
                if name is not None and name not in known:
                    raise unknown(what, name, known)

        ends = [end.partition(":") for link in self.links for end in link]
        parts: list[Port | Device] = [*self.ports.values(), *self.devices.values()]
        outside = [self.outside.host] if self.outside else []
        require(
            "host",
            [*(part.host for part in parts), *(end[0] for end in ends), *outside],
            self.hosts,
        )
        routes = [
            port for path in self.paths.values() for port in (path.sender, path.receiver, path.tap)
        ]
        feeds = [
            port for forwarder in self.forwarders for pair in forwarder.items() for port in pair
        ]
        require("port", [*routes, *feeds, *(port.twin for port in self.ports.values())], self.ports)
        for name, _, interface in ends:
            if self.hosts[name].kind != "namespace" or not re.fullmatch(r"[\w.-]{1,15}", interface):
                raise InputError("A link joins two namespaces: write each end like tester:eth0.")
        if len(set(ends)) < len(ends):
            raise InputError("Two links end at one interface: give each end a name of its own.")
        owners = [(name, host.interfaces) for name, host in self.hosts.items()]
        owners += [(self.host_of(device), device.interfaces) for device in self.devices.values()]
        for name, interfaces in owners:
            if self.hosts[name].kind == "namespace":
                require(
                    "linked interface", interfaces, {end[2]: end for end in ends if end[0] == name}
                )
        for name, host in self.hosts.items():
            if host.sudo and host.kind not in ("local", "ssh"):
                raise InputError(f"The {host.kind} '{name}' has no use for sudo: leave it out.")
            if host.kind in ("ssh", "container") and not host.address:
                raise InputError(f"The host '{name}' has no address: give it one.")
        return self


def _keys_in_lower_case(given: Any, are_names: bool = False) -> Any:
    """The names that users give their hosts, ports and counters stay as they are."""
    named = {"hosts", "ports", "devices", "interfaces", "observe", "neighbours", "forwarders"}
    if isinstance(given, list):
        return [_keys_in_lower_case(item, are_names) for item in given]
    if not isinstance(given, dict):
        return given
    keys = [key if are_names else key.lower().replace("-", "_") for key in given]
    if len(set(keys)) < len(keys):
        raise InputError(f"Two of the keys {', '.join(given)} mean the same: keep one.")
    pairs = zip(keys, given.values(), strict=True)
    return {key: _keys_in_lower_case(value, not are_names and key in named) for key, value in pairs}


def read_description(file: Path) -> Description:
    given = read_toml(file, most_mib=1)
    try:
        return Description(**_keys_in_lower_case(given))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
