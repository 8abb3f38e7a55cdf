"""What to send, whatever the port."""

import math
import secrets
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from .errors import InputError
from .fields import parse_assignments
from .model import Settings
from .patterns import Pattern
from .quantities import Rate, parse_count, parse_duration

MIN_SIZE = 64
MAX_SIZE = 9600
# Every JSON reader keeps integers exact up to here.
MAX_SEED = 2**53 - 1


def parse_size(given: int | str) -> int:
    text = str(given).strip().lower().removesuffix("b")
    if not (text.isdecimal() and len(text) < 9 and MIN_SIZE <= int(text) <= MAX_SIZE):
        raise InputError(
            f"A frame size of {given} is out of range: give {MIN_SIZE} to {MAX_SIZE} bytes, "
            "counting the FCS."
        )
    return int(text)


def check_seed(given: int | None = None) -> int:
    """A new seed for None."""
    if given is not None and not (isinstance(given, int) and 0 <= given <= MAX_SEED):
        raise InputError(
            f"The seed {given} is out of range: give a whole number from 0 to 2^53 − 1."
        )
    return secrets.randbits(32) if given is None else given


def _optional(parse: Callable[[Any], object]) -> PlainValidator:
    return PlainValidator(lambda given: None if given is None else parse(given))


def _show_duration(seconds: float | None) -> float | str | None:
    return "forever" if seconds == math.inf else seconds


class Traffic(Settings):
    """UDP over IPv4 with a probe. It ends at `duration` or `count`, whichever comes first."""

    rate: Annotated[Rate, PlainValidator(Rate.parse), PlainSerializer(str, str)]
    duration: Annotated[
        float | None, _optional(parse_duration), PlainSerializer(_show_duration)
    ] = None
    count: Annotated[int | None, _optional(parse_count)] = None
    size: Annotated[int, PlainValidator(parse_size)] = MIN_SIZE
    pattern: Annotated[Pattern, PlainValidator(Pattern.parse), PlainSerializer(str, str)] = (
        Pattern.parse("cbr")
    )
    seed: Annotated[int, PlainValidator(check_seed)] = Field(default_factory=lambda: check_seed())
    vary: Annotated[dict[str, str], PlainValidator(parse_assignments)] = {}

    def __init__(self, /, **values: Any) -> None:
        """None stands for the default. Listed gaps need no rate, and are scaled to one."""
        values = {name: value for name, value in values.items() if value is not None}
        if "pattern" in values:
            values["pattern"] = pattern = Pattern.parse(values["pattern"])
            values = {"rate": pattern.own_rate_pps} | values
        if values.get("rate") is None:
            raise InputError("Say how fast to send: give --rate, such as 1Mpps or max.")
        super().__init__(**values)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.duration is None and self.count is None:
            raise InputError("Say when to stop: give --duration 10s or --count N.")
        if self.rate.unit == "max" and self.pattern.name != "cbr":
            raise InputError(f"The pattern {self.pattern} needs a rate: give one in place of max.")
        return self
