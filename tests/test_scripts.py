"""Lua scripts, on the simulated wire."""

from pathlib import Path

import numpy as np
import pytest
from support import HERE, read_pcap, tshark
from wires import faults, recorded

import gaplab
from gaplab import InputError
from gaplab.generators.script import EXAMPLES


def script(body, before=""):
    Path("mine.lua").write_text(f"{before}\nfunction packet(p)\n{body}\nend\n")
    return "mine.lua"


def test_random_source_draws_from_its_network_and_follows_the_seed():
    wires = [
        recorded(script="random_source.lua", rate="max", count=5000, seed=seed)[1]
        for seed in (1, 1, 2)
    ]
    first, again, other = ([frame[26:30] for _, frame in read_pcap(wire)] for wire in wires)
    assert first == again != other
    assert set(first) == {bytes([198, 18, 0, host]) for host in range(256)}
    assert faults(wires[0]) == []


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.lua")), ids=lambda file: file.name)
def test_each_example_sends_sound_frames(example):
    result, wire = recorded(script=example, template="tcp", rate="100kpps", count=600)
    assert (result.sent, result.valid, faults(wire)) == (600, True, [])


@pytest.mark.parametrize("method", ["software", "crc-gap"])
def test_a_script_sets_fields_sizes_gaps_and_payload_and_starts_afresh_after_its_warm_up(method):
    body = """
        count = count + 1
        p.vlan.pcp, p.vlan.id, p.ip.flow = count, p.vlan.id + 1, count
        p.ip.src, p.ip.dst_low, p.eth.dst = ipv6("2001:2::77"), count, mac("02:ff:00:00:00:00") + count
        p.size, p.gap = 200 + 7 * p.number % 1000, 2000 + 8 * count
        p:write(p.size - 7, "end")
        p:set(p.payload, 2, p:get(12, 2))
    """
    options = {"template": "vlan/ipv6", "rate": "1kpps", "count": 300, "rate_control": method}
    result, wire = recorded(script=script(body, "local count = 0"), **options)
    fields = ["vlan.priority", "vlan.id", "ipv6.flow", "ipv6.src", "ipv6.dst", "eth.dst"]
    for n, row in enumerate(tshark(wire, *fields), 1):
        mac = (0x02FF00000000 + n).to_bytes(6).hex(":")
        assert row == [str(n % 8), "2", f"{n:#08x}", "2001:2::77", f"2001:2:0:1::{n:x}", mac]
    times, frames = zip(*read_pcap(wire), strict=True)
    assert [len(frame) for frame in frames] == [200 + 7 * n % 1000 for n in range(300)]
    assert {frame[86:-4].replace(b"\0", b"") for frame in frames} == {b"\x81end"}
    error = np.diff(times) - (2000 + 8 * np.arange(2, 301))
    assert np.abs(error).max() <= (2 if method == "crc-gap" else 300)
    assert (result.valid, faults(wire), gaplab.analyze(wire, quiet=True).lost) == (True, [], 0)


def test_a_script_tells_flows_apart():
    flows = ["name=web template=ipv6/tcp", "name=tunnel template=vxlan"]
    body = 'if p.flow == "web" then p.ip.ttl = 7 else p.inner.ip.ttl = p.ip.ttl + 1 end'
    _, wire = recorded(script=script(body), flows=flows, rate="max", count=400)
    assert tshark(wire, "ipv6.hlim", "ip.ttl") == [["7", ""], ["", "64,65"]] * 200
    assert faults(wire) == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("p.ip.scr = 1", "no field ip.scr: choose from dscp, dst"),
        ("p.tcp.dst = 1", "no 'tcp'"),
        ("p.ip.src = nil", "number expected"),
        ("p.size = 63", "64 to 1518"),
        ("p.size = 0/0", "out of range"),
        ("p.gap = -1", "out of range"),
        ("p.number = 1", "cannot be set"),
        ("p:set(59, 2, 0)", "outside this packet"),
        ("p:set(-1, 1, 0)", "outside this packet"),
        ("p:get(1e300, 4)", "outside this packet"),
        ("p:write(0, ('x'):rep(99))", "outside this packet"),
        ("p:set(41, 2, 0)", "overwrite the probe"),
        ("p:set(0, 3, 0)", "1, 2, 4 or 6"),
        ("p.ip.src = ipv4('1.2.3')", "no IPv4 address"),
        ("require('ffi')", "require"),
        ("error('mine')", "mine"),
        ("p.ip.src = = 1", "unexpected symbol"),
        ("while true do end", "does not end"),
    ],
)
def test_an_error_names_its_line_before_anything_is_sent(body, words):
    with pytest.raises(InputError, match=f"^mine.lua:3: .*{words}"):
        gaplab.send("sim:10G", rate=1e6, script=script(body), record="wire.pcap", quiet=True)
    assert not Path("wire.pcap").exists()


def test_so_does_one_in_the_middle_of_a_run():
    script("if p.number == 100000 then p.size = 1 end")
    refusal = HERE.refusal("send --port sim:100G --rate max --count 1M --script mine.lua")
    assert "After 99,968 frames: mine.lua:3: a size of 1" in refusal


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rate": "max"}, "cannot be set at --rate max"),
        ({"rate_control": "hardware"}, "a script's"),
    ],
)
def test_gaps_need_a_method_that_keeps_them(options, words):
    with pytest.raises(InputError, match=words):
        gaplab.send("sim:10G", **{"rate": 1e6, "script": "ramp.lua", "quiet": True} | options)
