"""What the page size costs the forwarder: in the IOMMU, without one, and in the CPU's own TLB."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Annotated

from gaplab.experiments import (
    Forwarding,
    Lab,
    Run,
    Section,
    Setting,
    Trial,
    check_points,
    columns,
    disjoint_ports,
    sweep,
    trial_sections,
)

EXPERIMENT_KIND = "pages"
_MEMORY_PORTS = ["memory:in", "memory:out"]


def experiment(
    lab: Lab,
    pages: Annotated[Sequence[str], "Page sizes."] = ("4K", "2M", "1G"),
    sizes: Annotated[Sequence[int], "Of the frames, in bytes."] = (64, 1518),
    batches: Annotated[Sequence[int], "Frames in a batch."] = (8, 32),
    ring: Annotated[int, "Descriptors in a ring. A small ring fits into any TLB."] = 4096,
    duration: Annotated[str, "Of each trial."] = "1s",
) -> None:
    check_points(pages, sizes, batches)

    def settings(ports: Sequence[str], **port_labels: object) -> Iterator[Setting]:
        for page, size, batch in product(pages, sizes, batches):
            arguments = [f"pages={page}", f"ring={ring}"]
            if ports == _MEMORY_PORTS:
                # They make their own frames.
                arguments.append(f"size={size}")
            labels = {"pages": page, **port_labels, "frame_size": size, "batch_size": batch}
            yield Setting(ports, arguments, size, batch, labels=labels)

    series = ["frame_size", "batch_size"]
    with Forwarding(lab, duration, counts_misses=True) as forwarding:
        for start_forwarder in lab.testbed.forwarders:
            forwarder = start_forwarder()
            ports = disjoint_ports(forwarder)
            for setting in sweep(lab, settings(ports, iommu="no-iommu" not in ports[0])):
                forwarding.measure(forwarder, setting)
        forwarding.conclude("Forwarding between NICs, by page size", "pages", ["iommu", *series])
        for setting in sweep(lab, settings(_MEMORY_PORTS)):
            forwarding.measure(None, setting)
        forwarding.conclude("Forwarding in memory, with only the CPU's TLB", "pages", series)


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    return trial_sections("The trials", trials, columns.COUNTS)
