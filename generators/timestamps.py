"""Which timestamps a pair of ports can give, and what a frame must look like for a NIC's."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..schema.enums import Method, PtpForm, TimestampSource
from ..schema.flow import Stream
from ..schema.timestamps import Timestamping
from .frame import is_plain
from .protocol import Feature, PortInfo, ReceiveReport, StampOrigin

_NEEDED_FEATURE = {
    TimestampSource.HARDWARE: Feature.STAMP_LATCH,
    TimestampSource.KERNEL: Feature.KERNEL_STAMPS,
}
# Best first. Hardware at one end only would give up most samples for little gain.
_AUTO = ["hardware", "kernel", "software/kernel", "kernel/software", "software"]
_SMALLEST_PTP_OVER_UDP = 80
# A latch must be read between two probes. A deep ring holds a probe for some milliseconds.
_PROBE_INTERVAL_S, _DEEP_PROBE_INTERVAL_S, _LIMITER_RING = 500e-6, 10e-3, 8192
_MOST_PROBES = 1_000_000
STAMPED, LOST, LATCH_BUSY = "stamped", "lost", "latch-busy"
"""Some of a hardware probe's outcomes."""


def source_of(origin: StampOrigin) -> TimestampSource:
    """To users, a NIC that timestamps one frame at a time and one that does all are alike."""
    return TimestampSource.HARDWARE if origin == StampOrigin.LATCH else TimestampSource(origin)


def tx_origin(choice: Timestamping) -> StampOrigin:
    return StampOrigin.LATCH if choice.tx == TimestampSource.HARDWARE else StampOrigin(choice.tx)


def rx_origin(choice: Timestamping) -> StampOrigin | None:
    if choice.ptp_form:
        return StampOrigin.LATCH
    return StampOrigin(choice.rx) if choice.rx else None


def candidates(asked: Timestamping | None) -> list[Timestamping]:
    return [asked] if asked else [choice for choice in map(Timestamping.parse, _AUTO) if choice]


def for_gaps(asked: Timestamping | None, rx: PortInfo) -> Timestamping:
    """Gaps need a timestamp on every arrival, and none on departure."""
    if asked:
        return Timestamping(rx=asked.rx)
    return Timestamping(rx=TimestampSource.HARDWARE if Feature.STAMPS_ALL in rx.features else None)


def needs_trying(choice: Timestamping) -> bool:
    """Whether a port may claim them, and then not give them."""
    return choice.tx != TimestampSource.SOFTWARE or choice.rx == TimestampSource.HARDWARE


def port_obstacle(
    choice: Timestamping, tx: PortInfo, rx: PortInfo, knows_departures: bool
) -> str | None:
    for port, source in [(tx, choice.tx), (rx, choice.rx)]:
        if source and source in _NEEDED_FEATURE and _NEEDED_FEATURE[source] not in port.features:
            return f"{port.name} has no {source} stamps"
    if choice.tx == TimestampSource.KERNEL and not knows_departures:
        return "frames wait in the ring after the kernel's stamp, unless software paces them"
    return None


def traffic_obstacle(choice: Timestamping, queues: int, is_two_way: bool) -> str | None:
    """Why these timestamps cannot serve several senders."""
    if choice.uses_probes and (queues > 1 or is_two_way):
        return "a NIC's latch serves one queue in one direction"
    if choice.tx == TimestampSource.KERNEL and queues > 1:
        return "the kernel's do not say which queue sent a frame"
    return None


def with_each_ptp_form(
    choice: Timestamping, rx: PortInfo, streams: Sequence[Stream]
) -> list[Timestamping]:
    """Those whose probes are most like the load come first."""
    if choice.rx != TimestampSource.HARDWARE:
        return [choice]
    forms: list[PtpForm | None] = [None] if Feature.STAMPS_ALL in rx.features else []
    if all(map(is_plain, streams)):
        # Growing a frame changes what a queue does with it, but a router drops the other form.
        must_grow = min(stream.sizes.smallest for stream in streams) < _SMALLEST_PTP_OVER_UDP
        forms += [PtpForm.LAYER_2, PtpForm.UDP] if must_grow else [PtpForm.UDP, PtpForm.LAYER_2]
    elif not any("vlan.id" in stream.template.fields for stream in streams):
        # This form would take the place of a tag, and so go another way.
        forms.append(PtpForm.LAYER_2)
    return [replace(choice, ptp_form=form) for form in forms]


def probe_difference(form: PtpForm | None, size: int) -> str:
    """Between a hardware probe and the other frames."""
    if not form:
        return "They are frames of the load, unchanged."
    if form == PtpForm.LAYER_2:
        return "They have PTP's EtherType and header in place of IP's, and the load's size."
    headers = "They have UDP port 319 at both ends and a PTP header"
    if size < _SMALLEST_PTP_OVER_UDP:
        return f"{headers}, and {_SMALLEST_PTP_OVER_UDP} bytes in place of {size}."
    return f"{headers}."


def mostly_stamped(received: ReceiveReport) -> bool:
    """Whether most of what was to be timestamped, and arrived, was."""
    if received.probes:
        outcomes = received.probes.outcomes
        arrived = sum(outcomes.values()) - outcomes.get(LOST, 0) - outcomes.get(LATCH_BUSY, 0)
        stamped = outcomes.get(STAMPED, 0)
    else:
        arrived, stamped = received.received, received.received - received.undated
    return 2 * stamped > arrived and not received.unstamped


def probe_spacing(method: Method, rate_pps: float, frames: float) -> int:
    """One frame in so many is a hardware probe."""
    interval_s = _PROBE_INTERVAL_S if method == Method.SOFTWARE else _DEEP_PROBE_INTERVAL_S
    least = _LIMITER_RING if method == Method.HARDWARE else 1
    return max(least, math.ceil(frames / _MOST_PROBES), round(rate_pps * interval_s))
