"""The `dpdk:` port, on the system's DPDK."""

import os
from pathlib import Path

import pytest
from support import (
    HERE,
    RAN,
    finished,
    read_pcap,
    require_that,
    sequence_of,
    wait_for_line,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("dpdk")


def test_net_null_takes_the_exact_count():
    result = HERE.gaplab("send --port dpdk:net_null0 --rate max --count 1000003")
    assert (result["sent"], result["valid"]) == (1_000_003, True)


def test_net_memif_carries_frames_between_two_processes(wire):
    memif = "dpdk:net_memif0,socket=gaplab-test,role="
    capture = wire.start(f"capture --port {memif}server --count 50000 --out ours.pcap")
    wait_for_line(capture.stderr, "Opening")
    wire.gaplab(f"send --port {memif}client --rate 100kpps --count 50000 --size 200", status=RAN)
    assert finished(capture)["packets"] == 50_000
    frames = [frame for _, frame in read_pcap("ours.pcap")]
    assert [sequence_of(frame) for frame in frames] == list(range(50_000))
    assert {len(frame) for frame in frames} == {196}


def test_a_vector_driver_hands_over_the_last_few_frames(wire):
    """Asked for fewer than eight, it gives none."""
    guest = "dpdk:net_virtio_user0,path=link,server=1,vectorized=1,mrg_rxbuf=0,in_order=0"
    capture = wire.start(f"capture --port {guest} --count 1003 --duration 10s --out ours.pcap")
    wait_until(Path("link").exists)
    send = "send --port dpdk:net_vhost0,iface=link,client=1 --rate 2kpps --count 1003"
    wire.gaplab(send, status=RAN)
    assert finished(capture, RAN)["packets"] == 1003
    assert [sequence_of(frame) for _, frame in read_pcap("ours.pcap")] == list(range(1003))


def test_tcpdump_sees_what_dpdk_sends(wire):
    with wire.tcpdump("far", "far.pcap", 300):
        wire.gaplab("send --port dpdk:net_af_packet0,iface=near --rate max --count 300 --size 99")
    assert [len(frame) for _, frame in read_pcap("far.pcap")] == [95] * 300


@pytest.mark.slow
def test_it_uses_huge_pages_where_there_are_some_and_does_without():
    pool = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")
    require_that(os.access(pool, os.W_OK), "the pool of huge pages cannot be changed")
    before = pool.read_text()
    try:
        for pages, page_size in [(64, 2 << 20), (0, 4096)]:
            pool.write_text(str(pages))
            assert (
                HERE.gaplab("doctor --port dpdk:net_null0")["port"]["memory"]["page_size"]
                == page_size
            )
            assert HERE.gaplab("send --port dpdk:net_null0 --rate max --count 999")["sent"] == 999
    finally:
        pool.write_text(before)


def test_without_dpdk_the_error_says_how_to_get_it():
    hidden = os.environ | {"PKG_CONFIG_LIBDIR": "/nonexistent"}
    assert "libdpdk-dev" in HERE.refusal(
        "send --port dpdk:net_null0 --rate max --count 1", env=hidden
    )
