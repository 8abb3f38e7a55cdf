"""What `analyze` and `latency` are told about their files."""

from dataclasses import dataclass

from ...schema.errors import InputError, unknown
from ...schema.patterns import Pattern
from ...schema.quantities import Rate, parse_time
from ...schema.traffic import check_seed
from ..store.expected import Expected
from .offsets import Correction

_VALUES = ["times", "gaps", "latency"]


@dataclass(frozen=True)
class FileOptions:
    stamps: str | None = None
    id: str | None = None
    correction: Correction | None = None
    resolution_ns: float | None = None

    @property
    def offset_ns(self) -> float:
        return self.correction.value if self.correction else 0


@dataclass(frozen=True)
class CaptureOptions(FileOptions):
    expected: Expected | None = None
    interface: int | None = None
    all_packets: bool = False
    values: str | None = None
    unit: str | None = None


def parse_expected(
    rate: str | float | None, pattern: str | None, seed: int | None, link_speed: str | None
) -> Expected | None:
    if rate is None:
        if pattern is not None or seed is not None:
            raise InputError("A pattern or seed means nothing without its rate: add --rate.")
        return None
    check_seed(seed)
    link = None if link_speed is None else Rate.parse(link_speed)
    if link and (link.unit != "bps" or not 1e3 <= link.value <= 1e13):
        raise InputError(f"'{link_speed}' is no link speed: write it like 10Gbps.")
    asked = Rate.parse(rate)
    if asked.unit in ("%", "max"):
        if not link:
            raise InputError(f"A rate of {rate} needs the link's speed: add --link-speed 10Gbps.")
        asked = Rate(link.value * (asked.value / 100 if asked.unit == "%" else 1), "bps")
    link_bps = int(link.value) if link else None
    return Expected(Pattern.parse(pattern or "cbr"), asked.value, asked.unit, seed, link_bps)


def parse_values(values: str | None) -> str | None:
    if values is not None and values.lower() not in _VALUES:
        raise unknown("kind of values", values, _VALUES)
    return values and values.lower()


def parse_resolution(given: str | float | None) -> float | None:
    if given is None:
        return None
    step_ns = parse_time(given, None if isinstance(given, str) else "ns")
    if step_ns <= 0:
        raise InputError(
            f"A resolution of {given} is impossible: give the timestamps' step, like 6.4ns."
        )
    return step_ns


def check_interface(interface: int | None) -> int | None:
    if interface is not None and not 0 <= interface < 2**32:
        raise InputError(f"There is no interface {interface}: they count from 0.")
    return interface
