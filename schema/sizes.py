"""Frame sizes, with the FCS: one, a range, a list, IMIX or weights."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property

from .constants import MAX_SIZE, MIN_SIZE
from .errors import InputError
from .fields import Values, as_text, read_values

IMIX = "64:7,594:4,1518:1"
_LONGEST_CYCLE = 100_000


def parse_size(given: int | str) -> int:
    text = re.sub(r"(?<=\d)(\.0)?\s*(b|bytes?)?$", "", str(given).strip().lower()[:100])
    if not (text.isdecimal() and MIN_SIZE <= int(text) <= MAX_SIZE):
        raise InputError(
            f"'{given}' is no frame size: give {MIN_SIZE} to {MAX_SIZE} bytes, counting the FCS."
        )
    return int(text)


@dataclass(frozen=True)
class Sizes:
    text: str
    values: Values

    @staticmethod
    def parse(given: object) -> "Sizes":
        if isinstance(given, Sizes):
            return given
        spaced = as_text(given).lower().replace(";", ",").replace("–", "-")
        if re.search(r"\d\s+\d", spaced):
            raise InputError(
                f"The space in '{spaced}' is ambiguous: leave it out, or write a comma."
            )
        text = re.sub(r"\s|(?<=b)ytes?", "", spaced)
        order, rest = ("random:", text[7:]) if text.startswith("random:") else ("", text)
        try:
            if not re.fullmatch(r"imix|[\d.,:+b%-]+", rest):
                raise ValueError(rest)
            rest = IMIX if rest == "imix" else rest
            values = read_values(order + (_cycle(rest) if ":" in rest else rest), cache(parse_size))
        except (ValueError, ZeroDivisionError):
            raise InputError(
                f"'{text[:80]}' gives no sizes: write 64, 64-1518, random:64-1518, imix or {IMIX}."
            ) from None
        return Sizes(text, values)

    @cached_property
    def smallest(self) -> int:
        return self.values.spans[0][0]

    @cached_property
    def largest(self) -> int:
        return self.values.spans[-1][1]

    @cached_property
    def mean(self) -> float:
        sizes = self.values.listed or (self.smallest, self.largest)
        return sum(sizes) / len(sizes)

    def __str__(self) -> str:
        return self.text


def _cycle(weighted: str) -> str:
    """The shortest list in these proportions, with each size spread evenly through it."""
    if weighted.count(",") > MAX_SIZE:
        raise InputError(f"There are over {MAX_SIZE:,} weights: give each size once.")
    pairs = [pair.split(":") for pair in weighted.split(",")]
    weights = [(parse_size(size), Fraction(weight.removesuffix("%"))) for size, weight in pairs]
    if any(weight <= 0 for _, weight in weights):
        raise ValueError(weighted)
    total = sum(weight for _, weight in weights)
    length = math.lcm(*((weight / total).denominator for _, weight in weights))
    if length > _LONGEST_CYCLE:
        raise InputError(
            f"These weights repeat only after over {_LONGEST_CYCLE:,} frames: round them."
        )
    counts = [(size, int(weight / total * length)) for size, weight in weights]
    turns = sorted(((n + 0.5) / count, size) for size, count in counts for n in range(count))
    return ",".join(str(size) for _, size in turns)
