"""Rates, times and counts, as people type them and as they like to read them."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from .. import _native
from .constants import WIRE_OVERHEAD
from .errors import InputError

_QUANTITY = re.compile(
    r"([-+]?(?:\d{1,3}(?:\s\d{3})+(?:[.,]\d+)?|\d[\d_]*(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d{1,3})?)"
    r"\s*([^\d\s.,].*|)",
    re.I,
)
_LONGEST_TEXT = 100
_RATE_UNIT = re.compile(
    r"([kmgt]?)\s?(pps|fps|bps|bits?|(?:p|pkts?|packets|b|bits?)/s(?:ec)?)(?:[\s@-]*l([12]))?",
    re.I | re.A,
)
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
TIME_UNITS = _native.time_units()
"""In nanoseconds. Without minutes, whose `m` and `min` mean other things in a table's header."""
NANOSECONDS = {
    **{name: Decimal(str(nanoseconds)) for name, nanoseconds in TIME_UNITS.items()},
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], Decimal(60 * 10**9)),
    **dict.fromkeys(["h", "hour", "hours"], Decimal(3600 * 10**9)),
}
_METRES = [("m", "", 1), ("cm", "centi", 0.01), ("mm", "milli", 0.001), ("km", "kilo", 1000)]
METRES = {
    **{
        name: metres
        for short, long, metres in _METRES
        for name in (short, *(long + word for word in ("metre", "metres", "meter", "meters")))
    },
    **dict.fromkeys(["ft", "foot", "feet"], 0.3048),
}
LONGEST_M = 1e7
_LONGEST_NS = 100 * 86_400 * 10**9


def _split(text: str, what: str, example: str) -> tuple[Decimal, str]:
    """A quantity's number and its unit."""
    plain = re.sub(r"\s", " ", text.strip()).replace("−", "-")
    if re.match(r"[-+]?[1-9]\d{0,2},\d{3}(?![\de])", plain, re.I):
        raise InputError(f"The comma in '{text}' is ambiguous: leave it out, or write a point.")
    if len(plain) > _LONGEST_TEXT or not (match := _QUANTITY.fullmatch(plain)):
        raise InputError(f"'{text}' is no {what}: write it like {example}.")
    return Decimal(match[1].replace(" ", "").replace(",", ".")), match[2]


def _lacks(unit: str) -> str:
    return "needs a unit that gaplab knows" if unit else "needs a unit"


def parse_number(given: str | float) -> float:
    """A share may be given in percent."""
    number, unit = _split(str(given), "number", "2, 0.5 or 50%")
    if unit not in ("", "%") or math.isinf(number):
        raise InputError(f"'{given}' is no number: write it like 2, 0.5 or 50%.")
    return float(number / 100 if unit else number)


def split_list(text: str, has_fractions: bool = False) -> list[str]:
    """Semicolons separate, or else commas, unless one of them may lie within a number."""
    if ";" not in text and not (has_fractions and "." in text):
        # As in 1,024 and 1,5Mpps, and among fractions 0,5.
        after = r"\d" if has_fractions else r"(?:0\d|\d++\s*[^\W\d_])"
        if found := re.search(rf"(?:^|,)\s*+(\d++,{after}\w*)", text):
            raise InputError(
                f"The comma in '{found[1]}' is ambiguous: write decimals with a point, or put "
                "semicolons between the values."
            )
    return [part.strip() for part in text.split(";" if ";" in text else ",") if part.strip()]


def wire_bits(size: float) -> float:
    return 8 * (size + WIRE_OVERHEAD)


@dataclass(frozen=True)
class Rate:
    """A rate as it was asked for. Turning it into packets may need a frame size and a link."""

    value: float
    unit: Literal["pps", "bps", "bps-l2", "%", "max"]

    @staticmethod
    def parse(given: "Rate | str | float") -> "Rate":
        """A plain number from Python is packets a second."""
        if isinstance(given, Rate):
            return given
        text = given if isinstance(given, str) else f"{given}pps"
        if text.strip().lower() == "max":
            return Rate(0, "max")
        example = "1Mpps, 2.5Gbps, 40% or max"
        number, unit = _split(text, "rate", example)
        if not 1e-30 < number < 1e30:
            advice = "far lower" if number > 1 else "above zero"
            raise InputError(f"A rate of {text} is impossible: give one {advice}.")
        if unit == "%":
            return Rate(float(number), "%")
        if not (match := _RATE_UNIT.fullmatch(unit)):
            raise InputError(f"The rate '{text}' {_lacks(unit)}: write it like {example}.")
        if match[2] in ("Bps", "B/s", "B/sec"):
            raise InputError(f"'{text}' may mean bytes or bits: give bits, as in 2.5Gbps.")
        value = float(number * _MULTIPLES[match[1].lower()])
        if not match[2].lower().startswith("b"):
            return Rate(value, "pps")
        return Rate(value, "bps-l2" if match[3] == "2" else "bps")

    def pps(self, size: float, link_bps: int | None) -> float | None:
        """None for `max`."""
        match self.unit:
            case "max":
                return None
            case "pps":
                return self.value
            case "bps":
                return self.value / wire_bits(size)
            case "bps-l2":
                return self.value / (8 * size)
        if link_bps is None:
            raise InputError("The link's speed is not known: give the rate in pps or bps, not %.")
        return self.value / 100 * link_bps / wire_bits(size)

    def __str__(self) -> str:
        return "max" if self.unit == "max" else f"{self.value:.15g}{self.unit}"


def parse_time(given: str | float, bare_unit: str | None = None) -> float:
    """Nanoseconds. A number alone is in `bare_unit`, and without that is refused."""
    text = str(given)
    number, unit = _split(text, "time", "10s, 250ms or 310ns")
    if (scale := NANOSECONDS.get(unit.lower() or bare_unit or ("" if number else "s"))) is None:
        raise InputError(f"The time '{text}' {_lacks(unit)}: give one of ns, us, ms, s, min and h.")
    if abs(number * scale) > _LONGEST_NS:
        raise InputError(f"{text} is too long a time: give at most 100 days.")
    return float(number * scale)


def parse_duration(given: str | float) -> float:
    """Seconds; infinite for `forever`."""
    if given == math.inf or str(given).strip().lower() == "forever":
        return math.inf
    if (nanoseconds := parse_time(given, bare_unit="s")) < 1000:
        raise InputError(f"A duration of {given} is too short: give 1us or more, or 'forever'.")
    return nanoseconds / 1e9


def parse_length(given: str | float) -> float:
    """Metres, which a number alone is taken for."""
    number, unit = _split(str(given), "length", "2m or 50cm")
    if not 0 <= (metres := float(number) * METRES.get(unit.lower() or "m", math.nan)) <= LONGEST_M:
        raise InputError(f"'{given}' is no cable's length: write it like 2m or 50cm.")
    return metres


def parse_count(given: str | float) -> int:
    number, unit = _split(str(given), "count", "1000 or 1M")
    if re.fullmatch(r"[1-9]\d{0,2}\.000", str(given).strip()):
        raise InputError(f"The point in '{given}' is ambiguous: leave it out.")
    count = number * _MULTIPLES.get(unit.lower(), 0)
    if not 1 <= count < 2**63 or count != int(count):
        raise InputError(f"'{given}' is no count: give a whole number above zero, like 1000 or 1M.")
    return int(count)


def _scaled(value: float, units: list[str], digits: int) -> str:
    """`units` rise by factors of a thousand."""
    if not math.isfinite(value):
        return f"{value} {units[0]}"
    rounded = abs(float(f"{value:.{digits}g}"))
    step = min(len(units) - 1, int(math.log10(rounded) // 3)) if rounded >= 1 else 0
    return f"{value / 1000**step:.{digits}g} {units[step]}"


def show_time(nanoseconds: float, digits: int = 4) -> str:
    return _scaled(nanoseconds, ["ns", "µs", "ms", "s"], max(digits, 3))


def show_pps(pps: float, digits: int = 6) -> str:
    return _scaled(pps, ["pps", "kpps", "Mpps", "Gpps"], digits)


def show_bps(bps: float, digits: int = 5) -> str:
    return _scaled(bps, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"], digits)


def show_bytes(count: int) -> str:
    step = min(3, (count.bit_length() - 1) // 10) if count else 0
    return f"{count / 1024**step:g} {['B', 'KiB', 'MiB', 'GiB'][step]}"
