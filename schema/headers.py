"""The headers that gaplab knows: their fields, and the bytes that they start with."""

from dataclasses import dataclass, replace
from typing import Literal

Notation = Literal["number", "mac", "ipv4", "ipv6"]


@dataclass(frozen=True)
class Place:
    """So many `bits`, above the lowest `shift` of a big-endian number of `width` bytes."""

    offset: int
    width: int
    shift: int
    bits: int
    notation: Notation = "number"

    def moved(self, by: int) -> "Place":
        return replace(self, offset=self.offset + by)

    def read(self, frame: bytes | bytearray) -> int:
        window = int.from_bytes(frame[self.offset : self.offset + self.width])
        return window >> self.shift & (1 << self.bits) - 1

    def write(self, frame: bytearray, value: int) -> None:
        span = slice(self.offset, self.offset + self.width)
        change = (self.read(frame) ^ value) << self.shift
        frame[span] = (int.from_bytes(frame[span]) ^ change).to_bytes(self.width)


def _whole(offset: int, width: int, notation: Notation = "number") -> Place:
    return Place(offset, width, 0, 8 * width, notation)


@dataclass(frozen=True)
class Header:
    name: str
    """What its fields' names begin with."""
    default: bytes
    fields: dict[str, Place]
    next: Place | None = None
    """Says which header follows, by its `code`."""
    code: int | None = None
    checksum: int | None = None


_PORTS = {"src": _whole(0, 2), "dst": _whole(2, 2)}
_ECHO = {"type": _whole(0, 1), "code": _whole(1, 1), "id": _whole(4, 2), "seq": _whole(6, 2)}
_hex = bytes.fromhex

# Locally administered MACs, the benchmarking ranges of RFC 2544 and RFC 5180, the discard port, and
# the protocol numbers for experiments.
HEADERS = {
    "eth": Header(
        "eth",
        _hex("026761700001 026761700002 88b5"),
        {"dst": _whole(0, 6, "mac"), "src": _whole(6, 6, "mac")},
        next=_whole(12, 2),
    ),
    "vlan": Header(
        "vlan",
        _hex("0001 88b5"),
        {"id": Place(0, 2, 0, 12), "dei": Place(0, 1, 4, 1), "pcp": Place(0, 1, 5, 3)},
        next=_whole(2, 2),
        code=0x8100,
    ),
    "ipv4": Header(
        "ip",
        _hex("4500 0000 0000 4000 40 fd 0000 c6120001 c6130001"),
        {
            "tos": _whole(1, 1),
            "dscp": Place(1, 1, 2, 6),
            "ecn": Place(1, 1, 0, 2),
            "id": _whole(4, 2),
            "ttl": _whole(8, 1),
            "src": _whole(12, 4, "ipv4"),
            "dst": _whole(16, 4, "ipv4"),
        },
        next=_whole(9, 1),
        code=0x0800,
        checksum=10,
    ),
    "ipv6": Header(
        "ip",
        _hex(
            "60000000 0000 fd 40 20010002000000000000000000000001 20010002000000010000000000000001"
        ),
        {
            "tos": Place(0, 2, 4, 8),
            "dscp": Place(0, 2, 6, 6),
            "ecn": Place(1, 1, 4, 2),
            "flow": Place(0, 4, 0, 20),
            "ttl": _whole(7, 1),
            "src": _whole(8, 16, "ipv6"),
            "src_low": _whole(20, 4),
            "dst": _whole(24, 16, "ipv6"),
            "dst_low": _whole(36, 4),
        },
        next=_whole(6, 1),
        code=0x86DD,
    ),
    "udp": Header("udp", _hex("c020 0009 0000 0000"), _PORTS, _PORTS["dst"], 17, checksum=6),
    "tcp": Header(
        "tcp",
        _hex("c020 0009 00000001 00000001 5010 ffff 0000 0000"),
        _PORTS
        | {
            "seq": _whole(4, 4),
            "ack": _whole(8, 4),
            "flags": _whole(13, 1),
            "window": _whole(14, 2),
        },
        code=6,
        checksum=16,
    ),
    "icmp": Header("icmp", _hex("0800 0000 0001 0001"), _ECHO, code=1, checksum=2),
    "icmpv6": Header("icmp", _hex("8000 0000 0001 0001"), _ECHO, code=58, checksum=2),
    "vxlan": Header("vxlan", _hex("08000000 00000100"), {"vni": Place(4, 4, 8, 24)}, code=4789),
}
FOLLOWERS = {
    "eth": ["vlan", "ipv4", "ipv6"],
    "vlan": ["vlan", "ipv4", "ipv6"],
    "ipv4": ["udp", "tcp", "icmp"],
    "ipv6": ["udp", "tcp", "icmpv6"],
    "udp": ["vxlan"],
    "vxlan": ["eth"],
}
SERVICE_TAG = 0x88A8
