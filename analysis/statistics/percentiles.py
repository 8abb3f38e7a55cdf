"""Which of a distribution's figures there are enough samples to show."""

from fractions import Fraction

from ...schema.statistics import Distribution


def has_samples_for(name: str, count: int) -> bool:
    """A percentile needs a sample beyond it, or it is only the maximum: p99 needs 100."""
    return not name.startswith("p") or count * (100 - Fraction(name[1:])) >= 100


def supported(distribution: Distribution | None, name: str) -> float | None:
    """A figure such as `mean` or `p99.9`, or None if the samples are too few for it."""
    if not distribution or not has_samples_for(name, distribution.count):
        return None
    value: float | None = getattr(distribution, name.replace(".", "_"))
    return value
