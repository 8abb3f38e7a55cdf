"""The `dpdk:` port, on the system's DPDK."""

import os
from pathlib import Path

import pytest
from support import HERE, RAN, finished, read_pcap, sequence_of, wait_for_line

from gaplab.generators.plan import SendPlan, limit
from gaplab.generators.process import Engine
from gaplab.schema.progress import Progress
from gaplab.schema.traffic import Traffic
from gaplab.schema.verdict import Thresholds

pytestmark = pytest.mark.usefixtures("dpdk")


def test_net_null_takes_the_exact_count():
    result = HERE.gaplab("send --port dpdk:net_null0 --rate max --count 1000003")
    assert (result["sent"], result["valid"]) == (1_000_003, True)


@pytest.mark.parametrize("receiver_cpu", [None, 0])
def test_net_ring_brings_every_packet_back(receiver_cpu):
    with Engine() as engine:
        (port,) = engine.open([{"name": "dpdk:net_ring0"}])
        # A second job finds the buffers as the first left them.
        for size in (1000, 64):
            plan = SendPlan(Traffic(rate="max", count=300_000, size=size), port, Thresholds())
            receive = {"port": 0, "cpu": receiver_cpu, "limit": limit(None, None), "quiet_ns": 5e9}
            job = {
                "send": plan.job(),
                "receive": receive | {"keep": {"what": "trial", "tag": plan.tag}},
            }
            got = engine.run(job, Progress(quiet=True)).receive
            assert (got.received, got.duplicates, got.reordered, got.foreign) == (300_000, 0, 0, 0)


def test_net_memif_carries_frames_between_two_processes(wire):
    memif = "dpdk:net_memif0,socket=gaplab-test,role="
    capture = wire.start(f"capture --port {memif}server --count 50000 --out ours.pcap")
    wait_for_line(capture.stderr, "Opening")
    wire.gaplab(f"send --port {memif}client --rate 100kpps --count 50000 --size 200", status=RAN)
    assert finished(capture)["packets"] == 50_000
    frames = [frame for _, frame in read_pcap("ours.pcap")]
    assert [sequence_of(frame) for frame in frames] == list(range(50_000))
    assert {len(frame) for frame in frames} == {196}


def test_tcpdump_sees_what_dpdk_sends(wire):
    with wire.tcpdump("far", "far.pcap", 300):
        wire.gaplab("send --port dpdk:net_af_packet0,iface=near --rate max --count 300 --size 99")
    assert [len(frame) for _, frame in read_pcap("far.pcap")] == [95] * 300


def test_it_uses_huge_pages_where_there_are_some_and_does_without():
    pool = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")
    before = pool.read_text()
    try:
        for pages, page_size in [(64, 2 << 20), (0, 4096)]:
            pool.write_text(str(pages))
            assert HERE.gaplab("doctor --port dpdk:net_null0")["port"]["page_size"] == page_size
            assert HERE.gaplab("send --port dpdk:net_null0 --rate max --count 999")["sent"] == 999
    finally:
        pool.write_text(before)


def test_without_dpdk_the_error_says_how_to_get_it():
    hidden = os.environ | {"PKG_CONFIG_LIBDIR": "/nonexistent"}
    assert "libdpdk-dev" in HERE.refusal(
        "send --port dpdk:net_null0 --rate max --count 1", env=hidden
    )
