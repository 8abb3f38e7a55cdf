"""Our own drivers against QEMU's NICs, Linux's drivers and stock DPDK."""

import json
import subprocess
import sys

import pytest
from links import Link
from support import HERE, RAN, require, wait_for_line

import gaplab
from gaplab.experiments.testbeds.guest import IGB_PAIR, VIRTIO_PAIR, start_guest
from gaplab.generators import protocol
from gaplab.generators.plan import one_way
from gaplab.generators.process import Engine

pytestmark = [pytest.mark.real_time, pytest.mark.slow]

(IGB, OTHER_IGB), (VIRTIO, VIRTIO_S_IGB) = IGB_PAIR, VIRTIO_PAIR


def exchange(link, frames, receiver_cpu=None):
    """In parts that fit a receive ring, so that a slow receiver loses none. Returns the interrupts."""
    # Linux spreads the flows over its queues, and QEMU lets frames overtake those that it holds.
    in_order = None if link.far.startswith("packet:") or receiver_cpu is not None else True
    with link.opened() as opened:
        assert {port.source for port in opened.ports} == {"emulated"}
        reports = [
            opened.exchange(4000, 64 + 7 * part, receiver_cpu=receiver_cpu, in_order=in_order)
            for part in range(frames // 4000)
        ]
    return sum(report.counters[1].interrupts for report in reports)


PAIRS = {
    "igb-igb": (("vfio", IGB), ("vfio", OTHER_IGB)),
    "virtio-igb": (("vfio", VIRTIO), ("vfio", VIRTIO_S_IGB)),
    "igb-linux": (("vfio", IGB), ("packet", OTHER_IGB)),
    "virtio-linux": (("vfio", VIRTIO), ("packet", VIRTIO_S_IGB)),
    "igb-dpdk": (("vfio", IGB), ("dpdk", OTHER_IGB)),
    "virtio-dpdk": (("vfio", VIRTIO), ("dpdk", VIRTIO_S_IGB)),
}


@pytest.mark.parametrize(
    ("pair", "backwards"),
    [(pair, way) for way in (False, True) for pair in PAIRS if (pair, way) != ("igb-igb", True)],
)
def test_polling_drivers_exchange_frames(guest, pair, backwards):
    # Every pair exchanges 100,000 or more.
    frames = 100_000 if pair == "igb-igb" else 52_000
    assert exchange(guest.link(*PAIRS[pair][:: -1 if backwards else 1]), frames) == 0


@pytest.mark.parametrize(
    ("near", "far"),
    [
        (("vfio", IGB), ("vfio,ring=4096,pages=4K,interrupts=50us", OTHER_IGB)),
        (("vfio", VIRTIO_S_IGB), ("vfio,interrupts", VIRTIO)),
    ],
)
def test_interrupts_wake_an_unprivileged_receiver(guest, near, far):
    assert exchange(guest.link(near, far, guest.unprivileged), 100_000, receiver_cpu=0) > 1


def kill_in_mid_run(guest, link):
    with link.opened() as opened:
        job = one_way(opened.plan(duration="60s").job())
    commands = [
        protocol.Open(ports=[protocol.PortRequest(name=name) for name in (link.near, link.far)]),
        protocol.Submit(job=job),
        protocol.Start(job=1),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    say_pid = (*guest.host.prefix, "sh", "-c", f"echo $$; exec {guest.host.engine}")
    with subprocess.Popen(say_pid, **pipes) as engine:
        pid = int(engine.stdout.readline())
        engine.stdin.writelines(
            json.dumps({"id": number, **command.to_dict()}) + "\n"
            for number, command in enumerate(commands)
        )
        wait_for_line(engine.stdout, '"running"')
        guest.shell(f"kill -9 {pid}")
        assert engine.wait(60) == 128 + 9


@pytest.mark.parametrize("pair", ["igb-igb", "virtio-igb"])
def test_the_nics_work_again_after_the_engine_was_killed(guest, pair):
    link = guest.link(*PAIRS[pair])
    kill_in_mid_run(guest, link)
    with link.opened() as opened:
        opened.discard_stale()
    exchange(link, 100_000)


def test_flows_spread_over_several_queues_and_come_back_on_as_many(guest):
    link = guest.link(("vfio", IGB), ("vfio,queues=4,prefetch=off", OTHER_IGB))
    with link.opened() as opened:
        # Only several queues can change the order.
        opened.exchange(2000, reflect=True, in_order=False)


@pytest.mark.parametrize(("pages", "size", "node"), [("4K", 4096, 1), ("2M", 2 << 20, 0)])
def test_memory_is_confirmed_to_be_what_was_asked_for(guest, pages, size, node):
    link = guest.link((f"vfio,pages={pages},node={node}", IGB), ("vfio", OTHER_IGB))
    with link.opened() as opened:
        asked, default = (port.memory for port in opened.ports)
        assert (asked.page_size, asked.iommu_page_size, asked.numa_nodes) == (size, size, [node])
        assert (default.page_size, default.numa_nodes) == (2 << 20, [1])
        opened.exchange(1000, 1518)


@pytest.mark.parametrize(
    ("port", "words"),
    [
        (f"vfio:{IGB},pages=1G", "too few free 1024 MiB pages"),
        (f"vfio:{IGB},pages=4K,node=5", "choose another node"),
        (f"vfio:{IGB},no-iommu", "behind an IOMMU"),
        (f"vfio:{IGB},ring=8192", "at most 4096"),
        (f"vfio:{IGB},pagez=4K", "it has queues, ring"),
        ("vfio:0000:00:1f.2", "no driver for 0000:00:1f.2 \\(8086:2922\\)"),
    ],
)
def test_impossible_ports_are_refused(guest, port, words):
    guest.port("vfio", IGB)
    with pytest.raises(gaplab.InputError, match=words), Link(port, port, guest.host).opened():
        pass


def test_ports_lists_each_nic_with_its_node_group_and_capabilities(guest):
    guest.port("vfio", IGB)
    nics = {nic.pci.address: nic for nic in gaplab.ports(host=guest.host).nics if nic.pci}
    assert [nics[address].pci.numa_node for address in IGB_PAIR] == [0, 1]
    assert len({nic.pci.iommu_group for nic in nics.values()}) == 4
    assert (nics[IGB].driver, nics[IGB].ports) == ("vfio-pci", [f"vfio:{IGB}", f"dpdk:{IGB}"])
    assert (nics[IGB].chip, nics[VIRTIO].chip) == ("82576", "virtio-net")
    assert "stamp-latch" in nics[IGB].features


def test_unbind_puts_back_what_bind_took_away(guest):
    name = guest.port("packet", IGB).removeprefix("packet:")
    show = """
        ip -br address show lab0 scope global | cut -c30-; ip -br link show lab0 | awk '{print $3}'
        cat /sys/class/net/lab0/mtu; ip route | sed 's/ linkdown//'
    """
    guest.shell(
        f"""
        ip link set {name} down
        ip link set {name} name lab0 mtu 4000 address 02:00:00:00:00:77 up
        ip address add 198.18.0.1/24 dev lab0
        ip route add default via 198.18.0.254
        """
    )
    before = guest.shell(show)
    with pytest.raises(gaplab.InputError, match="default route"):
        gaplab.bind("lab0", host=guest.host)
    with pytest.raises(gaplab.InputError, match="sudo"):
        gaplab.bind("lab0", force=True, host=guest.unprivileged)
    assert gaplab.bind("lab0", force=True, host=guest.host).kernel_driver == "vfio-pci"
    port = f"vfio:{IGB}"
    with pytest.raises(gaplab.InputError, match="may not use"):
        Link(port, port, guest.unprivileged).opened().__enter__()
    with Link(port, port, guest.host).opened(), pytest.raises(gaplab.InputError, match="in use"):
        gaplab.unbind(IGB, host=guest.host)
    assert gaplab.unbind(IGB, host=guest.host).interfaces == ["lab0"]
    assert guest.shell(show) == before
    guest.shell("ip address flush dev lab0; ip link set lab0 mtu 1500")


def test_without_an_iommu_only_huge_pages_work_and_only_on_request():
    require("qemu-system-x86_64")
    with start_guest(iommu=False) as host:
        with pytest.raises(gaplab.InputError, match="--no-iommu"):
            gaplab.bind(IGB, host=host)
        for address in IGB_PAIR:
            gaplab.bind(address, no_iommu=True, host=host)

        def link(arguments):
            return Link(f"vfio:{IGB},{arguments}", f"vfio:{OTHER_IGB},{arguments}", host)

        for arguments, words in [("", "No IOMMU guards"), ("no-iommu,pages=4K", "may move 4 KiB")]:
            with pytest.raises(gaplab.InputError, match=words), link(arguments).opened():
                pass
        with link("no-iommu,ring=2048").opened() as opened:
            assert opened.ports[0].memory.iommu_page_size is None
            opened.exchange(5000, 1518)


REMAP_REGISTERS = f"""
import os
config = os.open("/sys/bus/pci/devices/{VIRTIO}/config", os.O_RDWR)
(command,) = os.pread(config, 1, 4)
for turn in range(4000):
    os.pwrite(config, bytes([command | 2 if turn % 2 else command & ~2]), 4)
"""


def test_the_guest_survives_remapped_registers_and_a_crash_names_its_cause():
    require("qemu-system-x86_64")
    with start_guest() as host:
        # Each reset of a NIC does this once. The other CPU is kept busy with its timer.
        nap = "taskset 1 sh -c 'while sleep 0.001; do :; done' >/dev/null &"
        host.run(
            "sh", "-c", f'{nap} taskset 2 "$0" -Sc "$1" && kill $!', sys.executable, REMAP_REGISTERS
        )
        for command in ("echo c > /proc/sysrq-trigger", "true"):
            with pytest.raises(
                gaplab.GaplabError, match=r"The guest has stopped: .*sysrq triggered crash"
            ):
                host.run("sh", "-c", command)


def test_users_get_the_guest_as_a_testbed():
    require("qemu-system-x86_64")
    result = HERE.gaplab(
        "calibrate loopback --testbed qemu --rate 500pps --duration 1s", status=RAN
    )
    assert result["source"] == "emulated"
    assert result["trials"][-1]["packets"]["lost"] == 0


@pytest.mark.parametrize("setting", ["on", "off"])
def test_flow_control_is_checked_as_ethtool_shows_it(guest, setting):
    port = guest.port("packet", IGB_PAIR[0])
    guest.port("packet", IGB_PAIR[1])
    name = port.removeprefix("packet:")
    guest.shell(f"ethtool -A {name} autoneg off rx {setting} tx off")
    assert ["RX:", setting] in map(str.split, guest.shell(f"ethtool -a {name}").splitlines())
    with Engine(guest.host) as engine:
        assert ("obeys-pause" in engine.open([protocol.PortRequest(name=port)])[0].features) == (
            setting == "on"
        )
