"""A cable, and the time that a signal takes through some."""

import math
from collections.abc import Iterable, Sequence

from pydantic import Field

from .model import Settings
from .quantities import LONGEST_M
from .statistics import COVERAGE_95, Estimate

LIGHT_M_PER_NS = 0.299_792_458
# Fibre, twisted pair and twinax lie within a tenth of the first; a data sheet is good to the last.
_USUAL_VELOCITY, _USUAL_TOLERANCE, _STATED_TOLERANCE = 0.7, 0.1, 0.02


class Cable(Settings):
    length_m: float = Field(ge=0, le=LONGEST_M)
    velocity_factor: float | None = Field(default=None, ge=0.4, le=1)
    """As a share of the speed of light."""
    tolerance: float = Field(default=0.01, ge=0, le=0.5)
    """Of the length, as a share."""


def coverage_factor(variance: float, rectangular: Iterable[float]) -> float:
    """For 95 %, where these parts of `variance` are from errors spread evenly over a tolerance.

    One such error alone needs 1.65 and not 1.96. The curve between them is by the sum's kurtosis.
    """
    excess = -1.2 * sum(part**2 for part in rectangular) / variance**2 if variance else 0
    return COVERAGE_95 + 0.1 * excess + 0.1085 * excess**3


def delay_ns(cables: Sequence[Cable], measured: Estimate | None = None) -> Estimate:
    """Cables of no stated velocity factor take the `measured` one, or else a usual one."""
    total, velocity_deviation, lengths = 0.0, 0.0, []
    for cable in cables:
        if cable.velocity_factor:
            velocity, deviation = cable.velocity_factor, _STATED_TOLERANCE / math.sqrt(3)
        elif measured:
            velocity, deviation = (
                measured.value,
                measured.uncertainty / measured.value / COVERAGE_95,
            )
        else:
            velocity, deviation = _USUAL_VELOCITY, _USUAL_TOLERANCE / math.sqrt(3)
        total += (delay := cable.length_m / (velocity * LIGHT_M_PER_NS))
        lengths.append((delay * cable.tolerance) ** 2 / 3)
        # Cables of one kind are all too fast or all too slow.
        velocity_deviation += delay * deviation
    variance = sum(lengths) + velocity_deviation**2
    factor = coverage_factor(variance, lengths if measured else [*lengths, velocity_deviation**2])
    return Estimate(value=total, uncertainty=factor * math.sqrt(variance))
