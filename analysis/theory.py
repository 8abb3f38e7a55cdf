"""What a single queue with a fixed service time should give."""

import numpy as np

from .statistics.histogram import Floats


def mean_wait(pattern: str, load: float, service_time: float) -> float | None:
    """D/D/1 for CBR, and M/D/1 by Pollaczek and Khinchine for Poisson."""
    if load >= 1:
        return None
    return {"cbr": 0.0, "poisson": load / (2 * (1 - load)) * service_time}.get(pattern)


def md1_wait_tail(waits: Floats, load: float, service_time: float) -> Floats:
    """The share of packets that wait longer than each of `waits`.

    This is the form of Erlang's result whose terms are all positive; the usual one cancels badly.
    """
    from scipy.special import gammaln

    spans = waits[:, None] / service_time
    served = np.floor(spans) + np.arange(1, 200 + int(40 / (1 - load) ** 2))
    arrivals = load * (served - spans)
    terms = np.exp(served * np.log(arrivals) - arrivals - gammaln(served + 1))
    tail: Floats = (1 - load) * terms.sum(axis=1)
    return tail
