"""Tester or device: what the tester's stalls, and its catch-up after them, could have added."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ... import _native
from ...schema.enums import TimestampSource
from ...schema.files import reading_json
from ...schema.trial import Trial
from ..store.runs import Run
from .histogram import Floats


def _exposure(tx_stamps: str, rx_stamps: str) -> str:
    """Which of a sample's two timestamps a stall can move."""
    if tx_stamps == rx_stamps and tx_stamps in (TimestampSource.HARDWARE, TimestampSource.CARD):
        return "neither"
    return "both" if rx_stamps == TimestampSource.SOFTWARE else "departure"


def latency_options(run: Run, trial: Trial, reverse: bool = False) -> dict[str, object]:
    """What the native code must know of how one direction's samples were taken."""
    folder = run.folder(trial.number)
    log, exposure = folder / "stalls.csv", _exposure(trial.tx_stamps, trial.rx_stamps)
    if reverse:
        with reading_json(folder / "setup.json") as setup:
            near, far = setup["ports"]
            exposure = _exposure(far["tx_stamps"], near["rx_stamps"])
        log = folder / "stalls-back.csv"
    # A card has no log, and older runs have none for the way back.
    has_log = log.exists() or not (reverse or exposure == "neither")
    flows = sum(flow.reverse == reverse for flow in trial.flows)
    needs_flows_from_samples = trial.probes and flows > 1 and not reverse
    return {
        "tester": {
            "stall_log": str(log) if has_log else None,
            "stamps": exposure,
            "epoch_ns": trial.epoch_ns,
            "queues": trial.queues,
        },
        "offset_ns": 0,
        "flows": flows,
        "flows_named_in": str(run.samples_file(trial.number)) if needs_flows_from_samples else None,
    }


def _attributed(run: Run, trial: Trial) -> tuple[Sequence[int], Sequence[int]]:
    return _native.attribute_each(run.latency_file(trial), latency_options(run, trial))


def added_ns(run: Run, trial: Trial) -> Floats:
    """For each of the trial's latencies, the most that the tester could have added to it."""
    added_ps, _ = _attributed(run, trial)
    return np.asarray(added_ps, np.float64) / 1e3


def touched(run: Run, trial: Trial) -> NDArray[np.bool_]:
    """For each of the trial's latencies, whether the tester could have lengthened it noticeably."""
    _, is_touched = _attributed(run, trial)
    return np.asarray(is_touched, bool)
