"""Whether the tester has changed what it measured: by a stall, its catch-up, or its send call."""

import csv
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...schema.enums import ReasonCode
from ...schema.quantities import show_time
from ...schema.statistics import Distribution
from ...schema.trial import MissingRun, RawTrial, Trial
from ...schema.verdict import Reason

# A change is material beyond this share of a figure, and for a latency also beyond a least time.
_MATERIAL_SHARE = 0.1
_MATERIAL_NS, _MATERIAL_IN_HARDWARE_NS = 10_000, 1_000
_FEW_SAMPLES = 0.01
# Standard deviations by which loss that has nothing to do with us may gather where we catch up.
_CHANCE = 3
STALL_REMEDY = "run it again, give the generator a quiet core with --cpu, or lower the rate"


def _is_material(change_ns: float, figure_ns: float, trial: Trial) -> bool:
    least_ns = _MATERIAL_IN_HARDWARE_NS if trial.probes else _MATERIAL_NS
    return change_ns > max(least_ns, _MATERIAL_SHARE * abs(figure_ns))


def latency_reasons(trial: Trial) -> Iterator[Reason]:
    """Gives one reason at most."""
    latencies: list[tuple[str, Distribution | None, Distribution | None]]
    latencies = [("", trial.latency_ns, trial.tail.least_ns if trial.tail else None)]
    latencies += [(f" of {flow.name}", flow.latency_ns, flow.least_ns) for flow in trial.flows]
    figures = {"p99": "p99", "mean": "mean"}
    # Bursts give few distinct latencies, and a handful of packets can tip the median to the next.
    count = trial.latency_ns.count if trial.latency_ns else 0
    if trial.tail and trial.tail.touched > _FEW_SAMPLES * count:
        figures["p50"] = "median"
    for whose, shown, least in latencies:
        for field, name in figures.items() if shown and least else ():
            shown_ns, least_ns = getattr(shown, field), getattr(least, field)
            if _is_material(shown_ns - least_ns, least_ns, trial):
                problem = (
                    f"The tester stalled for up to {show_time(trial.longest_stall_ns, 3)}, and that "
                    f"may have raised the {name} latency{whose} from {show_time(least_ns, 3)} to "
                    f"{show_time(shown_ns, 3)}"
                )
                yield Reason(code=ReasonCode.STALL, problem=problem, remedy=STALL_REMEDY)
                return


@dataclass
class CatchUp:
    """From frame `first` to frame `last`, the sender made up for so much time."""

    first: int
    last: int
    gained_ns: int


def read_catch_ups(log: Path, queues: int) -> list[CatchUp]:
    """Each queue's in order, numbered as that queue numbers its frames."""
    points: list[list[tuple[int, int]]] = [[] for _ in range(queues)]
    with log.open(encoding="utf-8", newline="") as lines:
        for _, sequence, _, lateness in csv.reader(row for row in lines if row[:7] == "behind,"):
            number, queue = divmod(int(sequence), queues)
            points[queue].append((number, int(lateness)))
    catch_ups: list[CatchUp] = []
    for curve in points:
        was_falling = False
        for (first, before), (last, after) in pairwise(sorted(curve, key=lambda point: point[0])):
            if after < before and was_falling:
                catch_ups[-1].last = last
                catch_ups[-1].gained_ns += before - after
            elif after < before:
                catch_ups.append(CatchUp(first, last, before - after))
            was_falling = after < before
    return catch_ups


def loss_by_catching_up(
    catch_ups: Sequence[CatchUp], missing: Sequence[MissingRun] | None, sent: int, rate_pps: float
) -> float:
    """How many packets the device may have dropped only because the sender was catching up.

    A catch-up offers as many extra frames as fit into the time that it gains, and cannot cost
    more. It costs them while it lasts, or while the queue that it has built is still long.
    """
    extra = np.array([math.ceil(part.gained_ns / 1e9 * rate_pps) for part in catch_ups])
    if missing is None or not catch_ups:
        return float(extra.sum())
    if not missing:
        return 0
    starts = np.array([part.first + 1 for part in catch_ups])
    ends = np.array([2 * part.last - part.first + 1 for part in catch_ups])
    ends = np.minimum(ends, np.r_[starts[1:], sent])
    totals = np.cumsum([run.missing for run in missing])
    edges = [edge for run in missing for edge in (run.first, run.last + 1)]
    missing_before = np.c_[np.r_[0, totals[:-1]], totals].ravel()
    inside = np.interp(ends, edges, missing_before) - np.interp(starts, edges, missing_before)
    frames_inside = (ends - starts).sum()
    usual = frames_inside * (totals[-1] - inside.sum()) / max(1, sent - frames_inside)
    unusual = inside.sum() - usual - _CHANCE * math.sqrt(max(0, usual))
    return float(max(0, min(unusual, np.minimum(inside, extra).sum())))


def loss_reasons(raw: RawTrial, folder: Path) -> Iterator[Reason]:
    trial = raw.trial
    back = [flow for flow in trial.flows if flow.reverse]
    directions = [
        ("stalls.csv", raw.missing, [trial.packets], trial.rate_pps),
        (
            "stalls-back.csv",
            raw.missing_back,
            [flow.packets for flow in back],
            sum(flow.rate_pps or 0 for flow in back),
        ),
    ]
    for name, missing, accounts, rate_pps in directions:
        lost, sent = sum(part.lost for part in accounts), sum(part.sent for part in accounts)
        if not (lost and rate_pps and (folder / name).exists()):
            continue
        catch_ups = read_catch_ups(folder / name, trial.queues)
        ours = min(lost, loss_by_catching_up(catch_ups, missing, sent, rate_pps / trial.queues))
        if ours > _MATERIAL_SHARE * lost:
            problem = (
                f"The tester stalled for up to {show_time(trial.longest_stall_ns, 3)}, and its "
                f"catch-up may have caused {math.ceil(ours):,} of the {lost:,} losses"
            )
            yield Reason(code=ReasonCode.STALL, problem=problem, remedy=STALL_REMEDY)


def send_call_reasons(raw: RawTrial, trial: Trial) -> Iterator[Reason]:
    """A device that works inside our send call holds the next frame back, and so never queues."""
    quickest, latency = trial.raw_latency_ns, trial.latency_ns
    if not (raw.send_call_ns and quickest and latency) or quickest.min > raw.send_call_ns:
        return
    hidden_ns = raw.frames_ahead * latency.min
    if _is_material(hidden_ns, latency.p99, trial):
        problem = (
            "The device forwards inside the tester's send call, so it slows the sender where it "
            f"would have queued, which hides some {show_time(hidden_ns, 2)} of latency"
        )
        remedy = (
            "give the device a core of its own (for a namespace: as root, with own_core = true), "
            "or use CBR"
        )
        yield Reason(code=ReasonCode.SHARED_CORE, problem=problem, remedy=remedy)
