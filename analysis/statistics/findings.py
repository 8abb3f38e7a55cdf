"""What `analyze` and `latency` both find, and how such a result gives its samples and figures."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from ...schema.errors import InputError, Interrupted, unknown
from ...schema.model import Record
from ...schema.quantities import parse_time, show_time
from ...schema.source import Source
from ...schema.statistics import Distribution
from .answers import Answer, Interval, Periodic, Quantity
from .offsets import Correction

if TYPE_CHECKING:
    from ...schema.table import Table
    from ..report.figure import Figure
    from .histogram import Floats, Histogram

# What is measured should span at least this many steps of the clock.
_FEWEST_STEPS = 20
_MOST_EXPANDED = 1 << 28


class Findings(Record):
    """A field is None, and absent from the JSON, where the file or the options do not give it."""

    name: str
    source: Source
    packets: int
    """All whole packets in the file, or in the first of two."""
    resolution_ns: float
    rate_pps: float | None = None
    gaps_ns: Distribution | None = None
    gaps_intervals_ns: dict[str, Interval] | None = None
    gaps_left_out: int | None = None
    longest_silence_ns: float | None = None
    """The longest time between two arrivals, whether packets are missing there or not."""
    lost: int | None = None
    corrupt: int | None = None
    """Damaged on the way. They are not among the lost, and have no gap or latency."""
    duplicates: int | None = None
    reordered: int | None = None
    latency_ns: Distribution | None = None
    latency_intervals_ns: dict[str, Interval] | None = None
    """With the offset's uncertainty."""
    ipdv_ns: Distribution | None = None
    """RFC 3393: each latency less that of the packet sent before it."""
    offset_ns: float | None = None
    offset_uncertainty_ns: float | None = None
    negative_latencies: int | None = None
    pattern: str | None = None
    intended_gap_ns: float | None = None
    """The mean."""
    rate_error: float | None = None
    mse_ns2: float | None = None
    mse_floor_ns2: float | None = None
    """What rounding the stamps would add to a perfect sender's."""
    gap_error_ns: Distribution | None = None
    micro_bursts: int | None = None
    distance: float | None = None
    """Kolmogorov–Smirnov, between the gaps and a random pattern's."""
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

    def figures(self) -> "dict[str, Figure]":
        from ..report.results import figures

        return figures(self)

    def table(self) -> "Table":
        from ..report.findings_table import findings_table

        return findings_table(self)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_dict().items() if value is not None}

    def _repr_html_(self) -> str:
        from ..report.results import as_html

        return as_html(self)

    def warn_if_coarse(self, typical_ns: float, what: str) -> None:
        if abs(typical_ns) < _FEWEST_STEPS * self.resolution_ns:
            finer = "capture in nanoseconds (tcpdump --nano)"
            self.notes.append(
                f"The times have steps of {show_time(self.resolution_ns)}, a resolution too coarse "
                f"for {what}: {finer if self.resolution_ns == 1000 else 'trust only the mean'}."
            )

    def take_periodic(self, name: str, quantity: Quantity) -> None:
        if quantity.periodic and quantity.periodic.size_ns > 2 * self.resolution_ns:
            self.periodic = (self.periodic or {}) | {name: quantity.periodic}

    def take_latency(self, quantities: Mapping[str, Quantity]) -> None:
        latency, variation = quantities["latency"], quantities.get("ipdv")
        self.latency_ns, self.latency_intervals_ns = latency.distribution, latency.intervals
        self.ipdv_ns = variation.distribution if variation else None
        self.negative_latencies = latency.negative
        self.take_periodic("latency", latency)
        if latency.negative:
            self.notes.append(f"{latency.negative:,} latencies are negative, and kept.")

    def take_offset(self, offset: Correction | None) -> None:
        """Notes what the latencies were corrected by, and widens their intervals by its own."""
        if not self.latency_ns:
            self.notes += ["There is no latency to take the offset from."] if offset else []
            return
        self.warn_if_coarse(self.latency_ns.p50 + (offset.value if offset else 0), "this latency")
        if not offset:
            self.notes.append("The latency is not calibrated: it includes the tester and cables.")
            return
        self.offset_ns, self.offset_uncertainty_ns = offset.value, offset.uncertainty
        self.source = Source.least_real([self.source, offset.source])
        values = self.latency_ns.to_dict()
        self.latency_intervals_ns = self.latency_intervals_ns and {
            name: _widened(interval, values[name], offset.uncertainty)
            for name, interval in self.latency_intervals_ns.items()
        }

    def conclude(self, out: str | Path | None) -> Self:
        """Writes the report if there is a folder for it, and passes a Ctrl-C on."""
        if interrupted := self.answer and self.answer.interrupted:
            self.notes.append("The reading was interrupted, so this is only the start of the file.")
        if out is not None:
            from ..report.results import report

            report(self, out=out)
        if interrupted:
            raise Interrupted(self)
        return self


def _widened(interval: Interval, value: float, by: float) -> Interval:
    low, high = interval
    return (
        None if low is None else value - math.hypot(value - low, by),
        None if high is None else value + math.hypot(high - value, by),
    )


def check_interface(interface: int | None) -> int | None:
    if interface is not None and not 0 <= interface < 2**32:
        raise InputError(f"There is no interface {interface}: they count from 0.")
    return interface


def parse_resolution(given: str | float | None) -> float | None:
    if given is None:
        return None
    if (step_ns := parse_time(given, None if isinstance(given, str) else "ns")) <= 0:
        raise InputError(
            f"A resolution of {given} is impossible: give the stamps' step, like 6.4ns."
        )
    return step_ns


def check_report_folder(out: str | Path | None) -> None:
    """Before a long read, and not after it."""
    if out is not None:
        from ..report.folder import ANALYSIS, require_free

        require_free(Path(out), ANALYSIS)
