"""Header fields that traffic can set or vary, and the values that they take."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from .errors import InputError, unknown


def _mac(text: str) -> int:
    if not re.fullmatch(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}", text):
        raise ValueError(text)
    return int(re.sub("[:-]", "", text), 16)


def _ipv4(text: str) -> int:
    return int(ipaddress.IPv4Address(text))


def _number(text: str) -> int:
    return int(text, 16 if text.startswith("0x") else 10)


@dataclass(frozen=True)
class HeaderField:
    offset: int
    width: int
    read: Callable[[str], int]
    example: str


_MACS = "02:00:00:00:00:01 or 02:00:00:00:00:01..02:00:00:00:00:ff"
_ADDRESSES = "198.18.0.1, 198.18.0.1-198.18.0.9 or 198.18.0.0/24"
FIELDS = {
    "eth.dst": HeaderField(0, 6, _mac, _MACS),
    "eth.src": HeaderField(6, 6, _mac, _MACS),
    "ip.tos": HeaderField(15, 1, _number, "184 or 0-255"),
    "ip.id": HeaderField(18, 2, _number, "7 or 0-65535"),
    "ip.ttl": HeaderField(22, 1, _number, "64 or 1-255"),
    "ip.src": HeaderField(26, 4, _ipv4, _ADDRESSES),
    "ip.dst": HeaderField(30, 4, _ipv4, _ADDRESSES),
    "udp.src": HeaderField(34, 2, _number, "5000 or 1024-65535"),
    "udp.dst": HeaderField(36, 2, _number, "5000 or 1024-65535"),
}


@dataclass(frozen=True)
class Values:
    """A field counts through these again and again, or takes them at random."""

    first: int
    count: int
    random: bool


def parse_values(name: str, given: str) -> Values:
    field, text = FIELDS[name], given.strip().lower()
    random, text = text.startswith("random:"), text.removeprefix("random:")
    try:
        if "/" in text and field.read is _ipv4:
            network = ipaddress.IPv4Network(text, strict=False)
            return Values(int(network.network_address), network.num_addresses, random)
        ends = re.split(r"\.\." if text.count("-") > 1 else r"\.\.|-", text, maxsplit=1)
        first, last = (field.read(end.strip()) for end in (ends[0], ends[-1]))
        if not 0 <= first <= last < 256**field.width:
            raise ValueError(text)
    except ValueError:
        raise InputError(f"{name} cannot be '{given}': write it like {field.example}.") from None
    return Values(first, last - first + 1, random)


def parse_assignments(given: Mapping[str, object] | Iterable[str] | str) -> dict[str, str]:
    """Takes `{"ip.src": "…"}` or `["ip.src=…"]`, and checks every name and value."""
    if isinstance(given, str):
        given = [given]
    items = [f"{k}={v}" for k, v in given.items()] if isinstance(given, Mapping) else given
    assignments: dict[str, str] = {}
    for item in items:
        name, equals, values = str(item).partition("=")
        if not equals:
            raise InputError(f"'{item}' gives no values: write it like ip.src=198.18.0.0/24.")
        if (name := name.strip().lower()) not in FIELDS:
            raise unknown("field", name, FIELDS)
        if name in assignments:
            raise InputError(f"{name} is given twice: keep one.")
        parse_values(name, values)
        assignments[name] = values.strip()
    return assignments
