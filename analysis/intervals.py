"""Confidence intervals for samples that are correlated in time."""

import numpy as np
from scipy.special import stdtrit

from ..schema.trial import Estimate
from .histogram import Floats

COVERAGE_95 = 1.96
# Few and long, so that neighbouring batches are all but independent.
_BATCHES = 10


def mean_of(samples: Floats) -> Estimate | None:
    """The mean and its 95 % interval by the method of batch means. `samples` are in time order."""
    if len(samples) < _BATCHES:
        return None
    means = [batch.mean() for batch in np.array_split(samples, _BATCHES)]
    standard_error = np.std(means, ddof=1) / np.sqrt(_BATCHES)
    return Estimate(value=samples.mean(), uncertainty=stdtrit(_BATCHES - 1, 0.975) * standard_error)
