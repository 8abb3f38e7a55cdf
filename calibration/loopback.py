"""The offset and the noise floor of a tester, from the latency of a path with no device."""

from dataclasses import dataclass

import numpy as np

from ..analysis.histogram import Floats
from ..analysis.intervals import COVERAGE_95, mean_of
from ..schema.trial import Estimate

MIN_SAMPLES = 100
# Beyond this many central spreads from the median, a sample is a stall and no part of the offset.
_FENCE = 5


@dataclass(frozen=True)
class Loopback:
    offset_ns: Estimate
    noise_ns: float
    outliers: int


def estimate_loopback(latencies_ns: Floats, stamp_step_ns: float) -> Loopback:
    """Takes at least `MIN_SAMPLES` latencies, in time order."""
    low, median, high = np.percentile(latencies_ns, [10, 50, 90])
    reach = _FENCE * max(high - low, stamp_step_ns)
    kept = latencies_ns[np.abs(latencies_ns - median) <= reach]
    mean = mean_of(kept)
    assert mean
    # Averaging removes the stamps' rounding only if it is dithered, which we cannot know.
    rounding = COVERAGE_95 * stamp_step_ns / np.sqrt(12)
    return Loopback(
        offset_ns=Estimate(value=mean.value, uncertainty=np.hypot(mean.uncertainty, rounding)),
        noise_ns=float(kept.std(ddof=1)),
        outliers=len(latencies_ns) - len(kept),
    )
