"""`gaplab doctor`: what this machine can do, and what to change where it cannot."""

from collections.abc import Iterator
from typing import Literal

from ..generators.process import Engine
from ..schema.errors import GaplabError
from ..schema.host import HostFacts, PortInfo
from ..schema.model import Record
from ..schema.quantities import show_bps
from .testbeds import open_testbed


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


def _port_checks(port: PortInfo) -> Iterator[Check]:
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
        info = engine.open([{"name": port, "options": {"force": force}}])[0] if port else None
    checks = [*_host_checks(host), _veth_check(), *(_port_checks(info) if info else ())]
    return Diagnosis(host=host, port=info, checks=checks)
