"""The forwarder's speed by its driver's batches, rings, prefetching and interrupts.

It varies one thing at a time, from batches of 32 with prefetching and polling.
"""

from collections.abc import Sequence
from typing import Annotated

from gaplab.experiments import (
    Forwarding,
    Lab,
    Run,
    Section,
    Setting,
    Trial,
    columns,
    disjoint_ports,
    sweep,
    trial_sections,
)

EXPERIMENT_KIND = "driver"


def experiment(
    lab: Lab,
    batches: Annotated[Sequence[int], "Frames in a batch."] = (1, 4, 16, 32, 64, 256),
    rings: Annotated[Sequence[int], "Descriptors in a ring."] = (64, 256, 1024, 4096),
    interrupts: Annotated[Sequence[str], "The least time between two interrupts."] = (
        "0us",
        "50us",
        "200us",
    ),
    size: Annotated[int, "Of the frames, in bytes."] = 64,
    duration: Annotated[str, "Of each trial."] = "1s",
) -> None:
    forwarder = lab.testbed.forwarder()
    ports = disjoint_ports(forwarder)

    def setting(labels: dict[str, object], *arguments: str, batch: int = 32) -> Setting:
        return Setting(ports, arguments, size, batch, labels=labels)

    with_interrupts = [
        setting({"waiting": f"interrupts, {interval}"}, f"interrupts={interval}")
        for interval in interrupts
    ]
    studies = {
        "batch_size": [setting({"batch_size": batch}, batch=batch) for batch in batches],
        "ring_size": [setting({"ring_size": ring}, f"ring={ring}") for ring in rings],
        "prefetch": [setting({"prefetch": state}, f"prefetch={state}") for state in ("on", "off")],
        "waiting": [setting({"waiting": "polling"}), *with_interrupts],
    }
    with Forwarding(lab, duration) as forwarding:
        for name, settings in studies.items():
            for point in sweep(lab, settings):
                forwarding.measure(forwarder, point)
            forwarding.conclude(f"Forwarding by {name.replace('_', ' ')}", x=name)


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    return trial_sections("The trials", trials, columns.COUNTS)
