"""A trial's phases, and what may pass for one of its packets."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from links import QUIET, Link, bed, on_wire
from support import (
    RAN,
    descendants,
    finished,
    lab_on,
    meanwhile,
    packets_sent,
    read_pcap,
    wait_until,
)

import gaplab
from gaplab import Traffic
from gaplab.generators.hosts import Host
from gaplab.generators.plan import one_way


def test_a_port_that_lacks_a_method_is_refused_before_anything_is_sent(wire):
    for method in ("hardware", "crc-gap", "launch-time"):
        line = f"send --port packet:near --rate 1kpps --count 9 --rate-control {method}"
        assert "software" in wire.refusal(line)
    assert packets_sent(wire) == 0


def test_the_schedule_starts_when_all_is_ready_and_no_credit_gathers_before(wire):
    with Link("packet:near", "packet:far", Host(wire.prefix)).opened() as link:
        job = one_way(link.plan(rate="1kpps", count=20).job())
        sent = (
            link.engine.run(job, QUIET, "", forecast=lambda ready: time.sleep(1)).directions[0].send
        )
    assert sent.sent == 20
    assert sent.pacing.max_lateness_ns < 0.9e9


@pytest.mark.parametrize(("option", "has_bursts"), [("", False), ("--batch 32", True)])
def test_overdue_frames_leave_as_a_burst_only_if_asked_and_analysis_counts_it(
    wire, option, has_bursts
):
    with wire.tcpdump("far", "far.pcap", 2000):
        sender = wire.start(f"send --port packet:near --rate 2kpps --count 2000 {option}")
        wait_until(lambda: packets_sent(wire) > 10)
        (engine,) = descendants(sender.pid)
        os.kill(engine, signal.SIGSTOP)
        time.sleep(0.1)
        os.kill(engine, signal.SIGCONT)
        finished(sender, RAN)
    short = np.diff([at for at, _ in read_pcap("far.pcap")]) < 250_000
    # The stop puts 200 frames in arrears. A stall between stamp and wire shortens the odd gap too.
    assert (short.sum() > 100) == has_bursts
    assert gaplab.analyze("far.pcap", rate="2kpps", quiet=True).micro_bursts == short.sum()


def test_frames_in_flight_at_the_end_are_drained_and_not_lost():
    gaplab.init("lab.toml", example="sim")
    Path("lab.toml").write_text(Path("lab.toml").read_text().replace('"10us"', '"1ms"'))
    options = {"loads": 2, "patterns": "cbr", "duration": 0.2, "calibration": "none"}
    trial = gaplab.run("patterns", testbed="lab.toml", quiet=True, **options).trials[-1]
    assert trial.raw_latency_ns.max > 250e6
    assert (trial.packets.received, trial.packets.lost) == (400, 0)


def switched(wire):
    """near ── far [switch] egress ── back"""
    wire.shell(
        """
        ip link add switch type bridge mcast_snooping 0
        ip link add back type veth peer name egress
        for end in switch back egress; do ip link set $end addrgenmode none || true; done
        ip link set far master switch
        ip link set egress master switch
        for end in switch back egress; do ip link set $end up; done
        """
    )
    return bed(Host(wire.prefix), "measured", "packet:near", "packet:back")


def test_a_device_that_is_still_learning_is_waited_for(wire):
    def set_state(state):
        wire.shell(f"bridge link set dev far state {state}")

    testbed = switched(wire)
    set_state("disabled")
    with (
        lab_on(testbed) as lab,
        meanwhile(lambda: packets_sent(wire) >= 16, lambda: set_state("forwarding")),
    ):
        trial = lab.measure("loopback", Traffic(rate="10kpps", count=100), attempts=1)
    assert (trial.packets.received, trial.packets.lost) == (100, 0)
    assert trial.stamps == "kernel out, kernel in"


def test_loss_from_a_link_that_was_down_for_a_moment_is_not_the_device_s(wire):
    def pull_the_cable():
        wire.shell("ip link set egress down; sleep 0.1; ip link set egress up")
        lab.engine.stop()

    with (
        lab_on(switched(wire)) as lab,
        meanwhile(lambda: lab.engine.received > 100, pull_the_cable),
    ):
        trial = lab.measure("loopback", Traffic(rate="1kpps", duration=30), attempts=1)
    assert trial.packets.lost
    assert "The receiving port's link went down" in [reason.problem for reason in trial.reasons]


ARP_WITH_EVERY_FILLING = """
from socket import *
for byte in range(256):
    frame = bytes.fromhex("ffffffffffff0200000000020806") + bytes([byte]) * 46
    socket(AF_PACKET, SOCK_RAW).sendto(frame, ("near", 0))
"""


def test_neither_arp_nor_another_trial_s_probes_pass_for_ours(wire):
    def intrude():
        wire.popen(sys.executable, "-Sc", ARP_WITH_EVERY_FILLING).communicate()
        wire.gaplab("send --port packet:near --rate max --count 50")
        lab.engine.stop()

    with lab_on(on_wire(wire)) as lab, meanwhile(lambda: lab.engine.received > 100, intrude):
        packets = lab.measure("loopback", Traffic(rate="1kpps", duration=30), attempts=1).packets
    assert (packets.received, packets.duplicates) == (packets.sent, 0)
    assert (packets.foreign, packets.stale) == (256, 50)
