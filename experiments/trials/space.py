"""Whether the disks have room for a trial's samples."""

import shutil
from pathlib import Path

from ...analysis.store.runs import SAMPLE
from ...schema.errors import InputError
from .plan import TrialPlan, frames_of

# For the logs, the results and the report.
_RESERVE_BYTES = 8 << 20
# Asking another host takes a moment, which a small trial is not worth.
_WORTH_ASKING_BYTES = 64 << 20


def _require(place: str, wanted_bytes: float, free_bytes: int) -> None:
    needed_bytes = wanted_bytes + _RESERVE_BYTES
    if needed_bytes > free_bytes:
        raise InputError(
            f"The trial needs {needed_bytes / 1e6:,.0f} MB for its samples and logs, and {place} "
            f"has {free_bytes / 1e6:,.0f} MB free: shorten the trial, or make room."
        )


def require_room(plan: TrialPlan, folder: Path) -> None:
    if not plan.keeps_samples:
        return
    size = SAMPLE.itemsize * sum(frames_of(direction) or 0 for direction in plan.send.directions)
    # Several queues' samples are merged into a second file.
    copies = 2 if plan.send.traffic.queues > 1 else 1
    _require(str(folder), copies * size, shutil.disk_usage(folder).free)
    host = plan.open_path.endpoints.receiver.host
    if host.has_own_files and size > _WORTH_ASKING_BYTES:
        blocks, block_size = host.run("stat", "-f", "-c", "%a %S", host.spool).split()
        _require(f"{host.spool} on {host.name}", size, int(blocks) * int(block_size))
