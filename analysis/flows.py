"""Each flow's latency, from a trial's stored samples."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..schema.trial import FlowResult, Trial
from .runs import Run, latency_of

FLOW_SHIFT = np.uint64(48)
"""In the samples, the flow's place in its direction lies above so many bits of `sequence`."""


def back_file(samples: Path) -> Path:
    return samples.with_name("samples-back.npy")


def join_samples(parts: Sequence[Path]) -> None:
    """Moves the rows of several receivers into the first file, in order of arrival."""
    if len(parts := [part for part in parts if part.exists()]) > 1:
        rows = np.concatenate([np.load(part) for part in parts])
        np.save(parts[0], rows[np.argsort(rows["received_ps"], kind="stable")])
        for part in parts[1:]:
            part.unlink()


def _flows_of(run: Run, trial: Trial, rows: NDArray[np.void]) -> NDArray[np.uint64]:
    names = rows["sequence"]
    if trial.probes:
        # A NIC's probe has only its number.
        arrived = np.asarray(run.samples(trial)["sequence"])
        numbers = arrived & ((np.uint64(1) << FLOW_SHIFT) - np.uint64(1))
        order = np.argsort(numbers)
        names = arrived[order[np.searchsorted(numbers, names, sorter=order)]]
    flows: NDArray[np.uint64] = names >> FLOW_SHIFT
    return flows


def add_flow_latencies(run: Run, trial: Trial) -> None:
    there = [flow for flow in trial.flows if not flow.reverse]
    if len(there) == 1:
        there[0].latency_ns, there[0].offset_ns = trial.latency_ns, trial.offset_ns
    elif there and trial.latency_ns:
        rows = run.stamped(trial)
        _add(there, rows, _flows_of(run, trial, rows))
    if (file := back_file(run.samples_file(trial.number))).exists():
        rows = np.load(file, mmap_mode="r")
        _add([flow for flow in trial.flows if flow.reverse], rows, rows["sequence"] >> FLOW_SHIFT)


def _add(flows: list[FlowResult], rows: NDArray[np.void], places: NDArray[np.uint64]) -> None:
    order = np.argsort(places.astype(np.uint16), kind="stable")
    ends = np.cumsum(np.bincount(places.astype(np.intp), minlength=len(flows)))
    for flow, own in zip(flows, np.split(order, ends[:-1]), strict=True):
        if len(own):
            flow.latency_ns = latency_of(rows[own], flow.offset_ns.value if flow.offset_ns else 0)
