"""The offset and the noise floor of a tester, from the latency of a path with no device."""

from dataclasses import dataclass
from pathlib import Path

from .. import _native
from ..analysis.statistics.trials import rounding_ns
from ..schema.statistics import Estimate

MIN_SAMPLES = 100


@dataclass(frozen=True)
class Loopback:
    offset_ns: Estimate
    noise_ns: float
    outliers: int


def estimate_loopback(
    samples: Path, stamp_step_ns: float, stamp_uncertainty_ns: float | None = None
) -> Loopback:
    """Takes a file with at least `MIN_SAMPLES` latencies. Rounding is not taken to average out,
    unless the timestamps' own uncertainty is given."""
    found = _native.estimate_loopback(samples, stamp_step_ns)
    if stamp_uncertainty_ns is None:
        stamp_uncertainty_ns = rounding_ns(stamp_step_ns)
    offset = Estimate(**found["mean_ns"]).widened(stamp_uncertainty_ns)
    return Loopback(offset, found["noise_ns"], found["outliers"])
