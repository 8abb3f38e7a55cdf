"""The tester's offset k and the cables' speed v, from the line t = k + l / v."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..analysis.statistics.histogram import Floats
from ..analysis.statistics.intervals import mean_of, student_t
from ..schema.cable import LIGHT_M_PER_NS, coverage_factor
from ..schema.errors import InputError
from ..schema.statistics import COVERAGE_95, Estimate


@dataclass(frozen=True)
class CableFit:
    offset_ns: Estimate
    ns_per_m: Estimate
    lengths_m: Floats
    """One for each cable."""
    latencies_ns: list[Estimate]
    """Each cable's mean, with all that is known of its error."""

    @property
    def velocity_factor(self) -> Estimate:
        value = 1 / (LIGHT_M_PER_NS * self.ns_per_m.value)
        share = self.ns_per_m.uncertainty / self.ns_per_m.value
        return Estimate(value=value, uncertainty=value * share)


def _variance_of_mean(readings: Floats) -> float:
    """Widened so that a normal 95 % interval covers what Student's would."""
    if mean := mean_of(readings):
        return (mean.uncertainty / COVERAGE_95) ** 2
    count = len(readings)
    if count == 1:
        return 0
    return float(readings.var(ddof=1) / count * (student_t(count - 1) / COVERAGE_95) ** 2)


def _expanded(
    value: float, known: float, uniform: Floats, scatter: float, freedom: int
) -> Estimate:
    """Combines a known variance with an estimated one, by Welch and Satterthwaite.

    `uniform` has the parts of `known` that come from tolerances, and so are spread evenly.
    """
    total = known + scatter
    coverage = student_t(freedom * (total / scatter) ** 2) if scatter else COVERAGE_95
    coverage *= coverage_factor(total, uniform) / COVERAGE_95
    return Estimate(value=value, uncertainty=coverage * np.sqrt(total))


def fit_cables(
    lengths_m: Floats, latencies_ns: Floats, granularity_ns: float, tolerance: float
) -> CableFit:
    """Readings of one length are one cable's, in time order. Repeating them does not make its
    length, or the timestamps' rounding, any better known."""
    order = np.argsort(lengths_m, kind="stable")
    lengths, firsts = np.unique(lengths_m[order], return_index=True)
    readings = np.split(latencies_ns[order], firsts[1:])
    means = [
        Estimate(value=cable.mean(), uncertainty=COVERAGE_95 * np.sqrt(_variance_of_mean(cable)))
        for cable in readings
    ]
    return fit_means(lengths, means, granularity_ns, tolerance)


def fit_means(
    lengths: Floats, latencies_ns: Sequence[Estimate], granularity_ns: float, tolerance: float
) -> CableFit:
    """Each cable's mean latency, by rising length."""
    if len(np.unique(lengths)) < 2:
        raise InputError("A line needs two lengths of cable: measure another.")
    means = np.array([latency.value for latency in latencies_ns])
    design = np.column_stack([np.ones_like(lengths), lengths])
    sensitivity = np.linalg.pinv(design)
    line = sensitivity @ means

    # Two timestamps are each rounded to a step, and a length is anywhere within its tolerance.
    uniform = (line[1] * tolerance * lengths) ** 2 / 3
    known = granularity_ns**2 / 6 + uniform
    known += [(latency.uncertainty / COVERAGE_95) ** 2 for latency in latencies_ns]
    # Only the scatter that those do not explain is added, or it would count twice.
    explained = known @ (1 - np.einsum("ij,ji->i", design, sensitivity))
    freedom, squares = len(lengths) - 2, np.sum((means - design @ line) ** 2)
    scatter = max(0, squares - explained) / freedom if freedom else 0
    offset, slope = (
        _expanded(value, weights @ known, weights * uniform, weights.sum() * scatter, freedom)
        for value, weights in zip(line, sensitivity**2, strict=True)
    )
    if slope.value <= slope.uncertainty:
        raise InputError(
            "The latency does not clearly grow with the length: check the columns, or use cables "
            "that differ more."
        )
    points = [
        _expanded(mean, variance, tolerances, scatter=0, freedom=0)
        for mean, variance, tolerances in zip(means, known, uniform[:, None], strict=True)
    ]
    return CableFit(offset, slope, lengths, points)
