"""Puts the two stamps of a trial's hardware probes on one clock."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from ..analysis.statistics.histogram import Floats
from ..analysis.statistics.trials import rounding_ns
from ..analysis.store.runs import SAMPLE, Run
from ..schema.enums import ReasonCode
from ..schema.trial import Trial
from ..schema.verdict import Reason
from .clocks import FEWEST_TO_CONVERT, convert

# Every NIC's tick is a whole number of these.
_GRID_PS = 100
# Clocks that slide past each other by so many steps round each way equally often.
_DITHERING_STEPS = 10
_TOO_SHORT = Reason(
    code=ReasonCode.CLOCK,
    problem="The trial was too short to compare the clocks",
    remedy="let it run longer",
)


def add_probes(run: Run, trial: Trial, clocks: Sequence[Floats]) -> None:
    """Reads `probes.csv`, and writes `clocks.csv` and `probes.npy`. It may be repeated.

    `clocks` has the readings of the departures' clock, and then of the arrivals' if it is another.
    """
    assert trial.probes
    folder = run.folder(trial.number)
    ends = np.concatenate([np.c_[np.full(len(one), end), one] for end, one in enumerate(clocks)])
    header = "end,reference_ns,reading_ns,bound_ns"
    np.savetxt(folder / "clocks.csv", ends, "%d,%.3f,%.3f,%.3f", header=header, comments="")
    rows = _stamped_probes(folder / "probes.csv")
    if len(rows) and min(map(len, clocks)) < FEWEST_TO_CONVERT:
        rows = rows[:0]
        if _TOO_SHORT not in trial.reasons:
            trial.reasons.append(_TOO_SHORT)
    if len(rows):
        _onto_one_clock(rows, trial, clocks)
    np.save(run.latency_file(trial), rows)


def _stamped_probes(file: Path) -> np.ndarray:
    """A trial has at most a million probes, which fit in memory as rows but not as text."""
    with file.open(encoding="utf-8") as lines:
        stamped = (line for line in lines if ",stamped," in line)
        if not (first := next(stamped, None)):
            return np.empty(0, SAMPLE)
        return np.loadtxt(
            chain([first], stamped), SAMPLE, delimiter=",", usecols=(0, 2, 3), ndmin=1
        )


def _onto_one_clock(rows: np.ndarray, trial: Trial, clocks: Sequence[Floats]) -> None:
    assert trial.probes
    in_hardware = [word == "hardware" for word in trial.stamps.split()[::2]]
    raw = [rows["sent_ps"].copy(), rows["received_ps"].copy()]
    steps = [np.gcd.reduce(np.rint((one - one[0]) / _GRID_PS).astype(int)) for one in raw]
    trial.granularity_ns = max(np.compress(in_hardware, steps)) * _GRID_PS / 1e3
    trial.stamp_uncertainty_ns = rounding_ns(trial.granularity_ns)
    if len(clocks) == 1:
        latencies = (raw[1] - raw[0]) / (1 + convert(raw[0] / 1e3, clocks[0]).drift_ppm / 1e6)
    else:
        out, into = (convert(one / 1e3, clock) for one, clock in zip(raw, clocks, strict=True))
        latencies = 1e3 * (into.times_ns - out.times_ns)
        slide_ns = abs(out.drift_ppm - into.drift_ppm) / 1e6 * np.ptp(out.times_ns)
        rounding = (
            0 if slide_ns > _DITHERING_STEPS * trial.granularity_ns else trial.stamp_uncertainty_ns
        )
        trial.stamp_uncertainty_ns = float(
            np.linalg.norm([out.uncertainty_ns, into.uncertainty_ns, rounding])
        )
        trial.probes.clock_bound_ns = out.bound_ns + into.bound_ns
    # A stamp on the system time stays, so that it can be laid beside the stalls.
    if in_hardware[1]:
        rows["received_ps"] = raw[0] + np.rint(latencies)
    else:
        rows["sent_ps"] = raw[1] - np.rint(latencies)
