"""How large a difference between two results has to be before it counts."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ... import _native
from ...schema.statistics import COVERAGE_95, Estimate, Interval
from .intervals import student_t


@dataclass(frozen=True)
class Wander:
    """How far a figure may move between identical runs, in shares of the greater of two values."""

    single: float
    """Far beyond what single trials have been seen to differ by."""
    repeated: float
    """What repeats within a run share, so that their scatter does not show it."""
    least: float = 0
    """Added to `single`, in the figure's own unit."""


# docs/comparisons.md has the measurements behind these.
TIME_WANDER = {
    "mean": Wander(0.5, 0.05),
    "p50": Wander(0.5, 0.05),
    "p99": Wander(0.8, 0.25),
    "p99.9": Wander(0.9, 0.5),
}
THROUGHPUT_WANDER = Wander(0.25, 0.03)
# An overloaded device loses what lies above its capacity, so loss moves as far as that does.
LOSS_WANDER = Wander(0.25, 0.1, least=5)


@dataclass(frozen=True)
class Measure:
    """One figure of one result."""

    value: float
    repeats: int = 1
    deviation: float = 0
    """The standard deviation between the repeats."""
    interval: Interval | None = None
    """At 95 %, from within a single trial or file, with its offset's uncertainty."""
    step: float = 0
    """How far rounding may have moved it."""
    offset: Estimate | None = None
    """What calibration took off it."""
    is_lower_bound: bool = False

    @staticmethod
    def of(
        values: Sequence[float],
        step: float = 0,
        offset: Estimate | None = None,
        is_lower_bound: bool = False,
    ) -> "Measure":
        deviation = statistics.stdev(values) if len(values) > 1 else 0
        mean = statistics.fmean(values)
        return Measure(mean, len(values), deviation, None, step, offset, is_lower_bound)

    @property
    def raw(self) -> float:
        return self.value + (self.offset.value if self.offset else 0)

    def reach(self, widening: float) -> tuple[float, float]:
        """How far below and above its value a single trial may lie."""
        if self.interval:
            low, high = self.interval
            below = math.inf if low is None else self.value - low
            above = math.inf if high is None else high - self.value
            return widening * below, widening * above
        # Samuelson's inequality: no repeat lies further from their mean.
        furthest = self.deviation * (self.repeats - 1) / math.sqrt(self.repeats)
        both = math.hypot(furthest, widening * self.offset.uncertainty if self.offset else 0)
        return both, both


def _beyond_wander(
    a: Measure, b: Measure, allowance: float, confidence: float
) -> tuple[float, float]:
    """Each side joins the two sides that face it, as in Zou and Donner's MOVER."""
    freedom = _native.BATCHES - 1
    widening = student_t(freedom, confidence) / student_t(freedom)
    (a_below, a_above), (b_below, b_above) = a.reach(widening), b.reach(widening)
    return math.hypot(a_above, b_below) + allowance, math.hypot(a_below, b_above) + allowance


def _beyond_scatter(a: Measure, b: Measure, allowance: float, confidence: float) -> float:
    """Student's test for equally many repeats, and else Welch's."""
    ours, theirs = (side.deviation**2 / side.repeats for side in (a, b))
    freedom: float = a.repeats + b.repeats - 2
    if a.repeats != b.repeats and ours + theirs:
        freedom = (ours + theirs) ** 2 / (ours**2 / (a.repeats - 1) + theirs**2 / (b.repeats - 1))
    scatter = student_t(freedom, confidence) * math.sqrt(ours + theirs)
    # The error of a calibration that both share cancels.
    offsets = [side.offset.uncertainty for side in (a, b) if side.offset and a.offset != b.offset]
    widening = statistics.NormalDist().inv_cdf((1 + confidence) / 2) / COVERAGE_95
    return math.hypot(scatter, widening * math.hypot(*offsets), allowance)


def difference_interval(
    a: Measure, b: Measure, wander: Wander, is_steady: bool, confidence: float
) -> Interval:
    """For B less A. `is_steady` says that no set-up can have wandered, as in the simulator."""
    size = max(abs(a.raw), abs(b.raw))
    has_all_errors = is_steady and a.interval and b.interval
    allowance = 0 if has_all_errors else wander.single * size + wander.least
    below, above = _beyond_wander(a, b, allowance, confidence)
    if min(a.repeats, b.repeats) > 1:
        # Two repeats know so little of their scatter that the first test can be the sharper one.
        both = _beyond_scatter(a, b, 0 if is_steady else wander.repeated * size, confidence)
        below, above = min(below, both), min(above, both)
    step = max(a.step, b.step)
    if bool(a.offset) != bool(b.offset):
        # The one that is not corrected still holds such an offset.
        step += sum(abs(side.offset.value) for side in (a, b) if side.offset)
    difference = b.value - a.value
    return (
        None if a.is_lower_bound or below == math.inf else difference - below - step,
        None if b.is_lower_bound or above == math.inf else difference + above + step,
    )
