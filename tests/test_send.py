"""`send` and `capture` on a veth pair, checked by tcpdump and tshark."""

import os
import signal
from itertools import pairwise

import numpy as np
import pytest
from probes import departure_of
from scipy import stats
from support import (
    HERE,
    RAN,
    descendants,
    finished,
    is_running,
    packets_sent,
    read_pcap,
    sequence_of,
    tshark,
    wait_for_line,
    wait_until,
)

SEND = "send --port packet:near"
CHECKSUMS = ("-o", "ip.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE")


@pytest.mark.parametrize("size", [64, 65, 1518, 9018])
@pytest.mark.parametrize("rate", ["20kpps", "max"])
def test_tcpdump_sees_exactly_the_asked_frames(wire, size, rate):
    with wire.tcpdump("far", "far.pcap", 700):
        result = wire.gaplab(f"{SEND} --rate {rate} --count 700 --size {size}", status=RAN)
    assert (result["source"], result["sent"]) == ("measured", 700)
    frames = [frame for _, frame in read_pcap("far.pcap")]
    assert [sequence_of(frame) for frame in frames] == list(range(700))
    assert {len(frame) for frame in frames} == {size - 4}


def test_only_a_port_that_counts_pause_frames_says_that_none_came(wire):
    options = "--rate 1kpps --count 5"
    assert wire.gaplab(f"{SEND} {options}", status=RAN)["pauses"] is None
    assert wire.gaplab(f"send --port sim:10G {options}")["pauses"] == 0


def test_a_duration_holds_rate_times_duration_packets_at_the_asked_gap(wire):
    with wire.tcpdump("far", "far.pcap", 1500):
        result = wire.gaplab(f"{SEND} --rate 3kpps --duration 0.5s", status=RAN)
    assert (result["sent"], result["rate_control"]) == (1500, "software")
    gaps = np.diff([time for time, _ in read_pcap("far.pcap")])
    # Catching up after a stall may take a tenth from a gap, and nothing else may.
    assert 0.89 < np.median(gaps) / (1e9 / 3000) < 1.01


def test_sizes_count_the_fcs_and_bit_rates_are_layer_1(wire):
    def asked_pps(rate):
        result = wire.gaplab(f"{SEND} --rate {rate} --count 2 --size 105", status=RAN)
        assert result["line_rate_pps"] == 10e6
        return result["asked_rate_pps"]

    assert asked_pps("10Mbps") == asked_pps("0.1%") == asked_pps("8.4Mbps-l2") == 10_000


def test_varied_fields_keep_their_checksum_good(wire):
    vary = [
        "ip.src=198.18.0.0/24",
        "ip.dst=random:198.19.0.0/16",
        "ip.ttl=250-255",
        "ip.tos=0-3",
        "udp.dst=40000-40002",
        "eth.src=02:00:00:00:00:fe..02:00:00:00:01:01",
    ]
    with wire.tcpdump("far", "far.pcap", 600):
        wire.gaplab(f"{SEND} --rate max --count 600", *(f"--vary={one}" for one in vary))
    fields = ["ip.checksum.status", "_ws.malformed", *(one.split("=")[0] for one in vary[:3])]
    rows = tshark("far.pcap", *fields, "udp.dstport", "eth.src", options=CHECKSUMS)
    for n, (status, malformed, source, destination, ttl, port, mac) in enumerate(rows):
        assert (status, malformed) == ("1", "")
        assert (source, int(ttl), int(port)) == (f"198.18.0.{n % 256}", 250 + n % 6, 40000 + n % 3)
        assert destination.startswith("198.19.")
        assert int(mac.replace(":", ""), 16) == 0x0200000000FE + n % 4
    assert len({row[3] for row in rows}) > 580


def test_poisson_departures_are_exponential_and_follow_their_seed(wire):
    with wire.tcpdump("far", "far.pcap", 2000):
        wire.gaplab(f"{SEND} --rate 2kpps --count 2000 --pattern poisson --seed 5", status=RAN)
    gaps = np.diff([time for time, _ in read_pcap("far.pcap")])
    assert stats.kstest(gaps, stats.expon(scale=500e3).cdf).statistic < 0.06
    right, wrong = (
        HERE.gaplab(f"analyze far.pcap --rate 2kpps --pattern poisson --seed {seed}")
        for seed in (5, 6)
    )
    assert right["gap_error_ns"]["p50"] < wrong["gap_error_ns"]["p50"] / 2


def test_a_generator_that_cannot_keep_up_is_not_valid_and_still_ends(wire):
    result = wire.gaplab(f"{SEND} --rate 14Mpps --duration 0.2s", status=(3,))
    assert result["sent"] < 2_800_000
    assert {reason["code"] for reason in result["reasons"]} == {"rate", "late"}
    assert all(reason["remedy"] for reason in result["reasons"])


@pytest.mark.parametrize("name", ["ours.pcap", "ours.pcapng"])
def test_a_capture_matches_tcpdump_s(wire, name):
    capture = wire.start_capture(f"--port packet:far --count 500 --out {name}")
    with wire.tcpdump("far", "theirs.pcap", 500):
        wire.gaplab(f"{SEND} --rate 50kpps --count 500 --size 101 --vary ip.id=0-999", status=RAN)
    assert finished(capture)["packets"] == 500
    fields = ("frame.time_epoch", "frame.len", "ip.id", "udp.payload")
    assert tshark(name, *fields) == tshark("theirs.pcap", *fields)


def test_a_capture_keeps_vlan_tags(wire):
    frame = bytes.fromhex("0200000000010200000000028100600588b5") + bytes(46)
    capture = wire.start_capture("--port packet:far --count 1 --out ours.pcap")
    send = f"s = socket(AF_PACKET, SOCK_RAW); s.sendto(bytes.fromhex('{frame.hex()}'), ('near', 0))"
    wire.shell(f'python3 -c "from socket import *; {send}"')
    finished(capture)
    assert read_pcap("ours.pcap")[0][1] == frame


def test_an_overrun_receiver_counts_its_own_drops(wire):
    capture = wire.start_capture("--port packet:far --duration forever --out ours.pcap")
    (engine,) = descendants(capture.pid)
    os.kill(engine, signal.SIGSTOP)
    wire.gaplab(f"{SEND} --rate max --count 20000")
    os.kill(engine, signal.SIGCONT)
    wait_until(lambda: len(read_pcap("ours.pcap")) == 4096)
    capture.send_signal(signal.SIGINT)
    result = finished(capture, status=(3,))
    assert (result["packets"], result["dropped"]) == (4096, 20000 - 4096)
    assert "receiver-dropped" in [reason["code"] for reason in result["reasons"]]


def test_ctrl_c_leaves_the_count_so_far(wire):
    sender = wire.start(f"{SEND} --rate 1kpps --duration 60s")
    wait_until(lambda: packets_sent(wire) > 10)
    sender.send_signal(signal.SIGINT)
    result = finished(sender, status=(3,))
    assert result["sent"] == packets_sent(wire)
    assert "interrupted" in [reason["code"] for reason in result["reasons"]]


def test_the_engine_ends_with_its_command(wire):
    with wire.start(f"{SEND} --rate 1kpps --duration 60s") as sender:
        wait_until(lambda: packets_sent(wire) > 10)
        (engine,) = descendants(sender.pid)
        sender.kill()
    wait_until(lambda: not is_running(engine), seconds=10)


def test_the_engine_stops_sending_when_its_command_falls_silent(wire):
    sender = wire.start(f"{SEND} --rate 1kpps --duration 60s")
    wait_until(lambda: packets_sent(wire) > 10)
    (engine,) = descendants(sender.pid)
    threads = len(os.listdir(f"/proc/{engine}/task"))  # noqa: PTH208
    sender.send_signal(signal.SIGSTOP)
    wait_until(lambda: len(os.listdir(f"/proc/{engine}/task")) < threads)  # noqa: PTH208
    sender.send_signal(signal.SIGCONT)
    reason = finished(sender, status=(3,))["reasons"][0]
    assert (reason["code"], "heard nothing" in reason["problem"]) == ("interrupted", True)


def test_a_link_that_goes_down_makes_the_run_not_valid(wire):
    sender = wire.start(f"{SEND} --rate 1kpps --duration 60s")
    wait_for_line(sender.stderr, "Sending")
    wait_until(lambda: packets_sent(wire) > 10)
    wire.shell("ip link set far down")
    assert finished(sender, status=(3,))["reasons"][0]["code"] == "port"


def test_each_probe_carries_its_own_departure(wire):
    with wire.tcpdump("far", "far.pcap", 200):
        wire.gaplab(f"{SEND} --rate 10kpps --count 200", status=RAN)
    packets = [(at, departure_of(frame, at)) for at, frame in read_pcap("far.pcap")]
    for (arrived, sent), (_, next_sent) in pairwise(packets):
        assert sent < arrived < next_sent
