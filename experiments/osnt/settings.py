"""How a testbed describes its OSNT card."""

from ipaddress import IPv4Network
from typing import Literal, Self

from pydantic import Field, model_validator

from ...schema.errors import InputError
from ...schema.model import Settings

# In a probe, the card may overwrite the seventh word, and any from the ninth on.
_FREE_WORD, _FIRST_AFTER_PROBE = 7, 9


class Rule(Settings):
    """Frames that match all that is given reach the host."""

    source: IPv4Network = IPv4Network("0.0.0.0/0")
    destination: IPv4Network = IPv4Network("0.0.0.0/0")
    source_port: int | None = Field(default=None, ge=0, le=0xFFFF)
    destination_port: int | None = Field(default=None, ge=0, le=0xFFFF)
    protocol: int | None = Field(default=None, ge=0, le=0xFF)


class Card(Settings):
    generation: Literal["sume", "10g"] = "sume"
    stamp_word: int = Field(default=_FREE_WORD, le=128)
    """The eight bytes, counted from 1, into which a SUME writes each arrival."""
    cut: int | None = Field(default=None, ge=64, le=9600)
    """Bytes of each frame for the host."""
    filter: list[Rule] = Field(default=[Rule()], min_length=1, max_length=16)
    monitor: str = "monitor"
    """The program that captures on a NetFPGA-10G."""

    @model_validator(mode="after")
    def _keeps_the_probe(self) -> Self:
        if self.stamp_word != _FREE_WORD and self.stamp_word < _FIRST_AFTER_PROBE:
            raise InputError(
                f"A stamp in word {self.stamp_word} would damage the headers or the probe: use word "
                f"{_FREE_WORD}, or one from {_FIRST_AFTER_PROBE} on."
            )
        if self.cut and self.cut < 8 * self.stamp_word:
            raise InputError(f"A cut at {self.cut} bytes would take the stamp off: keep more.")
        return self
