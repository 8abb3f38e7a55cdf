"""Whether a trial did what it was asked to, and if not, why."""

from pydantic import Field, computed_field

from .enums import ReasonCode
from .model import Record, Settings


class Thresholds(Settings):
    """What a valid trial must keep to. Each can be tightened, and none loosened."""

    rate_error: float = Field(default=0.001, gt=0, le=0.001)
    """How far the rate may lie from the schedule's, relatively."""
    late_share: float = Field(default=0.1, gt=0, le=0.1)
    """Under this share of packets may leave late."""
    late_gaps: float = Field(default=1, ge=0, le=1)
    late_ns: float = Field(default=10_000, ge=0, le=10_000)
    """A packet is late if it leaves later than both `late_gaps` mean gaps and `late_ns`."""
    distance: float = Field(default=0.1, gt=0, le=0.1)
    """How far a random pattern's gaps may lie from the schedule's, by Kolmogorov–Smirnov."""


class Reason(Record):
    """Why a trial is not valid."""

    code: ReasonCode
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}: {self.remedy}."


class Judged(Record):
    """A result with a verdict."""

    reasons: list[Reason] = []
    notes: list[str] = []
    """Worth knowing, but no fault."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def valid(self) -> bool:
        return not self.reasons
