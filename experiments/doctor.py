"""`gaplab doctor`: what this machine can do, and what to change where it cannot."""

from collections.abc import Iterator
from typing import Literal

from ..generators.plan import SendPlan, one_way
from ..generators.process import Engine
from ..generators.protocol import Feature, HostFacts, PortInfo, PortOptions, PortRequest
from ..generators.reports import sending_of
from ..schema.errors import GaplabError
from ..schema.model import Record
from ..schema.progress import Progress
from ..schema.quantities import show_bps, show_time
from ..schema.traffic import Traffic
from ..schema.verdict import Thresholds
from .testbeds import open_testbed

_LISTENING_S, _HARMLESS_NS = 0.5, 10_000


class Check(Record):
    name: str
    status: Literal["ok", "advice"]
    found: str
    remedy: str | None = None


class Diagnosis(Record):
    host: HostFacts
    port: PortInfo | None
    checks: list[Check]


def _check(name: str, good: object, found: str, remedy: str) -> Check:
    if good:
        return Check(name=name, status="ok", found=found)
    return Check(name=name, status="advice", found=found, remedy=remedy)


def _host_checks(host: HostFacts) -> Iterator[Check]:
    yield _check(
        "cores",
        len(host.cpus) > 1,
        f"{len(host.cpus)} of {host.cpu or 'an unknown CPU'}",
        "Use two or more, so that the generator has one to itself.",
    )
    yield _check(
        "bare metal",
        not host.virtual_machine,
        "a virtual machine" if host.virtual_machine else "yes",
        "Expect stalls of up to milliseconds; for final figures use a physical machine.",
    )
    yield _check(
        "cycle counter",
        host.invariant_tsc,
        f"{host.tsc_hz / 1e6:.3f} MHz as measured, {'' if host.invariant_tsc else 'not '}invariant",
        "Use a CPU with an invariant TSC, or have the hypervisor pass it through.",
    )
    yield _check(
        "kernel clock",
        host.clock_source in ("tsc", "arch_sys_counter"),
        host.clock_source or "unknown",
        "Boot with clocksource=tsc, which makes stamps finer and cheaper.",
    )
    yield _check(
        "CPU governor",
        host.governor in (None, "performance"),
        host.governor or "none",
        "Run `sudo cpupower frequency-set -g performance`.",
    )
    cpu = max(host.isolated_cpus or host.cpus)
    yield _check(
        "isolation",
        host.isolated_cpus,
        f"CPUs {', '.join(map(str, host.isolated_cpus))}"
        if host.isolated_cpus
        else "no CPU is isolated",
        f"Boot with isolcpus={cpu} nohz_full={cpu} rcu_nocbs={cpu}, and give --cpu {cpu}.",
    )
    yield _check(
        "interrupts",
        not host.irq_cpus.get(cpu),
        f"{host.irq_cpus.get(cpu, 0)} may come to CPU {cpu}",
        "Stop irqbalance, and boot with irqaffinity=0 or write 0 to /proc/irq/*/smp_affinity_list.",
    )
    yield _check(
        "NUMA",
        host.numa_nodes == 1,
        f"{host.numa_nodes} nodes" if host.numa_nodes > 1 else "1 node",
        "Give --cpu a core on the NIC's node; `doctor --port` says which.",
    )
    yield _check(
        "raw sockets",
        host.raw_sockets,
        "allowed" if host.raw_sockets else "not allowed",
        "Use sudo for packet: ports. The demo needs none.",
    )
    yield _check(
        "DPDK",
        host.dpdk,
        host.dpdk or "not installed",
        "For dpdk: ports, run `sudo apt install libdpdk-dev gcc pkg-config`.",
    )
    free = sum(size * pages for size, pages in host.free_huge_pages.items())
    yield _check(
        "huge pages",
        free,
        f"{free >> 20} MiB free",
        "Optional, but faster with a real NIC: `sudo sysctl vm.nr_hugepages=128`.",
    )
    yield _check(
        "IOMMU",
        host.iommu,
        "on" if host.iommu else "none",
        "To take a NIC from the kernel safely, boot with intel_iommu=on or amd_iommu=on.",
    )


def _veth_check() -> Check:
    try:
        with open_testbed("veth"):
            return Check(name="veth lab", status="ok", found="can be built")
    except GaplabError as error:
        return Check(name="veth lab", status="advice", found="cannot be built", remedy=str(error))


def _stall_check(engine: Engine, cpu: int) -> Check:
    """Paces frames into plain memory, and sees how often the core is taken away meanwhile."""
    (port,) = engine.open([PortRequest(name="memory:doctor,ring=64")])
    plan = SendPlan(Traffic(rate="500pps", duration=_LISTENING_S), port, Thresholds(), cpus=(cpu,))
    sent = sending_of(engine.run(one_way(plan.job()), Progress(quiet=True), "")).report
    return _check(
        "stalls",
        sent.longest_stall_ns < _HARMLESS_NS,
        f"{sent.stalls / _LISTENING_S:,.0f} a second on CPU {cpu}, "
        f"up to {show_time(sent.longest_stall_ns, 3)}",
        "Follow the advice above, add a standby core, or use a method that the NIC keeps: crc-gap.",
    )


def _flow_control_check(port: PortInfo) -> Check:
    interface = port.name.partition(":")[2].partition(",")[0]
    obeys = Feature.OBEYS_PAUSE in port.features
    return _check(
        "flow control",
        not obeys,
        "on" if obeys else "off",
        f"Run `sudo ethtool -A {interface} autoneg off rx off tx off`.",
    )


def _port_checks(port: PortInfo, host: HostFacts) -> Iterator[Check]:
    yield _flow_control_check(port)
    if port.pci and (near := host.node_cpus.get(port.pci.numa_node or 0)):
        found = f"node {port.pci.numa_node or 0}"
        yield _check(
            "the NIC's node",
            max(host.cpus) in near,
            found,
            f"Give --cpu {max(near)}, which is on it.",
        )
    speed = show_bps(port.link_bps) if port.link_bps else "no stated speed"
    yield _check(
        port.name,
        port.has_wire,
        f"{port.driver}, {speed}, frames up to {port.max_size} B, {port.rx_stamps} receive stamps",
        "It has no wire: its speed is nominal, and results describe software.",
    )


def doctor(port: str | None = None, *, force: bool = False) -> Diagnosis:
    """Checks this machine and, if one is named, opens a port. It sends nothing."""
    with Engine() as engine:
        host = engine.describe()
        stalls = _stall_check(engine, max(host.isolated_cpus or host.cpus))
        options = PortOptions(force=force)
        info = engine.open([PortRequest(name=port, options=options)])[0] if port else None
    checks = [
        *_host_checks(host),
        stalls,
        _veth_check(),
        *(_port_checks(info, host) if info else ()),
    ]
    return Diagnosis(host=host, port=info, checks=checks)
