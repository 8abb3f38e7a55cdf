"""Which samples a trial stores, and whether the disks have room for them."""

import math
import shutil
from pathlib import Path

from ...analysis.store.runs import SAMPLE
from ...generators.hosts import Host
from ...generators.plan import SendPlan
from ...schema.errors import InputError

# Where probes have the latency, the other frames give only gap statistics. For so many that is cheap.
_FEW_FRAMES = 250_000
# For the logs, the results and the report.
_RESERVE_BYTES = 8 << 20
# Asking another host takes a moment, which a small trial is not worth.
_WORTH_ASKING_BYTES = 64 << 20


def _frames(plan: SendPlan) -> float | None:
    """None where only the trial will show it."""
    traffic = plan.traffic
    pps = plan.rate_pps or (plan.line_rate_pps if plan.port.has_wire else None) or math.inf
    frames = min(traffic.count or math.inf, pps * (traffic.duration or math.inf))
    return frames if math.isfinite(frames) else None


def needs_all_samples(plan: SendPlan, has_probes: bool) -> bool:
    # A probe has only its number, so its flow is looked up among the samples.
    return not has_probes or len(plan.streams) > 1 or (_frames(plan) or math.inf) <= _FEW_FRAMES


def require_room(plan: SendPlan, folder: Path, receiver: Host) -> None:
    frames = sum(_frames(direction) or 0 for direction in (plan, plan.back) if direction)
    size = frames * SAMPLE.itemsize
    # Several queues' samples are merged into a second file.
    needs = [(str(folder), size * min(2, plan.traffic.queues), shutil.disk_usage(folder).free)]
    if receiver.has_own_files and size > _WORTH_ASKING_BYTES:
        blocks, block_size = receiver.run("stat", "-f", "-c", "%a %S", receiver.spool).split()
        needs.append((f"{receiver.spool} on {receiver.name}", size, int(blocks) * int(block_size)))
    for place, wanted, free in needs:
        if wanted + _RESERVE_BYTES > free:
            raise InputError(
                f"The trial needs {(wanted + _RESERVE_BYTES) / 1e6:,.0f} MB for its samples and "
                f"logs, and {place} has {free / 1e6:,.0f} MB free: shorten the trial, or make room."
            )
