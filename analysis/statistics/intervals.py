"""Confidence intervals for samples that are correlated in time."""

import numpy as np

from ... import _native
from ...schema.statistics import Estimate
from .histogram import Floats


def student_t(freedom: float, confidence: float = 0.95) -> float:
    """How many standard errors an interval reaches to either side."""
    # It takes as long to import as a short command takes to run.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + confidence) / 2))


def mean_of(samples: Floats) -> Estimate | None:
    """The mean and its 95 % interval by the method of batch means. `samples` are in time order."""
    if len(samples) < _native.BATCHES:
        return None
    means = [batch.mean() for batch in np.array_split(samples, _native.BATCHES)]
    return Estimate(value=samples.mean(), uncertainty=_native.uncertainty_of_mean(means))
