"""Patterns by name, as in `burst:32`. The `ratecontrol` crate draws their gaps."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .constants import RANDOM_PATTERNS
from .errors import InputError, unknown
from .files import read_columns
from .quantities import TIME_UNITS, parse_number, parse_time

MAX_GAPS = 5_000_000
_LONGEST_GAP_NS = parse_time("2400h")
_GAP_WORDS = "gap|delta|inter|diff|between|wait|idle"


def _whole(text: str) -> float:
    number = parse_number(text)
    return int(number) if number.is_integer() else math.nan


@dataclass(frozen=True)
class _Parameter:
    name: str
    low: float
    high: float
    default: float | None = None
    read: Callable[[str], float] = parse_number


_SHAPE = _Parameter("shape", 0.1, 100, 2)
_PARAMETERS: dict[str, list[_Parameter]] = {
    "cbr": [],
    "burst": [_Parameter("frames", 1, 1e6, read=_whole)],
    "on-off": [_Parameter(name, 1, 1e13, read=parse_time) for name in ("on_ns", "off_ns")],
    "poisson": [],
    "poisson-idle": [],
    "uniform": [_Parameter("spread", 0, 1, 1)],
    "normal": [_Parameter("deviation", 0, 1, 0.25)],
    "gamma": [_SHAPE],
    "weibull": [_SHAPE],
    "pareto": [_Parameter("shape", 1.01, 100, 2.5)],
    "self-similar": [
        _Parameter("hurst", 0.51, 0.99, 0.8),
        _Parameter("sources", 1, 4096, 32, _whole),
    ],
}


@dataclass(frozen=True)
class Pattern:
    text: str
    """As a user would write it."""
    shape: Mapping[str, object] = field(repr=False)
    """As `ratecontrol` takes it."""
    own_rate_pps: float | None = None
    """Listed gaps have one."""

    @staticmethod
    def parse(given: "Pattern | str | Iterable[float]") -> "Pattern":
        """Anything but text is a series of gaps in nanoseconds."""
        if isinstance(given, Pattern):
            return given
        if isinstance(given, bytes | Mapping):
            raise InputError(f"{given!r} is no pattern: give its name, or a list of gaps.")
        if not isinstance(given, str):
            return _listed("gaps", given)
        name, _, rest = given.strip().partition(":")
        name = name.lower().replace("_", "-").replace("onoff", "on-off")
        if name == "file":
            return _listed(f"file:{rest}", _read_gaps(Path(rest)))
        if name not in _PARAMETERS:
            raise unknown("pattern", name, [*_PARAMETERS, "file"])
        words = re.split(r"[:/]|(?<=s),", rest.lower()) if rest else []
        text = "".join(":".join([name, *words]).split())
        return Pattern(text, {"name": name} | _parameters(name, words))

    @property
    def name(self) -> str:
        return str(self.shape["name"])

    @property
    def is_random(self) -> bool:
        return self.name in RANDOM_PATTERNS

    @property
    def burst_frames(self) -> int:
        """How many frames follow each other back to back."""
        return int(str(self.shape.get("frames", 1)))

    def load(self, rate_pps: float, seed: int) -> dict[str, object]:
        """This pattern at a rate, as `ratecontrol` takes it."""
        return {"pattern": self.shape, "rate_pps": rate_pps, "seed": seed}

    def __str__(self) -> str:
        return self.text


def _parameters(name: str, words: list[str]) -> dict[str, object]:
    wanted = _PARAMETERS[name]
    form = ":".join([name, *(parameter.name.removesuffix("_ns").upper() for parameter in wanted)])
    if len(words) > len(wanted) or any(
        parameter.default is None for parameter in wanted[len(words) :]
    ):
        raise InputError(f"That is not how the pattern {name} is written: write {form}.")
    values: dict[str, object] = {parameter.name: parameter.default for parameter in wanted}
    for parameter, word in zip(wanted, words, strict=False):
        try:
            values[parameter.name] = value = parameter.read(word)
        except InputError as error:
            raise InputError(f"In {form}: {error}") from None
        if not parameter.low <= value <= parameter.high:
            limits = f"{parameter.low:,.15g} to {parameter.high:,.15g}"
            raise InputError(f"In {form}, '{word}' is impossible: give {limits}.")
    return values


def _read_gaps(path: Path) -> Iterable[float]:
    if path.suffix.lower() == ".npy":
        import numpy as np

        try:
            gaps: Iterable[float] = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {path} as a numpy array: {error}.") from None
        return gaps
    columns = read_columns(path, at_least=1, wanted=["gap"])
    named = [column for column in columns if "gap" in column.name] or columns
    if len(named) > 1:
        raise InputError(f"{path} has {len(named)} columns of numbers: head the right one gap_ns.")
    column = named[0]
    if "gap" not in column.name and column.counts_rows():
        raise InputError(f"{path} only counts its rows: give it a column headed gap_ns.")
    if re.search("time|stamp|epoch", column.name) and not re.search(_GAP_WORDS, column.name):
        raise InputError(f"{path} has times, by its header: give the gaps between them as gap_ns.")
    return column.scaled(TIME_UNITS)


def _listed(text: str, given: Iterable[float]) -> Pattern:
    try:
        gaps = [float(gap) for gap, _ in zip(given, range(MAX_GAPS + 1), strict=False)]
    except (TypeError, ValueError, OverflowError):
        raise InputError("The gaps are no list of numbers: give one row of nanoseconds.") from None
    if len(gaps) > MAX_GAPS:
        raise InputError(f"There are over {MAX_GAPS:,} gaps: give fewer, and they will repeat.")
    if not all(0 <= gap <= _LONGEST_GAP_NS for gap in gaps) or max(gaps, default=0) < 1e-30:
        raise InputError(
            "The gaps must be at most 100 days, not negative and not all zero: check the list."
        )
    return Pattern(text, {"name": "gaps", "gaps": gaps}, 1e9 * len(gaps) / math.fsum(gaps))
