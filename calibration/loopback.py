"""The offset and the noise floor of a tester, from the latency of a path with no device."""

from dataclasses import dataclass

import numpy as np

from ..analysis.histogram import Floats
from ..analysis.intervals import mean_of
from ..analysis.trials import rounding_ns
from ..schema.trial import Estimate

MIN_SAMPLES = 100
# Beyond this many central spreads from the median, a sample is a stall and no part of the offset.
_FENCE = 5


@dataclass(frozen=True)
class Loopback:
    offset_ns: Estimate
    noise_ns: float
    outliers: int


def estimate_loopback(
    latencies_ns: Floats, stamp_step_ns: float, stamp_uncertainty_ns: float | None = None
) -> Loopback:
    """Takes at least `MIN_SAMPLES` latencies, in time order. Rounding is not taken to average out,
    unless the stamps' own uncertainty is given."""
    low, median, high = np.percentile(latencies_ns, [10, 50, 90])
    reach = _FENCE * max(high - low, stamp_step_ns)
    kept = latencies_ns[np.abs(latencies_ns - median) <= reach]
    mean = mean_of(kept)
    assert mean
    if stamp_uncertainty_ns is None:
        stamp_uncertainty_ns = rounding_ns(stamp_step_ns)
    return Loopback(
        mean.widened(stamp_uncertainty_ns), float(kept.std(ddof=1)), len(latencies_ns) - len(kept)
    )
