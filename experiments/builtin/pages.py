"""What the page size costs the forwarder: in the IOMMU, without one, and in the CPU's own TLB."""

from collections.abc import Sequence
from itertools import product

from gaplab.experiments.forwarding import Forwarding, Setting, disjoint_ports
from gaplab.experiments.lab import Lab
from gaplab.experiments.sweeps import sweep


def experiment(
    lab: Lab,
    pages: Sequence[str] = ("4K", "2M", "1G"),
    sizes: Sequence[int] = (64, 1518),
    batches: Sequence[int] = (8, 32),
    ring: int = 4096,
    duration: str = "1s",
) -> None:
    """The ring is large by default, since a small one fits into any TLB."""

    def settings(ports: Sequence[str], *more: str, **labels: object) -> list[Setting]:
        return [
            Setting(
                ports,
                [f"pages={page}", f"ring={ring}", *(one.format(size=size) for one in more)],
                size,
                batch,
                labels={"pages": page, **labels, "frame_size": size, "batch_size": batch},
            )
            for page, size, batch in product(pages, sizes, batches)
        ]

    with Forwarding(lab, duration, counts_misses=True) as forwarding:
        for forwarder in (start() for start in lab.testbed.forwarders):
            ports = disjoint_ports(forwarder)
            for setting in sweep(lab, settings(ports, iommu="no-iommu" not in ports[0])):
                forwarding.measure(forwarder, setting)
        series = ["iommu", "frame_size", "batch_size"]
        forwarding.conclude("Forwarding between NICs, by page size", "pages", series)
        for setting in sweep(lab, settings(["memory:in", "memory:out"], "size={size}")):
            forwarding.measure(None, setting)
        forwarding.conclude("Forwarding in memory, with only the CPU's TLB", "pages", series[1:])
