"""What `analyze` and `latency` both find, and how such a result gives its samples."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from ...schema.errors import InputError, unknown
from ...schema.quantities import show_time
from ...schema.source import Source
from ...schema.statistics import Statistics
from .answers import Answer, Periodic, Quantity
from .offsets import Correction
from .shared import latency_notes

if TYPE_CHECKING:
    from .histogram import Floats, Histogram

# What is measured should span at least this many steps of the clock.
_FEWEST_STEPS = 20
_MOST_EXPANDED = 1 << 28


class Findings(Statistics):
    """A field is None, and absent from the JSON, where the file or the options do not give it."""

    name: str
    source: Source
    packets: int
    """All whole packets in the file, or in the first of two."""
    resolution_ns: float
    rate_pps: float | None = None
    lost: int | None = None
    corrupt: int | None = None
    """Damaged on the way. They are not among the lost, and have no gap or latency."""
    duplicates: int | None = None
    reordered: int | None = None
    offset_ns: float | None = None
    offset_uncertainty_ns: float | None = None
    pattern: str | None = None
    intended_gap_ns: float | None = None
    """The mean."""
    mse_floor_ns2: float | None = None
    """What rounding the timestamps would add to a perfect sender's."""
    periodic: dict[str, Periodic] | None = None
    """In `gaps` or `latency`."""
    notes: list[str] = []
    paths: list[Path] = Field(default=[], exclude=True, repr=False)
    answer: Answer | None = Field(default=None, exclude=True, repr=False)
    read_again: Callable[..., Answer] | None = Field(default=None, exclude=True, repr=False)
    """Takes `samples_of`. A partial, since a lambda could not go to another process."""

    def _answer_with(self, name: str) -> Answer:
        held = {
            "gaps": self.gaps_ns,
            "gap_errors": self.gap_error_ns,
            "latency": self.latency_ns,
            "ipdv": self.ipdv_ns,
        }
        if not self.answer or not any(held.values()):
            raise InputError(f"{self.name} has no samples at hand: analyse a file that has.")
        if not held.get(name):
            raise unknown("quantity", name, [name for name in held if held[name]])
        return self.answer

    def _is_ordered(self, name: str) -> bool:
        return self._answer_with(name).course(name.replace("gap_errors", "gaps")).size > 0

    def histogram(self, name: str) -> "Histogram":
        """Each distinct value with its count, of `gaps`, `gap_errors`, `latency` or `ipdv`."""
        return self._answer_with(name).histogram(name)

    def time_series(self, name: str) -> "tuple[Floats, Floats]":
        """The times and values in ns of `gaps`, `gap_errors` or `latency`. It reads the file again."""
        if not self._is_ordered(name):
            raise InputError(f"The order of these {name} values is not kept: use their histogram.")
        if not self.read_again or not all(path.is_file() for path in self.paths):
            raise InputError(
                "Samples are read from the file again, which is gone or was a pipe: analyse a saved one."
            )
        times, values = self.read_again(samples_of=name).samples(name)
        if len(values) != self.histogram(name).total:
            raise InputError(f"{self.name} no longer holds the same packets: analyse it again.")
        return times.copy(), values.copy()

    def samples(self, name: str) -> "Floats":
        """Every value in ns, in order of time where the file has one, and else ascending."""
        if self._is_ordered(name):
            return self.time_series(name)[1]
        if (histogram := self.histogram(name)).total > _MOST_EXPANDED:
            raise InputError(f"There are over {_MOST_EXPANDED:,} values: use their histogram.")
        return histogram.values_ns.repeat(histogram.counts)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_dict().items() if value is not None}


def warn_if_coarse(found: Findings, typical_ns: float, what: str) -> None:
    if abs(typical_ns) >= _FEWEST_STEPS * found.resolution_ns:
        return
    is_in_microseconds = found.resolution_ns == 1000
    remedy = (
        "capture in nanoseconds (tcpdump --nano)" if is_in_microseconds else "trust only the mean"
    )
    found.notes.append(
        f"The times have steps of {show_time(found.resolution_ns)}, a resolution too coarse "
        f"for {what}: {remedy}."
    )


def add_disturbance(found: Findings, name: str, quantity: Quantity) -> None:
    """A periodic one, if it is more than rounding."""
    if quantity.periodic and quantity.periodic.size_ns > 2 * found.resolution_ns:
        found.periodic = (found.periodic or {}) | {name: quantity.periodic}


def explain_latency(
    found: Findings, quantities: Mapping[str, Quantity], correction: Correction | None
) -> None:
    """Adds what the latency was corrected by, and what else there is to say about it."""
    if not found.latency_ns:
        if correction:
            found.notes.append("There is no latency to take the offset from.")
        return
    add_disturbance(found, "latency", quantities["latency"])
    found.notes += latency_notes(found)
    offset_ns = correction.value if correction else 0
    warn_if_coarse(found, found.latency_ns.p50 + offset_ns, "this latency")
    if not correction:
        found.notes.append("The latency is not calibrated: it includes the tester and cables.")
        return
    found.offset_ns, found.offset_uncertainty_ns = correction.value, correction.uncertainty
    found.source = Source.least_real([found.source, correction.source])
