"""What a stored run keeps about its machine, whatever becomes of the engine's protocol."""

from .model import Record


class HostFacts(Record):
    kernel: str | None
    cpu: str | None
    cpus: list[int]
    virtual_machine: bool
    governor: str | None
    clock_source: str | None
    tsc_hz: float
    invariant_tsc: bool
    numa_nodes: int
    iommu: bool
    free_huge_pages: dict[int, int]
    dpdk: str | None
    raw_sockets: bool
    boot_id: str | None = None
    """Hosts that have the same one have one kernel, and one clock."""
    node_cpus: dict[int, list[int]] = {}
    isolated_cpus: list[int] = []
    irq_cpus: dict[int, int] = {}
    """How many interrupts each CPU may be given."""
