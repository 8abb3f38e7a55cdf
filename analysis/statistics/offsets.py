"""What is taken off each latency: corrected = raw − k − Σ l / v."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from ...schema.cable import Cable, delay_ns
from ...schema.errors import InputError
from ...schema.files import reading_json
from ...schema.model import Record
from ...schema.quantities import parse_length, parse_time
from ...schema.source import Source
from ...schema.statistics import Estimate

CALIBRATION_MIB = 16
_LONGEST_NS = parse_time("2400h")


class _Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


Offset = str | float | Estimate
Calibration = str | Path | _Result
"""What `calibrate cables` or `calibrate loopback` returned, printed with `--json`, or kept."""


class Correction(Estimate):
    source: Source = Source.MEASURED


class _CalibratedOffset(Record):
    source: Source
    valid: bool
    offset_ns: Estimate
    velocity_factor: Estimate | None = None


def _parse_offset(offset: Offset) -> Estimate:
    """Takes `310ns`, and with its 95 % uncertainty `310ns±4ns` or `310+-4ns`."""
    if isinstance(offset, Estimate):
        return offset
    if not isinstance(offset, str):
        return Estimate(value=parse_time(offset, "ns"), uncertainty=0)
    value, *rest = re.split(r"±|\+/?-", offset, maxsplit=1)
    unit = re.sub(r".*[\d\s]", "", offset.strip()[-20:]).lower() if rest else None
    uncertainty = abs(parse_time(rest[0])) if rest else 0
    return Estimate(value=parse_time(value, unit), uncertainty=uncertainty)


def _as_printed(stored: Any) -> Any:
    """Turns a calibration file into the keys that `calibrate --json` prints."""
    match stored:
        case {"tester": dict(tester), "points": [dict(point)]}:
            return stored | tester | point | {"valid": True}
        case {"points": [_, _, *_]}:
            raise InputError(
                "That calibration has several offsets: give the right one as --offset."
            )
    return stored


def check_figures(offset: Estimate, velocity: Estimate | None) -> None:
    """Raises ValueError for what no calibration gives, such as NaN."""
    if not (abs(offset.value) <= _LONGEST_NS and 0 <= offset.uncertainty <= _LONGEST_NS):
        raise ValueError(offset)
    if velocity and not (1e-9 < velocity.value < 1e9 and 0 <= velocity.uncertainty < 1e9):
        raise ValueError(velocity)


def _checked(figures: Any) -> _CalibratedOffset:
    found = _CalibratedOffset.model_validate(figures)
    if not found.valid:
        raise InputError("That calibration is not valid: calibrate again.")
    check_figures(found.offset_ns, found.velocity_factor)
    return found


def _read_calibration(calibration: Calibration) -> _CalibratedOffset:
    fault = (
        "is no calibration: save one with "
        "`gaplab calibrate cables FILE.csv --json > calibration.json`"
    )
    if isinstance(calibration, str | Path):
        with reading_json(Path(calibration), fault, CALIBRATION_MIB) as stored:
            return _checked(_as_printed(stored))
    try:
        return _checked(calibration.to_dict())
    except ValueError:
        raise InputError(f"{calibration} {fault}.") from None


def total_offset(
    offset: Offset | None,
    calibration: Calibration | None,
    cables: Sequence[str | float] | str | float,
) -> Correction | None:
    """The sum of all three. A fit's k and v err in opposite ways, so its uncertainty is generous."""
    lengths = [cables] if isinstance(cables, str | float | int) else cables
    parts = [] if offset is None else [_parse_offset(offset)]
    found = None if calibration is None else _read_calibration(calibration)
    if found:
        parts.append(found.offset_ns)
    if lengths:
        speed = found.velocity_factor if found else None
        if not speed:
            raise InputError("--cable needs the cables' speed: add --calibration of the cables.")
        parts.append(delay_ns([Cable(length_m=parse_length(length)) for length in lengths], speed))
    if not parts:
        return None
    value = sum(part.value for part in parts)
    uncertainty = math.hypot(*(part.uncertainty for part in parts))
    if not abs(value) + uncertainty <= _LONGEST_NS:
        raise InputError("The offset is over 100 days: check it and the calibration.")
    source = found.source if found else Source.MEASURED
    return Correction(value=value, uncertainty=uncertainty, source=source)
