"""Templates, sizes and modifiers on the simulated wire, as tshark and Scapy see them."""

import ipaddress
from collections import Counter
from pathlib import Path

import pytest
from scapy.contrib.mpls import MPLS
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_Router_Alert
from scapy.layers.inet6 import IPv6, IPv6ExtHdrHopByHop
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN
from support import HERE, read_pcap, tshark
from wires import faults, recorded

import gaplab
from gaplab import InputError, Traffic
from gaplab.schema.template import Template

ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
V4, V6 = IP(src="198.18.0.1", dst="198.19.0.1"), IPv6(src="2001:2::1", dst="2001:2::2")
NAMED = [
    *("eth", "eth/vlan", "eth/ipv4", "eth/ipv6", "udp", "tcp", "icmp", "vlan", "vlan/vlan/tcp"),
    *("ipv6", "ipv6/tcp", "ipv6/icmp", "vlan/ipv6/tcp", "vxlan", "vxlan/eth", "vxlan/icmp"),
    *("vxlan/vlan/ipv6/tcp", "ipv6/vxlan", "vlan/ipv6/vxlan/ipv6/udp"),
]
SCAPY = {
    "payload": ETHER / V4 / UDP(sport=49184, dport=9) / (b"odd" * 111),
    "options": ETHER / IP(src=V4.src, dst=V4.dst, options=[IPOption_Router_Alert()]) / TCP(dport=9),
    "tcp options": ETHER / Dot1Q(vlan=7) / V4 / TCP(dport=9, options=[("MSS", 1400)]),
    "hop by hop": ETHER / V6 / IPv6ExtHdrHopByHop() / UDP(sport=49184, dport=9),
    "tunnel": ETHER / V4 / UDP(sport=49184) / VXLAN(flags=8, vni=5) / ETHER / V4 / ICMP(),
}
ORDERS = {"counting": "", "random": "random:"}


def modifiers(template, order):
    """Every field takes many values, but for those that would name another protocol."""
    vary = {}
    for name, place in Template.parse(template).fields.items():
        layer, _, field = name.rpartition(".")
        is_tunnel = name == "udp.dst" and "vxlan.vni" in Template.parse(template).fields
        if is_tunnel or field in ("type", "code") or field.endswith("_low"):
            continue
        values = {
            "mac": ["02:00:00:00:00:fd..02:00:00:ff:ff:ff", "02:00:00:00:00:01,06:ff:ff:ff:ff:ff"],
            "ipv4": ["198.18.0.250-198.19.255.255", "198.18.0.1,198.19.255.254"],
            "ipv6": ["2001:2::/48", "2001:2::1,2001:2:0:ffff:ffff::ffff"],
            "number": [f"0-{2**place.bits - 1}", f"0,{2**place.bits - 1},1"],
        }[place.notation]
        if layer.endswith(("udp", "tcp")) and field in ("src", "dst"):
            values = ["61000-62000", "61000,61999"]
        vary[name] = values[1] if order == "listed" else ORDERS[order] + values[0]
    return vary


def flows_with(order, size):
    templates = {name: name for name in NAMED} | SCAPY
    for name, template in templates.items():
        least = Template.parse(template).smallest(True)
        for checksum in [False, True]:
            yield {
                "name": f"{name} {checksum}",
                "template": template,
                "udp_checksum": checksum,
                "vary": modifiers(template, order) if order else {},
                "size": size.format(least=least, odd=least + 1),
            }


@pytest.mark.parametrize(
    ("order", "size", "method"),
    [
        (None, "{least}", "software"),
        ("counting", "{least}-9000+13", "software"),
        ("random", "random:{least}-1518", "crc-gap"),
        ("listed", "{odd}:7,594:4,9000:1", "hardware"),
    ],
)
def test_tshark_finds_no_fault_in_any_template_with_any_modifier(order, size, method):
    flows = list(flows_with(order, size))
    count = 100 * len(flows)
    result, wire = recorded(flows=flows, rate="30%", count=count, rate_control=method, seed=1)
    assert [flow.sent for flow in result.flows] == [100] * len(flows)
    assert faults(wire) == []
    analysis = gaplab.analyze(wire, quiet=True)
    assert (analysis.packets, analysis.lost, analysis.duplicates) == (count, 0, 0)


@pytest.mark.parametrize("template", ["udp", "icmp", "ipv6/tcp", "ipv6/vxlan/tcp"])
@pytest.mark.parametrize("rate", ["max", "1Mpps"])
def test_nor_in_one_flow_alone(template, rate):
    _, wire = recorded(template=template, vary=modifiers(template, "random"), rate=rate, count=999)
    assert faults(wire) == []


def test_the_search_for_faults_can_find_one():
    wrong = ETHER / V4 / TCP(chksum=1)
    _, wire = recorded(template=wrong, probe=False, rate="max", count=2)
    assert len(faults(wire)) == 2


def test_a_checksum_that_comes_to_zero_is_written_as_each_protocol_wants():
    flows = [
        {"template": f"ipv6/{kind}", "vary": {f"{kind}.src": "0-65535"}} for kind in ("udp", "tcp")
    ]
    _, wire = recorded(flows=flows, probe=False, rate="max", count=2 * 65536)
    frames = [frame for _, frame in read_pcap(wire)]
    udp, tcp = {one[60:62] for one in frames[::2]}, {one[70:72] for one in frames[1::2]}
    assert (len(udp), len(tcp)) == (65535, 65535)
    assert b"\0\0" not in udp
    assert b"\xff\xff" not in tcp


def test_each_field_lands_where_tshark_reads_it():
    wanted = {
        "vlan.id": ("vlan.id", "4094"),
        "vlan.pcp": ("vlan.priority", "5"),
        "ip.dscp": ("ipv6.tclass.dscp", "46"),
        "ip.ecn": ("ipv6.tclass.ecn", "1"),
        "ip.flow": ("ipv6.flow", "0x0abcde"),
        "ip.ttl": ("ipv6.hlim", "9"),
        "ip.dst": ("ipv6.dst", "2001:2::99"),
        "vxlan.vni": ("vxlan.vni", "16777215"),
        "inner.ip.dscp": ("ip.dsfield.dscp", "10"),
        "inner.ip.id": ("ip.id", "0x1234"),
        "inner.tcp.seq": ("tcp.seq_raw", "4000000000"),
        "inner.tcp.flags": ("tcp.flags", "0x0002"),
        "inner.tcp.window": ("tcp.window_size_value", "77"),
    }
    vary = {name: value for name, (_, value) in wanted.items()}
    _, wire = recorded(template="vlan/ipv6/vxlan/tcp", vary=vary, rate="max", count=1)
    assert tshark(wire, *(field for field, _ in wanted.values())) == [list(vary.values())]


def test_fields_count_step_walk_a_list_and_draw():
    vary = {
        "vlan.id": "4090-4094+2",
        "vlan.pcp": [7, 0],
        "ip.src": "2001:2::fffe-2001:2::1:1",
        "ip.dst": "random:2001:2::/48",
        "udp.dst": "random:61000,61001",
    }
    _, wire = recorded(template="vlan/ipv6", vary=vary, rate="max", count=600)
    rows = tshark(wire, "vlan.id", "vlan.priority", "ipv6.src", "ipv6.dst", "udp.dstport")
    first = ipaddress.ip_address("2001:2::fffe")
    for n, row in enumerate(rows):
        assert row[:3] == [str(4090 + n % 3 * 2), "70"[n % 2], str(first + n % 4)]
        assert ipaddress.ip_address(row[3]) in ipaddress.ip_network("2001:2::/48")
    assert len({int(ipaddress.ip_address(row[3])) >> 64 for row in rows}) > 580
    assert {row[4] for row in rows} == {"61000", "61001"}


@pytest.mark.parametrize(
    ("size", "counts"),
    [
        ("IMIX", {64: 700, 594: 400, 1518: 100}),
        ("100:0.25, 9600:0.75", {100: 300, 9600: 900}),
        ({64: 1, 65: 2}, {64: 400, 65: 800}),
        (range(64, 200, 64), {64: 400, 128: 400, 192: 400}),
    ],
)
def test_sizes_keep_their_proportions_and_a_bit_rate_holds(size, counts):
    result, wire = recorded(size=size, rate="1Gbps", count=1200, rate_control="crc-gap")
    assert Counter(len(frame) for _, frame in read_pcap(wire)) == counts
    assert result.valid
    assert result.rate_bps == pytest.approx(1e9, rel=1e-6)


@pytest.mark.parametrize(
    "packet",
    [
        ETHER / ARP(psrc="198.18.0.1", pdst="198.18.0.2", hwsrc=ETHER.src),
        ETHER / V4 / UDP() / DNS(qd=DNSQR(qname="example.org")),
        ETHER / MPLS(label=9) / V4 / TCP(),
        *SCAPY.values(),
    ],
)
def test_given_bytes_go_out_as_they_are_and_the_probe_only_follows_them(packet):
    given = bytes(packet)
    _, wire = recorded(template=packet, probe=False, rate="max", count=1)
    assert read_pcap(wire)[0][1][:-4] == given.ljust(60, b"\0")
    _, wire = recorded(template=given, rate="max", count=3)
    frame = read_pcap(wire)[0][1][:-4]
    # Scapy works out the lengths and checksums for the longer packet on its own.
    assert frame == bytes(packet / frame[len(given) :]) or MPLS in packet
    assert gaplab.analyze(wire, quiet=True).lost == 0


@pytest.mark.parametrize(
    ("template", "smallest"), [("tcp", 80), ("vlan", 80), ("ipv6", 86), ("vxlan", 116)]
)
def test_a_frame_too_small_for_its_probe_is_refused_with_the_smallest_size(template, smallest):
    assert Traffic(template=template, rate=1, count=1).size == smallest
    with pytest.raises(InputError, match=f"smallest size is {smallest}"):
        Traffic(template=template, size=smallest - 1, rate=1, count=1)


def test_a_copy_with_another_size_sends_that_size():
    traffic = Traffic(rate="max", count=1, size=100).model_copy(update={"size": 200})
    assert len(read_pcap(recorded(traffic=traffic)[1])[0][1]) == 200


def test_python_toml_and_the_command_line_send_the_same_frames():
    Path("voice.toml").write_bytes(
        "\ufeffSeed = 7\nCount = 500\ntemplate = 'IPv6/UDP'\n"
        "[[flow]]\nname = 'voice'\nrate = '100kpps'\nip.dscp = 46\nudp.src = [61000, 61002]\n"
        "[[flow]]\nrate = '1Gbps'\nsize = 'random:100-200'\npattern = 'poisson'\n".replace(
            "\n", "\r\n"
        ).encode()
    )
    flows = [
        gaplab.Flow(name="voice", rate=1e5, vary={"ip.dscp": 46, "udp.src": [61000, 61002]}),
        gaplab.Flow(rate="1Gbps", size="random:100-200", pattern="poisson"),
    ]
    traffic = Traffic(seed=7, count=500, template="ipv6", flows=flows)
    assert Traffic(**traffic.model_dump(mode="json")) == traffic
    gaplab.send("sim:10G", traffic, record="python.pcap", quiet=True)
    HERE.gaplab("send --port sim:10G --traffic voice.toml --record toml.pcap")
    HERE.gaplab(
        "send --port sim:10G --seed 7 --count 500 --template ipv6 --record line.pcap",
        "--flow=name=voice rate=100kpps ip.dscp=46 udp.src=61000,61002",
        "--flow=rate=1Gbps size=random:100-200 pattern=poisson",
    )
    assert read_pcap("python.pcap") == read_pcap("toml.pcap") == read_pcap("line.pcap")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"template": "ipv6/tpc"}, "did you mean 'tcp'"),
        ({"template": "tcp/udp"}, "do not stack"),
        ({"template": "hex:0"}, "pairs of hex"),
        ({"template": V4 / UDP()}, "put Ethernet before it"),
        ({"vary": {"tcp.dst": 80}}, "only eth, ip, udp"),
        ({"template": "vlan", "vary": {"vlan.id": 4096}}, "0-4095"),
        ({"template": "ipv6", "vary": {"ip.src": "198.18.0.1"}}, "2001:2::1"),
        ({"size": "64:1,128"}, "gives no sizes"),
        ({"size": "64:1,65:1000003"}, "round them"),
        ({"flows": ["rat=1pps"]}, "did you mean 'rate'"),
        ({"flows": ["rate=1pps", "size=64"]}, "give each one, or none"),
        ({"flows": ["name=a", "name=a"]}, "named 'a'"),
        ({"flows": ["copies=2000"] * 2}, "2,048"),
        ({"template": "ipv6", "gateway": "198.18.0.254"}, "own IP version"),
    ],
)
def test_bad_traffic_is_named(given, words):
    with pytest.raises(InputError, match=words):
        Traffic(rate="1kpps", count=1, **given)
