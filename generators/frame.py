"""Turns a flow into the bytes, fields, lengths and checksums from which the engine writes frames."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..schema.constants import FCS_LEN, PROBE_AT
from ..schema.errors import InputError
from ..schema.fields import Values
from ..schema.flow import Stream
from ..schema.headers import HEADERS, Place
from ..schema.template import Layer
from . import protocol

_HALF = 2**64
# Where a layer's length lies in its header, and from which of its bytes on it counts.
_LENGTHS = {"ipv4": (2, 0), "ipv6": (4, 40), "udp": (4, 0)}
_STREAMS_IN_A_FLOW = 1024


def flow_job(
    stream: Stream, number: int, defaults: Mapping[str, Values], has_script: bool
) -> protocol.FlowJob:
    """`defaults` are for the fields that the flow leaves open."""
    template = stream.template
    frame = bytearray(template.data.ljust(template.smallest(stream.probe) - FCS_LEN, b"\0"))
    known = {name: values for name, values in defaults.items() if name in template.fields}
    varied, draws = [], number * _STREAMS_IN_A_FLOW
    for name, values in (known | dict(stream.fields)).items():
        template.fields[name].write(frame, values.first)
        draws += values.count > 1
        for place, part in _halves(name, template.fields[name], values):
            if part.count > 1:
                varied.append(
                    protocol.FieldJob(place=place_job(place), values=_values_job(part, draws))
                )
    is_resized = stream.sizes.largest > template.smallest(False)
    # Bytes that nothing changes go out as they were given, right or wrong.
    is_ours = template.is_named or stream.probe or stream.fields or is_resized or has_script
    layers = template.layers if is_ours else []
    return protocol.FlowJob(
        template=frame.hex(),
        probe_at=template.probe_at if stream.probe else None,
        sizes=_values_job(stream.sizes.values, number * _STREAMS_IN_A_FLOW),
        mean_size=stream.sizes.mean,
        fields=varied,
        lengths=[_length_job(layer) for layer in layers if layer.kind in _LENGTHS],
        checksums=list(_checksums(stream, layers))[::-1],
    )


def place_job(place: Place) -> protocol.Place:
    return protocol.Place(
        offset=place.offset, width=place.width, shift=place.shift, bits=place.bits
    )


def _values_job(values: Values, stream: int) -> protocol.Values:
    """`stream` names the random numbers, if it needs any."""
    return protocol.Values(
        first=values.first,
        count=values.count,
        step=values.step,
        listed=values.listed,
        stream=stream if values.order == "random" else None,
    )


def _length_job(layer: Layer) -> protocol.LengthJob:
    offset, start = _LENGTHS[layer.kind]
    return protocol.LengthJob(offset=layer.start + offset, start=layer.start + start)


def is_plain(stream: Stream) -> bool:
    """UDP over IPv4 with no checksum over the probe, as capture cards and PTP disguises need it."""
    layers = stream.template.layers
    return (
        [layer.kind for layer in layers] == ["eth", "ipv4", "udp"]
        and stream.template.probe_at == PROBE_AT
        and len(list(_checksums(stream, layers))) == 1
    )


def _checksums(stream: Stream, layers: list[Layer]) -> Iterator[protocol.ChecksumJob]:
    for below, layer in zip([*layers[:1], *layers], layers, strict=False):
        if (header := HEADERS[layer.kind]).checksum is None:
            continue
        at, pseudo = layer.start + header.checksum, None
        is_wanted = stream.udp_checksum or any(stream.template.data[at : at + 2])
        # It stays zero unless asked for, so that a card may stamp the payload.
        if (layer.kind, below.kind) == ("udp", "ipv4") and not is_wanted:
            continue
        if layer.kind in ("udp", "tcp", "icmpv6"):
            source = HEADERS[below.kind].fields["src"].moved(below.start)
            end = source.offset + 2 * source.width
            pseudo = protocol.PseudoHeader(start=source.offset, end=end, protocol=header.code)
        header_end = layer.end if layer.kind == "ipv4" else None
        yield protocol.ChecksumJob(offset=at, start=layer.start, end=header_end, pseudo=pseudo)


def _halves(name: str, place: Place, values: Values) -> list[tuple[Place, Values]]:
    """The engine's numbers have 64 bits, so an IPv6 address is two fields."""
    if place.width <= 8:
        return [(place, values)]
    (high, low), (last_high, last_low) = divmod(values.first, _HALF), divmod(values[-1], _HALF)
    if values.listed:
        lists = zip(*(divmod(value, _HALF) for value in values.listed), strict=True)
        parts = [replace(values, first=0, listed=listed) for listed in lists]
    elif high == last_high:
        parts = [Values(high), replace(values, first=low, count=min(values.count, _HALF - 1))]
    elif values.step % _HALF == 0:
        parts = [replace(values, first=high, step=values.step // _HALF), Values(low)]
    elif (low, last_low, values.step) == (0, _HALF - 1, 1):
        # Counting would never get through the low half.
        count = min(last_high - high + 1, _HALF - 1) if values.order == "random" else 1
        parts = [
            replace(values, first=high, count=count),
            replace(values, first=0, count=_HALF - 1),
        ]
    else:
        raise InputError(f"The range of {name} crosses a /64: keep it in one, or give a network.")
    half = Place(place.offset, 8, 0, 64)
    return [(half, parts[0]), (half.moved(8), parts[1])]
