"""How a sender is asked to keep to its schedule."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from .constants import MIN_SIZE, SHORTEST_FILLER
from .enums import Method
from .errors import unknown
from .model import Settings

METHODS = [Method.SOFTWARE, Method.HARDWARE, Method.CRC_GAP, Method.LAUNCH_TIME]
"""Those that can be asked for."""
AUTO: Literal["auto"] = "auto"


def _checked_method(given: str) -> str:
    name = str(given).strip().lower()
    if name not in [AUTO, *METHODS]:
        raise unknown("rate control", name, [AUTO, *METHODS])
    return name


class RateControl(Settings):
    method: Annotated[Method | Literal["auto"], BeforeValidator(_checked_method)] = AUTO
    filler: Literal["bad-fcs", "pause", "foreign-mac"] = "bad-fcs"
    min_filler: int = Field(default=MIN_SIZE, ge=SHORTEST_FILLER, le=MIN_SIZE)
    """Bytes, with the FCS. Only one with a bad FCS can be shorter than 64."""
    catch_up: float | None = Field(default=None, gt=0, le=1)
    """The share of a gap that paying off a delay may take."""
