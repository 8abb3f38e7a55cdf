"""Flows, both directions, neighbours and queues: through a Linux router, and in the simulation."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from support import (
    HERE,
    RAN,
    Machine,
    finished,
    lab_on,
    read_pcap,
    require,
    require_locked_memory,
    tshark,
)
from wires import faults, recorded

import gaplab
from gaplab import Flow, InputError, Traffic
from gaplab.experiments.testbeds import open_testbed
from gaplab.experiments.testbeds.namespaces import namespace
from gaplab.schema.rate_control import RateControl

TESTBED = """
ports = {{ out.name = "{kind}:out", back.name = "{kind}:back" }}
paths.device = {{ sender = "out", receiver = "back" }}
"""
GATEWAYS = """
gateway = ["198.18.0.254", "2001:2::fe"]
far_gateway = ["198.19.0.254", "2001:2:0:1::fe"]
duration = "0.5s"
"""
TWO_FLOWS = """
[[flow]]
name = "kept"
rate = "2kpps"
template = "{ip}/tcp"
size = "100-1500+7"

[[flow]]
name = "lossy"
rate = "4kpps"
pattern = "poisson"
template = "{ip}/udp"
udp.dst = "random:61000-61009"
"""


@dataclass
class Routed:
    tester: Machine
    router: Machine

    def run(self, traffic, *more, kind="packet"):
        Path("lab.toml").write_text(TESTBED.format(kind=kind))
        Path("traffic.toml").write_text(GATEWAYS + traffic)
        line = "run flows --testbed lab.toml --traffic traffic.toml --out run"
        trials = self.tester.gaplab(line, *more, status=RAN)["trials"]
        return trials, {flow["name"]: flow for flow in trials[-1]["flows"]}


@pytest.fixture
def routed():
    """A Linux router that knows no neighbour, and a tester that has no address."""
    require("ip", "nft")
    with namespace() as near, namespace(near) as middle:
        tester, router = Machine(near.enter), Machine(middle.enter)
        for own, peer in [("out", "ingress"), ("back", "egress")]:
            tester.shell(
                f"""
                ip link add {own} numtxqueues 2 numrxqueues 2 type veth \
                    peer name {peer} numtxqueues 2 numrxqueues 2 netns {middle.pid}
                ip link set {own} addrgenmode none up
                """
            )
        # In a container, only a fresh /proc/sys can be written.
        Machine((*middle.enter, "unshare", "--mount-proc")).shell(
            """
            echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding
            echo 0 | tee /proc/sys/net/ipv6/conf/*/accept_dad
            ip address add 198.18.0.254/16 dev ingress; ip address add 2001:2::fe/64 dev ingress
            ip address add 198.19.0.254/16 dev egress; ip address add 2001:2:0:1::fe/64 dev egress
            ip link set ingress up; ip link set egress up
            """
        )
        yield Routed(tester, router)


def losses(flows):
    return {name: flow["packets"]["lost"] for name, flow in flows.items()}


@pytest.mark.parametrize("ip", ["ipv4", "ipv6"])
@pytest.mark.real_time
@pytest.mark.slow
def test_loss_injected_into_one_flow_is_counted_exactly_on_that_flow_alone(routed, ip):
    # Only frames of a trial: byte 5 of the probe has the warm-up's bit.
    routed.router.shell(
        """nft 'add table inet t; add chain inet t c { type filter hook forward priority 0; };
        add rule inet t c udp dport 61003 @th,104,8 & 0x20 == 0 counter drop'"""
    )
    trials, flows = routed.run(TWO_FLOWS.format(ip=ip), "--stamps=software/kernel")
    dropped = int(re.search(r"packets (\d+)", routed.router.shell("nft list ruleset"))[1])
    assert sum(trial["flows"][1]["packets"]["lost"] for trial in trials) == dropped > 100
    assert flows["kept"]["packets"]["received"] == flows["kept"]["packets"]["sent"] > 0
    for flow in flows.values():
        assert flow["latency_ns"]["count"] == flow["packets"]["received"]
        assert flow["latency_ns"]["min"] > 0
    assert "PERMANENT" not in routed.router.shell("ip neighbour")


@pytest.mark.parametrize(("ip", "kind"), [("ipv4", "packet"), ("ipv6", "xdp")])
@pytest.mark.real_time
def test_both_directions_cross_the_router_at_once(routed, ip, kind):
    if kind == "xdp":
        require_locked_memory()
    _, flows = routed.run("both_ways = true\n" + TWO_FLOWS.format(ip=ip), kind=kind)
    assert losses(flows) == {"kept": 0, "lossy": 0, "kept back": 0, "lossy back": 0}
    assert all(flow["latency_ns"]["count"] == flow["packets"]["sent"] for flow in flows.values())


@pytest.mark.real_time
def test_the_probe_survives_nat_and_the_end_of_a_tunnel(routed):
    routed.router.shell(
        """nft 'add table inet t; add chain inet t c { type nat hook postrouting priority 100; };
        add rule inet t c masquerade random'
        ip link add tunnel type vxlan id 1 local 198.18.0.254 dstport 4789
        ip link set tunnel address 02:67:61:70:00:01 up
        ip address add 198.18.0.253/32 dev tunnel"""
    )
    kinds = ["udp", "tcp", "ipv6/udp", "ipv6/tcp", "icmp"]
    traffic = "rate = '3kpps'\n" + "".join(f"[[flow]]\ntemplate = '{one}'\n" for one in kinds)
    traffic += "[[flow]]\ntemplate = 'vxlan'\nip.dst = '198.18.0.254'\ninner.udp.src = 61000\n"
    with routed.tester.tcpdump("back", "far.pcap", 1500):
        _, flows = routed.run(traffic)
    assert set(losses(flows).values()) == {0}
    sources = {
        "".join(row) for row in tshark("far.pcap", "ip.src", "ipv6.src", options=["-Y", "data"])
    }
    assert sources == {"198.19.0.254", "2001:2:0:1::fe"}


@pytest.mark.real_time
@pytest.mark.slow
def test_send_finds_the_gateway_and_capture_answers_for_the_far_end(routed):
    capture = routed.tester.start_capture(
        "--port packet:back --out far.pcap --answer 2001:2:0:1::/120 --duration 2s"
    )
    line = "send --port packet:out --template ipv6 --rate 1kpps --count 50 --gateway 2001:2::fe"
    routed.tester.gaplab(line, "--vary=ip.dst=2001:2:0:1::1-2001:2:0:1::5", status=RAN)
    finished(capture)
    assert tshark("far.pcap", "ipv6.hlim", options=["-Y", "udp"]) == [["63"]] * 50
    assert "has not answered" in routed.tester.refusal(line + "0", status=1)


@pytest.mark.parametrize("rate", ["10kpps", "max"])
@pytest.mark.real_time
def test_two_queues_share_the_load_and_rss_loses_nothing(routed, rate):
    traffic = f"queues = 2\nrate = '{rate}'\n[[flow]]\nudp.src = '61000-61063'\n[[flow]]"
    trials, flows = routed.run(traffic, "--count=3001")
    packets = trials[-1]["packets"]
    assert (packets["sent"], packets["received"], packets["duplicates"]) == (3001, 3001, 0)
    assert [flow["packets"]["reordered"] for flow in flows.values()][1] == 0
    assert trials[-1]["latency_ns"]["count"] == 3001
    assert rate == "max" or "not the gaps of cbr" in trials[-1]["notes"][0]


def test_under_crc_gap_each_flow_keeps_its_own_pattern_in_one_schedule():
    flows = [
        Flow(name="even", rate="100kpps", vary={"ip.id": 1}),
        Flow(name="random", rate="200kpps", pattern="poisson", size="imix"),
    ]
    result, wire = recorded(flows=flows, duration="20ms", rate_control="crc-gap", seed=3)
    assert (result.valid, result.flows[0].sent) == (True, 2000)
    even, random = ([at for at, one in read_pcap(wire) if one[19] == n] for n in (1, 0))
    late = np.array(even) - even[0] - 10_000 * np.arange(2000)
    # A frame waits only for those that are on the wire before it.
    assert (np.percentile(np.abs(late), 85) <= 1, late.max() < 4000) == (True, True)
    assert np.std(np.diff(random)) == pytest.approx(5000, rel=0.06)


def test_a_total_rate_scales_the_flows_and_max_keeps_their_proportions():
    for rate, pps in [("3Mpps", 1e6), ("max", None)]:
        result, _ = recorded(flows=["rate=1pps", "rate=2pps"], rate=rate, count=300)
        assert [flow.sent for flow in result.flows] == [100, 200]
        assert result.flows[0].asked_rate_pps == pps


def test_a_thousand_flows_each_have_their_own_counts_and_latency():
    traffic = Traffic(flows=["copies=1000 udp.src=copy:61000-61999"], rate="50kpps", count=5000)
    run = gaplab.run("flows", testbed="sim", traffic=traffic, stamps="software", quiet=True)
    flows = gaplab.open_run(run.path).trials[-1].flows
    assert [(one.packets.received, one.latency_ns.count) for one in flows] == [(5, 5)] * 1000
    _, wire = recorded(traffic=traffic)
    assert tshark(wire, "udp.srcport") == [[str(61000 + n % 1000)] for n in range(5000)]
    assert faults(wire) == []


@pytest.mark.parametrize("template", ["udp", "ipv6/tcp"])
def test_hardware_stamped_probes_stand_for_their_own_flows(template):
    flows = [Flow(rate="200kpps", size="100-300"), Flow(rate="600kpps", pattern="poisson")]
    traffic = Traffic(flows=flows, template=template, duration="0.3s", seed=1)
    with open_testbed("sim") as sim, lab_on(sim) as lab:
        trial = lab.measure("loopback", traffic, control=RateControl(method="crc-gap"))
    assert (trial.valid, trial.stamps, trial.packets.lost) == (True, "hardware out, hardware in", 0)
    few, many = (flow.latency_ns for flow in trial.flows)
    assert 0 < few.count < many.count == trial.latency_ns.count - few.count
    assert few.mean == pytest.approx(many.mean, abs=10)


def test_what_cannot_be_combined_is_refused(wire):
    line = "send --port packet:near --rate 1kpps --count 1 --queues"
    assert "core of its own" in wire.refusal(f"{line} 2 --cpu 1,1")
    assert "from one queue" in wire.refusal(f"{line} 2 --rate-control crc-gap")
    assert "one core" in HERE.refusal(f"{line} 2 --port sim:10G")
    assert "run flows" in wire.refusal(f"{line} 1 --flow name=a --flow reverse")
    with pytest.raises(InputError, match="tagged frame"):
        gaplab.run("flows", testbed="sim", template="vlan", rate=1e4, stamps="hardware", quiet=True)


def test_in_a_shared_queue_the_foreground_waits_as_theory_says():
    run = gaplab.run("qos", testbed="sim", loads=[0, 0.6], duration="1s", seed=1, quiet=True)
    trials = [trial for trial in run.trials if trial.experiment == "qos" and trial.valid]
    idle, loaded = (trial.flows[0].latency_ns.mean for trial in trials)
    assert idle == pytest.approx(trials[0].theory_ns, rel=0.05)
    assert loaded == pytest.approx(trials[1].theory_ns, rel=0.25)
    assert loaded > 1.4 * idle
    assert list(run.path.glob("**/*qos*.png"))


@pytest.mark.parametrize(
    "port", ["packet:near --cpu 1,0", "xdp:near", "dpdk:net_af_packet0,iface=near"]
)
def test_scripted_flows_leave_real_ports_whole_also_with_a_standby(wire, dpdk, port):
    flows = ["--flow=template=vlan/ipv6/tcp size=200-900", "--flow=template=icmp size=imix"]
    Path("ttl.lua").write_text("function packet(p) p.ip.ttl = 10 + p.number % 200 end")
    with wire.tcpdump("far", "far.pcap", 400):
        line = f"send --port {port} --rate 10kpps --count 400 --script ttl.lua"
        assert [one["sent"] for one in wire.gaplab(line, *flows, status=RAN)["flows"]] == [200, 200]
    limits = sorted(int("".join(row)) for row in tshark("far.pcap", "ip.ttl", "ipv6.hlim"))
    assert (limits, faults("far.pcap")) == (sorted([*range(10, 210)] * 2), [])


def test_a_tagged_gateway_is_asked_and_answered_with_its_tag(wire):
    capture = wire.start_capture("--port packet:far --out far.pcap --count 2 --answer 198.18.0.254")
    line = "send --port packet:near --template vlan --set vlan.id=7 --rate max --count 1"
    wire.gaplab(line, "--gateway=198.18.0.254")
    finished(capture)
    far = wire.shell("ip -brief link show far").split()[2]
    rows = tshark("far.pcap", "vlan.id", "eth.dst", "arp.dst.proto_ipv4")
    assert rows == [["7", "ff:ff:ff:ff:ff:ff", "198.18.0.254"], ["7", far, ""]]
