"""Which addresses a port answers for, and which gateways it has to find."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from ipaddress import IPv4Address, IPv6Address

from ..schema.errors import GaplabError
from ..schema.fields import Values, parse_values
from ..schema.flow import Address, Stream
from ..schema.headers import HEADERS
from .events import Done

Ranges = list[dict[str, str]]
Gateway = tuple[Address, bytes, bool]
"""With the VLAN tags behind which it is, and whether it is at the far port."""
_PATIENCE_S = 3
ASKING = "Asking for the gateway"


def _ranges(values: Values, is_ipv6: bool) -> Iterable[tuple[str, str]]:
    address = IPv6Address if is_ipv6 else IPv4Address
    return [(str(address(first)), str(address(last))) for first, last in values.spans]


def answered(given: str, streams: Iterable[tuple[Stream, str]] = ()) -> Ranges:
    """Those `given` as text, and those in the named field of each stream."""
    ranges: list[tuple[str, str]] = []
    for text in filter(str.strip, given.split(",")):
        place = HEADERS["ipv6" if ":" in text else "ipv4"].fields["src"]
        ranges += _ranges(parse_values("An address", place, text), ":" in text)
    for stream, field in streams:
        if place_in_flow := stream.template.fields.get(field):
            ranges += _ranges(stream.values(field), place_in_flow.notation == "ipv6")
    return [{"first": first, "last": last} for first, last in dict.fromkeys(ranges)]


def gateway_of(stream: Stream) -> Gateway | None:
    if not (address := stream.gateways[0]):
        return None
    frame, template = bytearray(stream.template.data), stream.template
    for name, values in stream.fields.items():
        template.fields[name].write(frame, values.first)
    ip = next(layer for layer in template.layers if layer.name == "ip")
    return address, bytes(frame[12 : ip.start - 2]), stream.reverse


def resolve(
    streams: Sequence[Stream], port: int, name: str, run: Callable[[Mapping[str, object]], Done]
) -> dict[Gateway, int]:
    """The MAC of each gateway of `streams`, which leave by that port."""
    askers = {gateway: stream for stream in streams if (gateway := gateway_of(stream))}
    if not askers:
        return {}
    questions = []
    for (address, tags, _), stream in askers.items():
        sources = stream.values("ip.src")
        # The first of a range may be its network's address, which routers do not answer.
        source = next((one for n in (1, 2, 0) if (one := sources[n]) != int(address)), sources[0])
        questions.append(
            {"from": str(type(address)(source)), "to": str(address), "tags": tags.hex()}
        )
    own = answered("", [(stream, "ip.src") for stream in streams])
    job = {"port": port, "questions": questions, "answer": own, "patience_ns": _PATIENCE_S * 1e9}
    if (done := run({"resolve": job})).interrupted:
        raise KeyboardInterrupt
    for question, mac in zip(questions, done.resolved, strict=True):
        if not mac:
            raise GaplabError(
                f"The gateway {question['to']} has not answered {question['from']} on {name} in "
                f"{_PATIENCE_S} s: check both addresses and the cable, or set eth.dst."
            )
    return {one: int.from_bytes(mac or []) for one, mac in zip(askers, done.resolved, strict=True)}
