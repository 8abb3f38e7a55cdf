"""A Linux router damages real packets with nftables, at places that the tests know."""

import sys
from pathlib import Path

import pytest
from links import bed
from support import lab_on, read_pcap, require, require_locked_memory, wait_for_line

from gaplab import Flow, Traffic
from gaplab.experiments.testbeds import open_testbed
from gaplab.generators.hosts import Host

ROUTER = """
links = [["tester:out", "dut:in0"], ["tester:back", "dut:out0"]]
hosts.tester.kind = "namespace"
ports = {{ out.name = "packet:out", back.name = "{kind}:back" }}
paths.device = {{ sender = "out", receiver = "back", headers."eth.dst" = "02:00:00:00:01:01" }}
devices.damaging = {{ host = "dut", capacity = "20kpps", setup = "nft -f {rules}" }}

[hosts.dut]
kind = "namespace"
interfaces.in0 = {{ mac = "02:00:00:00:01:01", addresses = ["198.18.255.254/16"], forwards = true }}

[hosts.dut.interfaces.out0]
addresses = ["198.19.255.254/16"]
forwards = true
neighbours."198.19.0.1" = "02:00:00:00:02:02"
"""
COUNT = 2000
# Bits count from the start of the UDP header, and the probe begins 8 bytes into that.
NOT_WARM_UP = "@th,104,8 & 0x20 == 0"


def flip(byte, bits):
    place = f"@th,{8 * byte},8"
    return f"{place} set {place} ^ {bits}"


def through_router(damages, traffic, kind="packet", only=NOT_WARM_UP):
    """The nth damage meets packets 100 + 10 n and 1100 + 10 n, of those that `only` lets by."""
    require("ip", "nft")
    # Only the first rule sees the packet undamaged, so it alone counts.
    rules = [f"meta mark set 0xFFFF; {only} meta mark set numgen inc mod 1000"]
    rules += [f"meta mark {100 + 10 * n} {damage}" for n, damage in enumerate(damages)]
    chain = "type filter hook postrouting priority 0; " + "; ".join(rules)
    Path("rules.nft").write_text(f"table ip damage {{ chain forwarded {{ {chain}; }}; }}\n")
    Path("router.toml").write_text(ROUTER.format(kind=kind, rules=Path("rules.nft").absolute()))
    with open_testbed("router.toml") as testbed, lab_on(testbed) as lab:
        return lab.measure("device", traffic, attempts=1, by_flow=True)


def counts(packets):
    names = ["received", "corrupt", "lost", "duplicates", "reordered", "stale"]
    return {name: count for name in names if (count := getattr(packets, name))}


@pytest.mark.parametrize("kind", ["packet", "xdp"])
def test_each_damaged_byte_is_one_corrupt_packet(kind):
    if kind == "xdp":
        require_locked_memory()
    in_probe = [flip(8 + byte, bits) for byte in range(18) for bits in (0x01, 0x20, 0xFF)]
    elsewhere = [flip(5, 1), flip(7, 1), flip(26, 0x80), flip(89, 0x55), "ip checksum set 1"]
    damages = in_probe + elsewhere
    trial = through_router(damages, Traffic(rate="5kpps", count=COUNT, size=128), kind)
    damaged = 2 * len(damages)
    assert counts(trial.packets) == {"received": COUNT - damaged, "corrupt": damaged}
    assert trial.latency_ns.count == COUNT - damaged
    assert 0 < trial.latency_ns.min < trial.latency_ns.max < 1e9


def test_damage_counts_for_its_flow_and_rewriting_is_none():
    flows = [Flow(name="kept"), Flow(name="damaged", vary={"udp.dst": "7"})]
    lawful = ["ip ttl set 3", "ip dscp set 46", "ip ecn set ce", "ip saddr set 198.18.7.7"]
    damages = [flip(11, 1), flip(12, 1), "drop", *lawful, "@th,0,16 set 53"]
    traffic = Traffic(rate="5kpps", count=COUNT, flows=flows)
    trial = through_router(damages, traffic, only=f"udp dport 7 {NOT_WARM_UP}")
    found = {flow.name: counts(flow.packets) for flow in trial.flows}
    assert found == {
        "kept": {"received": 1000},
        "damaged": {"received": 997, "corrupt": 2, "lost": 1},
    }


def test_a_script_s_payload_is_checked_too():
    Path("fill.lua").write_text('function packet(p) p:write(p.payload + 9, "text") end')
    traffic = Traffic(rate="5kpps", count=COUNT, size=128, script="fill.lua")
    trial = through_router([flip(36, 1), flip(60, 1)], traffic)
    assert counts(trial.packets) == {"received": COUNT - 4, "corrupt": 4}


# Linux lets no rule change a packet's length, so this forwards from `far` to `onward` and cuts.
CUTTER = """
import socket
from probes import udp_frame
into, out = (socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0x0300) for _ in range(2))
into.bind(("far", 3)), out.bind(("onward", 0)), into.settimeout(30)
into.setsockopt(socket.SOL_SOCKET, 33, 1 << 24)  # SO_RCVBUFFORCE
print("ready", flush=True)
while frame := into.recv(2000):
    number = -1 if frame[47] & 0x20 else int.from_bytes(frame[42:46], "little")
    out.send({10: frame[:60], 20: udp_frame(frame[42:60]), 30: frame + bytes(9)}.get(number, frame))
"""


def test_frames_of_another_length_are_corrupt_with_mended_headers_or_without(wire):
    wire.shell("ip link add onward type veth peer name back")
    wire.shell("ip link set onward up; ip link set back up")
    testbed = bed(Host(wire.prefix), "measured", "packet:near", "packet:back")
    with wire.popen(sys.executable, "-c", CUTTER, cwd=Path(__file__).parent) as cutter:
        try:
            wait_for_line(cutter.stdout, "ready")
            with lab_on(testbed) as lab:
                traffic = Traffic(rate="1kpps", count=200, size=512)
                trial = lab.measure("loopback", traffic, attempts=1)
        finally:
            cutter.kill()
    assert counts(trial.packets) == {"received": 197, "corrupt": 3}


def test_xdp_leaves_a_host_its_own_traffic(wire):
    require_locked_memory()
    wire.shell("ip link set near mtu 1500; ip link set far mtu 1500")
    wire.shell("ip address add 192.0.2.1/24 dev far")
    assert "use packet:far" in wire.refusal("capture --port xdp:far --out all.pcap")
    testbed = bed(Host(wire.prefix), "measured", "packet:near", "xdp:far")
    flows = [Flow(template=name) for name in ("udp", "vlan/udp", "ipv6/udp")]
    foreign = "from socket import *; socket(AF_PACKET, SOCK_RAW).sendto(bytes(99), ('near', 0))"
    with wire.tcpdump("far", "kernel.pcap", 1), lab_on(testbed) as lab:
        trial = lab.measure("loopback", Traffic(rate="5kpps", count=600, flows=flows), attempts=1)
        assert "xdp" in wire.shell("ip link show far")
        wire.shell(f'python3 -c "{foreign}"')
    assert counts(trial.packets) == {"received": 600}
    assert [len(frame) for _, frame in read_pcap("kernel.pcap")] == [99]
