"""What an engine reports about its machine and its ports."""

from .model import Record
from .source import Source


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


class PciFacts(Record):
    address: str
    vendor: int
    device: int
    kernel_driver: str | None
    numa_node: int | None
    iommu_group: int | None
    interfaces: list[str]


class MemoryFacts(Record):
    """What a port's memory turned out to be, whatever was asked for."""

    page_size: int
    iommu_page_size: int | None
    numa_nodes: list[int]


class PortInfo(Record):
    name: str
    driver: str
    source: Source
    mac: list[int]
    link_bps: int | None
    has_wire: bool
    max_size: int
    tx_stamps: str
    rx_stamps: str
    features: list[str]
    pci: PciFacts | None
    memory: MemoryFacts | None
