"""Which addresses a port answers for, and which gateways it has to find."""

from collections.abc import Callable, Iterable, Sequence
from ipaddress import IPv4Address, IPv6Address

from ..schema.errors import GaplabError
from ..schema.fields import Values, parse_values
from ..schema.flow import Address, Stream
from ..schema.headers import HEADERS
from . import protocol
from .process import JobResult

Gateway = tuple[Address, bytes, bool]
"""With the VLAN tags behind which it is, and whether it is at the far port."""
_PATIENCE_S = 3
ASKING = "Asking for the gateway"


def _ranges(values: Values, is_ipv6: bool) -> Iterable[tuple[str, str]]:
    address = IPv6Address if is_ipv6 else IPv4Address
    return [(str(address(first)), str(address(last))) for first, last in values.spans]


def answered(given: str, streams: Iterable[tuple[Stream, str]] = ()) -> list[protocol.AddressRange]:
    """Those `given` as text, and those in the named field of each stream."""
    ranges: list[tuple[str, str]] = []
    for text in filter(str.strip, given.split(",")):
        place = HEADERS["ipv6" if ":" in text else "ipv4"].fields["src"]
        ranges += _ranges(parse_values("An address", place, text), ":" in text)
    for stream, field in streams:
        if place_in_flow := stream.template.fields.get(field):
            ranges += _ranges(stream.values(field), place_in_flow.notation == "ipv6")
    return [protocol.AddressRange(first=first, last=last) for first, last in dict.fromkeys(ranges)]


def gateway_of(stream: Stream) -> Gateway | None:
    if not (address := stream.gateways[0]):
        return None
    frame, template = bytearray(stream.template.data), stream.template
    for name, values in stream.fields.items():
        template.fields[name].write(frame, values.first)
    ip = next(layer for layer in template.layers if layer.name == "ip")
    return address, bytes(frame[12 : ip.start - 2]), stream.reverse


def resolve(
    streams: Sequence[Stream], port: int, name: str, run: Callable[[protocol.Job], JobResult]
) -> dict[Gateway, int]:
    """The MAC of each gateway of `streams`, which leave by that port."""
    askers = {gateway: stream for stream in streams if (gateway := gateway_of(stream))}
    if not askers:
        return {}
    questions = [_question(gateway, stream) for gateway, stream in askers.items()]
    own = answered("", [(stream, "ip.src") for stream in streams])
    result = run(
        protocol.ResolveJob(
            port=port, questions=questions, answer=own, timeout_ns=_PATIENCE_S * 1e9
        )
    )
    if result.interrupted:
        raise KeyboardInterrupt
    found, macs = {}, result.outcome_as(protocol.ResolveReport).macs
    for gateway, question, mac in zip(askers, questions, macs, strict=True):
        if not mac:
            raise GaplabError(
                f"The gateway {question.target} has not answered {question.source} on {name} in "
                f"{_PATIENCE_S} s: check both addresses and the cable, or set eth.dst."
            )
        found[gateway] = int.from_bytes(mac)
    return found


def _question(gateway: Gateway, stream: Stream) -> protocol.Question:
    address, tags, _ = gateway
    sources = stream.values("ip.src")
    # The first of a range may be its network's address, which routers do not answer.
    candidates = [sources[1], sources[2], sources[0]]
    source = next((other for other in candidates if other != int(address)), sources[0])
    return protocol.Question(
        source=str(type(address)(source)), target=str(address), tags=tags.hex()
    )
