"""Whose outlier it is: which latencies a stall of the tester could have lengthened."""

import numpy as np
from numpy.typing import NDArray

from ..schema.trial import Tail, Trial
from .histogram import Floats
from .runs import Run, latency_of

# A stall that is less than this share of a sample's excess over the median does not explain it.
_TELLING = 0.1
_SHORTEST_NS = 1000
_SLOWEST_ONE_IN, _FEWEST_SLOWEST = 1000, 5
# The log takes a moment to note the end, which shifts the whole entry.
_LOG_LAG_NS = 1000
_ENTRY = [("kind", "U9"), ("end", "i8"), ("length", "i8")]


def _stalls(run: Run, trial: Trial, kinds: list[str]) -> tuple[Floats, Floats]:
    """Starts and ends in the samples' time, in order and without overlap. The first is empty."""
    lines = (run.folder(trial.number) / "stalls.csv").read_text(encoding="utf-8").splitlines()
    first = f"{kinds[0]},0,{trial.epoch_ns},0"
    log = np.loadtxt([first, *lines[1:]], _ENTRY, delimiter=",", usecols=(0, 2, 3), ndmin=1)
    log = log[np.isin(log["kind"], kinds)]
    log = log[np.argsort(log["end"] - log["length"])]
    ends = (log["end"] - trial.epoch_ns).astype(float)
    starts, ends = ends - log["length"], np.maximum.accumulate(ends)
    return np.maximum(starts, np.r_[starts[0], ends[:-1]]), ends


def touched(run: Run, trial: Trial) -> NDArray[np.bool_]:
    """For each of the trial's latencies, whether a stall could have moved one of its stamps."""
    samples = run.stamped(trial)
    if trial.stamps in ("hardware out, hardware in", "card out, card in"):
        return np.zeros(len(samples), bool)
    sent, received = samples["sent_ps"] / 1e3, samples["received_ps"] / 1e3
    if trial.stamps.endswith("software in"):
        starts, ends = _stalls(run, trial, ["slow-send", "stall"])
        totals = np.cumsum(ends - starts)
        so_far = np.c_[starts, ends].ravel(), np.c_[totals - (ends - starts), totals].ravel()
        # The frames that gather in our ring during a stall are taken within as long again.
        cleared = np.maximum.accumulate(2 * ends - starts + _LOG_LAG_NS)
        since = np.maximum(sent, np.r_[starts, np.inf][np.searchsorted(cleared, received)])
        stalled = np.interp(received, *so_far) - np.interp(since, *so_far)
    else:
        starts, ends = _stalls(run, trial, ["slow-send"])
        own = np.maximum(0, np.searchsorted(starts - _LOG_LAG_NS, sent) - 1)
        stalled = np.minimum(ends[own], received) - sent
    latencies = received - sent
    added = np.minimum(stalled, latencies - latencies.min())
    telling = np.maximum(_SHORTEST_NS, _TELLING * (latencies - np.median(latencies)))
    marks: NDArray[np.bool_] = added > telling
    return marks


def tail_of(run: Run, trial: Trial, offset_ns: float) -> Tail:
    marks, latencies = touched(run, trial), run.raw_latencies_ns(trial)
    count = min(len(marks), max(_FEWEST_SLOWEST, len(marks) // _SLOWEST_ONE_IN))
    slowest = marks[np.argpartition(latencies, -count)[-count:]]
    return Tail(
        touched=int(marks.sum()),
        untouched_ns=latency_of(run.stamped(trial)[~marks], offset_ns),
        slowest=count,
        slowest_touched=int(slowest.sum()),
    )
