"""The ways to keep a schedule: which ports and patterns allow each, and what `auto` takes."""

from collections.abc import Mapping

from ..schema.constants import MIN_SIZE
from ..schema.enums import Method
from ..schema.errors import InputError
from ..schema.patterns import Pattern
from ..schema.rate_control import AUTO, METHODS, RateControl
from . import protocol
from .protocol import Feature, PortInfo

# A tenth of each gap, or a microsecond, but never so much as to make a micro-burst.
_CATCH_UP, _CATCH_UP_S, _MOST_CATCH_UP = 0.1, 1e-6, 0.4
# Uneven gaps that are shorter than a send make a debt all the time, and need more room to pay it.
_UNEVEN_CATCH_UP = 0.5
# Through a device, a delay of over this long is paid off with only a tenth of each gap.
_LONG_DELAY_S = 100e-6
# How far each frame inside a burst may fall behind with no stall at all.
_SLOW_SEND_S = 10e-6
# One frame at a time is too slow for more, whatever the CPU.
_SOFTWARE_CEILING_PPS = 10e6


def with_method_options(
    options: protocol.PortOptions, control: RateControl
) -> protocol.PortOptions:
    """A ring is all that carries any method but software pacing through a stall."""
    needs = {
        "launch_time": control.method == Method.LAUNCH_TIME,
        "deep_ring": control.method != Method.SOFTWARE,
    }
    return options.model_copy(update=needs)


def obstacle_to(
    method: Method, control: RateControl, port: PortInfo, pattern: Pattern
) -> str | None:
    """Why the method is impossible here, and what to do instead."""
    has_bad_fillers = protocol.FillerKind(control.filler) == protocol.FillerKind.BAD_FCS
    match method:
        case Method.HARDWARE if Feature.RATE_LIMITER not in port.features:
            return "has no rate limiter: use software"
        case Method.HARDWARE if pattern.name != "cbr":
            return f"can limit only to cbr, not to {pattern}: use software"
        case Method.LAUNCH_TIME if Feature.LAUNCH_TIME not in port.features:
            hint = ", or give it an ETF qdisc" if port.name.startswith("packet:") else ""
            return f"cannot send at a given time: use software{hint}"
        case Method.CRC_GAP if not port.has_wire:
            return "has no wire clock for fillers to keep: use software"
        case Method.CRC_GAP if has_bad_fillers and Feature.OWN_FCS not in port.features:
            return "cannot send a bad FCS: use software, or --filler pause or foreign-mac"
        case Method.CRC_GAP if not has_bad_fillers and control.min_filler < MIN_SIZE:
            return "pads valid fillers to 64 bytes: leave --min-filler out"
    return None


def choose_method(
    control: RateControl,
    port: PortInfo,
    pattern: Pattern,
    rate_pps: float,
    fillers_vanish: bool,
    barred: Mapping[Method, str],
) -> Method:
    """`barred` says why the traffic cannot have a method."""
    if control.method != AUTO:
        method = control.method
        if method in barred:
            raise InputError(f"{method} rate control {barred[method]}: use software.")
        if obstacle := obstacle_to(method, control, port, pattern):
            raise InputError(f"For {method} rate control, {port.name} {obstacle}.")
        return method
    usable = [
        method
        for method in METHODS
        if method not in barred and not obstacle_to(method, control, port, pattern)
    ]
    if Method.CRC_GAP in usable and fillers_vanish:
        return Method.CRC_GAP
    if Method.HARDWARE in usable and rate_pps > _SOFTWARE_CEILING_PPS:
        return Method.HARDWARE
    return Method.SOFTWARE


def long_delay(
    control: RateControl, pattern: Pattern, rate_pps: float
) -> protocol.LongDelay | None:
    """Keeps the catch-up after a stall from overloading a device, unless its share was given."""
    if control.catch_up:
        return None
    # Each burst makes a delay of its own, which must be paid off too.
    own_share = rate_pps * _SLOW_SEND_S if pattern.burst_frames > 1 else 0
    return protocol.LongDelay(
        after_ns=1e9 * max(_LONG_DELAY_S, pattern.burst_frames * _SLOW_SEND_S),
        catch_up=min(_CATCH_UP + own_share, _UNEVEN_CATCH_UP),
    )


def method_job(
    method: Method, control: RateControl, pattern: Pattern, rate_pps: float, batches: bool
) -> protocol.RateMethod:
    even = min(max(_CATCH_UP, _CATCH_UP_S * rate_pps), _MOST_CATCH_UP)
    catch_up = control.catch_up or (even if pattern.name == "cbr" else _UNEVEN_CATCH_UP)
    match method:
        case Method.CRC_GAP:
            return protocol.CrcGap(kind=control.filler, shortest=control.min_filler)
        case Method.HARDWARE:
            return protocol.Hardware()
        case Method.LAUNCH_TIME:
            return protocol.LaunchTime(catch_up=catch_up)
    return protocol.Software(catch_up=catch_up, batches=batches)
