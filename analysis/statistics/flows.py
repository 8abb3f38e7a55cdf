"""Each flow's latency, from a trial's stored samples."""

from collections.abc import Sequence
from pathlib import Path

from ...schema.trial import FlowResult, Trial
from .. import _native
from ..store.runs import Run
from .latencies import Latencies, analyse_latencies, less_offset, native_errors
from .stalls import latency_options


def back_file(samples: Path) -> Path:
    return samples.with_name("samples-back.npy")


def join_samples(parts: Sequence[Path]) -> None:
    """Moves the rows of several receivers into the first file, in order of arrival.

    No part goes before the whole is on the disk, and a second call ends what a kill cut short.
    """
    first = parts[0]
    partial, whole = first.with_suffix(".partial.npy"), first.with_suffix(".whole.npy")
    if not whole.exists():
        if not any(part.exists() for part in parts[1:]):
            return
        partial.unlink(missing_ok=True)
        try:
            with native_errors():
                _native.merge_by_arrival([part for part in parts if part.exists()], partial)
            partial.replace(whole)
        finally:
            partial.unlink(missing_ok=True)
    for part in parts[1:]:
        part.unlink(missing_ok=True)
    whole.replace(first)


def set_flow_latencies(flows: Sequence[FlowResult], found: Latencies) -> None:
    """`flows` are all those of the direction in which the latencies were `found`."""
    for flow, own in zip(flows, [found] if len(flows) == 1 else found.flows, strict=True):
        if own:
            flow.latency_ns = less_offset(own.measured, flow.offset_ns)
            flow.least_ns = less_offset(own.least, flow.offset_ns)


def add_flow_latencies(run: Run, trial: Trial) -> None:
    """Of the way back. The other flows get theirs in the passes of `add_statistics`."""
    flows = [flow for flow in trial.flows if flow.reverse]
    if not (file := back_file(run.samples_file(trial.number))).exists():
        return
    if found := analyse_latencies(file, latency_options(run, trial, reverse=True)):
        set_flow_latencies(flows, found)
        if not file.with_name("stalls-back.csv").exists():
            for flow in flows:
                flow.least_ns = None
