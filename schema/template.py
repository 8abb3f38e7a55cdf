"""A frame's start: headers by name, as in `vlan/ipv6/tcp`, or any bytes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import SupportsBytes

from .constants import FCS_LEN, MAX_SIZE, MIN_SIZE, MOVED_PROBE_LEN, PROBE_AT, PROBE_LEN
from .errors import InputError, unknown
from .headers import FOLLOWERS, HEADERS, SERVICE_TAG, Place

# OSNT overwrites the bytes just before this.
_FIRST_MOVED = 56
_ALIASES = {"ethernet": "eth", "ether": "eth", "dot1q": "vlan", "ip": "ipv4", "ip4": "ipv4"}
_ALIASES |= {"ip6": "ipv6", "icmp6": "icmpv6"}
_BENEATH = {"ipv4": "eth", "ipv6": "eth", "vlan": "eth", "icmpv6": "ipv6", "vxlan": "udp"}
_BENEATH |= dict.fromkeys(["udp", "tcp", "icmp"], "ipv4")
_MOST_LAYERS = 16
_HOP_BY_HOP, _DESTINATION_OPTIONS = 0, 60


@dataclass(frozen=True)
class Layer:
    kind: str
    name: str
    """Such as `ip`, `vlan2` or `inner.ip`."""
    start: int
    end: int


@dataclass(frozen=True)
class Template:
    text: str
    data: bytes

    @staticmethod
    def parse(given: "Template | str | SupportsBytes | bytes | bytearray") -> "Template":
        if isinstance(given, Template):
            return given
        if isinstance(given, str):
            text = given.strip().lower()
            if not text.startswith("hex:"):
                kinds = _stack(text)
                return Template("/".join(kinds), _build(kinds))
            try:
                given = bytes.fromhex(re.sub(r"[\s:]", "", text[4:]))
            except ValueError:
                raise InputError("After hex: a template takes pairs of hex digits.") from None
        if not isinstance(given, SupportsBytes | bytes | bytearray):
            raise InputError(f"{given!r} is no template: name its headers, or give its bytes.")
        if not 14 <= len(data := bytes(given)) <= MAX_SIZE - FCS_LEN:
            raise InputError(
                f"A template of {len(data)} bytes is no frame: give 14 to {MAX_SIZE - FCS_LEN}, from "
                "the Ethernet header on and without the FCS."
            )
        if _is_bare_ip(data):
            raise InputError("The template starts with an IP header: put Ethernet before it.")
        return Template(f"hex:{data.hex()}", data)

    @property
    def is_named(self) -> bool:
        return not self.text.startswith("hex:")

    @cached_property
    def layers(self) -> list[Layer]:
        """Those that gaplab knows. What follows them is payload."""
        return list(_dissect(self.data))

    @cached_property
    def fields(self) -> dict[str, Place]:
        return {
            f"{layer.name}.{name}": place.moved(layer.start)
            for layer in self.layers
            for name, place in HEADERS[layer.kind].fields.items()
        }

    def field(self, name: str) -> Place:
        if name in self.fields:
            return self.fields[name]
        layer, names = name.rpartition(".")[0], [layer.name for layer in self.layers]
        if layer not in names and layer.rpartition(".")[2] in HEADERS | {"ip": None}:
            have = ", ".join(names)
            raise InputError(f"There is no field '{name}', since the template has only {have}.")
        raise unknown("field", name, self.fields)

    @cached_property
    def probe_at(self) -> int:
        """Past all that was given. It is far enough into a tunnel's frame to survive unwrapping."""
        if len(self.data) <= PROBE_AT:
            return PROBE_AT
        inner = max(layer.start for layer in self.layers if layer.kind == "eth")
        return max(_FIRST_MOVED, inner + PROBE_AT, len(self.data) + len(self.data) % 2)

    def smallest(self, has_probe: bool) -> int:
        probe_end = self.probe_at + (PROBE_LEN if self.probe_at == PROBE_AT else MOVED_PROBE_LEN)
        return max(MIN_SIZE, FCS_LEN + (probe_end if has_probe else len(self.data)))

    def opposite(self, name: str) -> str:
        """The field that plays this one's part in the other direction."""
        layer, _, field = name.rpartition(".")
        if layer == "udp" and "vxlan.vni" in self.fields:
            return name
        return f"{layer}.{ {'src': 'dst', 'dst': 'src'}.get(field[:3], field[:3]) }{field[3:]}"

    def mirrored(self) -> "Template":
        data = bytearray(self.data)
        for name, place in self.fields.items():
            # The outer addresses of a named template are the ports' business.
            if not (self.is_named and name.startswith("eth.")):
                place.write(data, self.fields[self.opposite(name)].read(self.data))
        return replace(self, data=bytes(data))

    def __str__(self) -> str:
        return self.text


def _is_bare_ip(data: bytes) -> bool:
    length = {4: int.from_bytes(data[2:4]), 6: 40 + int.from_bytes(data[4:6])}.get(data[0] >> 4)
    return length == len(data) and len(list(_dissect(data))) == 1


def _stack(text: str) -> list[str]:
    """Fills in the headers that those named need beneath them, and UDP on top of a tag or IPv6."""
    kinds: list[str] = []

    def add(kind: str) -> None:
        last = kinds[-1] if kinds else "vxlan"
        kind = "icmpv6" if (kind, last) == ("icmp", "ipv6") else kind
        if kind not in FOLLOWERS.get(last, []):
            if kind == "eth" or len(kinds) > _MOST_LAYERS:
                raise InputError(
                    f"The headers in '{text}' do not stack: write them like eth/vlan/ipv6/udp."
                )
            add(_BENEATH[kind])
        kinds.append(kind)

    for word in re.split(r"\s*[/+,]\s*", text):
        if (kind := _ALIASES.get(word, word)) not in HEADERS:
            raise unknown("header", word, HEADERS)
        add(kind)
    if kinds[-1] == "vxlan" or (kinds[-1] in ("vlan", "ipv4", "ipv6") and text[:3] != "eth"):
        add("udp")
    if kinds.count("vxlan") > 1 or len(kinds) > _MOST_LAYERS:
        raise InputError(f"'{text}' has too many headers: give one tunnel, and {_MOST_LAYERS}.")
    return kinds


def _build(kinds: list[str]) -> bytes:
    headers = [bytearray(HEADERS[kind].default) for kind in kinds]
    for place, (kind, following) in enumerate(pairwise(kinds)):
        is_outer_tag = kinds[place + 1 : place + 3] == ["vlan", "vlan"]
        if (field := HEADERS[kind].next) and (code := HEADERS[following].code):
            field.write(headers[place], SERVICE_TAG if is_outer_tag else code)
    return b"".join(headers)


def _dissect(data: bytes) -> Iterator[Layer]:
    kind: str | None = "eth"
    start, prefix, tags = 0, "", 0
    while kind and len(rest := data[start:]) >= len((header := HEADERS[kind]).default):
        length, code = len(header.default), header.next and header.next.read(rest)
        if kind == "ipv4":
            is_fragment = int.from_bytes(rest[6:8]) & 0x3FFF
            length, code = 4 * (rest[0] & 15), None if is_fragment else code
        elif kind == "tcp":
            length = 4 * (rest[12] >> 4)
        while kind == "ipv6" and code in (_HOP_BY_HOP, _DESTINATION_OPTIONS) and rest[length + 1 :]:
            length, code = length + 8 * (rest[length + 1] + 1), rest[length]
        if not len(header.default) <= length <= len(rest):
            return
        tags = tags + 1 if kind == "vlan" else 0
        yield Layer(kind, f"{prefix}{header.name}{tags if tags > 1 else ''}", start, start + length)
        code = HEADERS["vlan"].code if code == SERVICE_TAG else code
        start, prefix = start + length, "inner." if kind == "vxlan" else prefix
        followers = [] if prefix and kind == "udp" else FOLLOWERS.get(kind, [])
        kind = next((header for header in followers if HEADERS[header].code == code), None)
