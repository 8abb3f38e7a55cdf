"""Turns traffic into the bytes, fields and checksums from which the engine writes frames."""

import struct
from dataclasses import asdict

from ..schema.fields import FIELDS, parse_values
from ..schema.host import PortInfo
from ..schema.quantities import FCS
from ..schema.traffic import Traffic

# A locally administered unicast address, RFC 2544's range, and the discard port.
_DEFAULTS = {
    "eth.dst": "02:67:61:70:00:01",
    "ip.ttl": "64",
    "ip.src": "198.18.0.1",
    "ip.dst": "198.19.0.1",
    "udp.src": "49184",
    "udp.dst": "9",
}
_IP_START, _UDP_START = 14, 34
_IP_CHECKSUM = {"offset": 24, "start": _IP_START, "end": _UDP_START}
_IPV4, _UDP, _DONT_FRAGMENT = 0x0800, 17, 0x4000


def describe_frame(traffic: Traffic, port: PortInfo) -> dict[str, object]:
    """UDP's checksum stays zero, as IPv4 allows, so that a card may stamp the payload."""
    length = traffic.size - FCS
    template = bytearray(length)
    ip_header = (0x45, length - _IP_START, _DONT_FRAGMENT, _UDP)
    struct.pack_into("!H BxHxxHxB", template, _IP_START - 2, _IPV4, *ip_header)
    struct.pack_into("!H", template, _UDP_START + 4, length - _UDP_START)
    varied = []
    for name, text in ({"eth.src": bytes(port.mac).hex(":")} | _DEFAULTS | traffic.vary).items():
        field, values = FIELDS[name], parse_values(name, text)
        template[field.offset : field.offset + field.width] = values.first.to_bytes(field.width)
        if values.count > 1:
            varied.append({"offset": field.offset, "width": field.width, **asdict(values)})
    return {
        "template": template.hex(),
        "fields": varied,
        "checksums": [_IP_CHECKSUM],
        "seed": traffic.seed,
    }
