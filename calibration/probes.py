"""Puts the two timestamps of a trial's hardware probes on one clock."""

import math
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from ..analysis.statistics.histogram import Floats, Integers
from ..analysis.statistics.trials import rounding_ns
from ..analysis.store.runs import SAMPLE, Run
from ..schema.enums import TimestampSource
from ..schema.statistics import ProbeTiming
from ..schema.trial import Trial
from .clocks import FEWEST_TO_CONVERT, convert

# Every NIC's tick is a whole number of these.
_GRID_PS = 100
# Clocks that slide past each other by so many steps round each way equally often.
_DITHERING_STEPS = 10


def convert_probes(run: Run, trial: Trial, clocks: Sequence[Floats]) -> ProbeTiming:
    """Reads `probes.csv`, and writes `clocks.csv` and `probes.npy`. It may be repeated.

    `clocks` has the readings of the TX clock, and then of the RX clock if that is another.
    """
    folder = run.folder(trial.number)
    _write_readings(folder / "clocks.csv", clocks)
    rows, timing = _stamped_probes(folder / "probes.csv"), ProbeTiming()
    if len(rows) and min(map(len, clocks)) < FEWEST_TO_CONVERT:
        rows, timing = rows[:0], ProbeTiming(is_too_short=True)
    if len(rows):
        timing = _onto_one_clock(rows, trial, clocks)
    np.save(run.latency_file(trial), rows)
    return timing


def _write_readings(file: Path, clocks: Sequence[Floats]) -> None:
    rows = [np.c_[np.full(len(readings), end), readings] for end, readings in enumerate(clocks)]
    header = "end,reference_ns,reading_ns,bound_ns"
    np.savetxt(file, np.concatenate(rows), "%d,%.3f,%.3f,%.3f", header=header, comments="")


def _stamped_probes(file: Path) -> np.ndarray:
    """A trial has at most a million probes, which fit in memory as rows but not as text."""
    with file.open(encoding="utf-8") as lines:
        stamped = (line for line in lines if ",stamped," in line)
        first = next(stamped, None)
        if not first:
            return np.empty(0, SAMPLE)
        return np.loadtxt(
            chain([first], stamped), SAMPLE, delimiter=",", usecols=(0, 2, 3), ndmin=1
        )


def _step_ns(stamps_ps: Integers) -> float:
    ticks = np.rint((stamps_ps - stamps_ps[0]) / _GRID_PS).astype(int)
    return float(np.gcd.reduce(ticks) * _GRID_PS / 1e3)


def _onto_one_clock(rows: np.ndarray, trial: Trial, clocks: Sequence[Floats]) -> ProbeTiming:
    """Rewrites one of each row's timestamps, so that their difference is the latency."""
    sent_ps, received_ps = rows["sent_ps"].copy(), rows["received_ps"].copy()
    granularity_ns = max(
        _step_ns(stamps_ps)
        for stamps_ps, source in [(sent_ps, trial.tx_stamps), (received_ps, trial.rx_stamps)]
        if source == TimestampSource.HARDWARE
    )
    uncertainty_ns, clock_bound_ns = rounding_ns(granularity_ns), 0.0
    tx = convert(sent_ps / 1e3, clocks[0])
    if len(clocks) == 1:
        latencies_ps = (received_ps - sent_ps) / (1 + tx.drift_ppm / 1e6)
    else:
        rx = convert(received_ps / 1e3, clocks[1])
        latencies_ps = 1e3 * (rx.times_ns - tx.times_ns)
        slide_ns = abs(tx.drift_ppm - rx.drift_ppm) / 1e6 * np.ptp(tx.times_ns)
        left_by_rounding_ns = 0 if slide_ns > _DITHERING_STEPS * granularity_ns else uncertainty_ns
        uncertainty_ns = math.hypot(tx.uncertainty_ns, rx.uncertainty_ns, left_by_rounding_ns)
        clock_bound_ns = tx.bound_ns + rx.bound_ns
    # A timestamp on the system time stays, so that it can be laid beside the stalls.
    if trial.rx_stamps == TimestampSource.HARDWARE:
        rows["received_ps"] = sent_ps + np.rint(latencies_ps)
    else:
        rows["sent_ps"] = received_ps - np.rint(latencies_ps)
    return ProbeTiming(
        granularity_ns=granularity_ns, uncertainty_ns=uncertainty_ns, clock_bound_ns=clock_bound_ns
    )
