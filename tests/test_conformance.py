"""One suite for every kind of port."""

import pytest
from links import Link
from support import require_locked_memory

from gaplab.experiments.testbeds.guest import IGB_PAIR, VIRTIO_PAIR
from gaplab.generators.hosts import Host

IN_NAMESPACE = {
    "packet": ("packet:near", "packet:far"),
    "xdp": ("xdp:near", "xdp:far"),
    "dpdk-af_packet": (
        "dpdk:net_af_packet0,iface=near",
        "dpdk:net_af_packet1,iface=far",
    ),
    "dpdk-ring": ("dpdk:net_ring0", "dpdk:net_ring0"),
}
IN_GUEST = {
    "vfio-igb": (("vfio", IGB_PAIR[0]), ("vfio", IGB_PAIR[1])),
    "vfio-virtio": (("vfio", VIRTIO_PAIR[0]), ("vfio", VIRTIO_PAIR[1])),
    "dpdk-pci": (("dpdk", IGB_PAIR[0]), ("dpdk", IGB_PAIR[1])),
}


@pytest.fixture(
    params=[
        "sim",
        *(pytest.param(name, marks=pytest.mark.real_time) for name in IN_NAMESPACE),
        *(pytest.param(name, marks=[pytest.mark.real_time, pytest.mark.slow]) for name in IN_GUEST),
    ]
)
def link(request):
    if request.param in IN_GUEST:
        return request.getfixturevalue("guest").link(*IN_GUEST[request.param])
    if request.param in IN_NAMESPACE:
        wire = request.getfixturevalue("wire")
        if request.param == "xdp":
            require_locked_memory()
            wire.shell("ip link set near mtu 3000; ip link set far mtu 3000")
        return Link(*IN_NAMESPACE[request.param], Host(wire.prefix))
    return Link("sim:10G", "sim:10G", simulation={"ports": [{"to": 1}, {"to": 0}]})


def test_a_port_conforms(link, subtests):
    with link.opened(max_size=9018) as opened:
        for size in (64, 65, 1518, min(port.max_size for port in opened.ports), 64):
            with subtests.test("frames arrive whole and in order, across ring wraps", size=size):
                done = opened.exchange(5000 if size < 2000 else 300, size)
                assert not any(
                    port.missed or port.crc_errors or port.tx_errors for port in done.counters
                )
        with subtests.test("a lone frame is not held back"):
            opened.exchange(1)
        with subtests.test("paced frames go one at a time"):
            opened.exchange(700, rate="2kpps")
        with subtests.test("the receiver may have a core of its own"):
            opened.exchange(400, receiver_cpu=0)
        if len(opened.ports) == 2:
            with subtests.test("the far end can reflect"):
                opened.exchange(3000, 100, reflect=True)
    with subtests.test("it opens again"), link.opened() as opened:
        opened.exchange(10)
