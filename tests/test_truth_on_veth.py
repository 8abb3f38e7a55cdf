"""The truth test's faults on real packets. nftables' counters and signals are the witnesses."""

import json
import os
import signal
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import RAN, descendants, lab_on, meanwhile, read_pcap, require

from gaplab import Traffic
from gaplab.experiments.testbeds import open_testbed

pytestmark = [pytest.mark.real_time, pytest.mark.slow]

ROUTER = """
links = [["tester:out", "dut:in0"], ["tester:back", "dut:out0"]]
hosts.tester.kind = "namespace"
ports.out.name = "packet:out"
ports.back.name = "packet:back"
paths.device = { sender = "out", receiver = "back", headers = { "eth.dst" = "02:00:00:00:01:01" } }
paths.witness = { receiver = "inside" }
ports.inside = { name = "packet:in0", host = "dut" }

[hosts.dut]
kind = "namespace"
interfaces.in0 = { mac = "02:00:00:00:01:01", addresses = ["198.18.255.254/16"], forwards = true }
interfaces.out0.addresses = ["198.19.255.254/16"]
interfaces.out0.neighbours = { "198.19.0.1" = "02:00:00:00:02:02" }

[devices.router]
host = "dut"
capacity = "40kpps"
"""


@contextmanager
def router(settings=""):
    """Yields a lab, and what runs nft in its router."""
    require("nft")
    Path("router.toml").write_text(ROUTER + settings)
    with open_testbed("router.toml") as testbed, lab_on(testbed) as lab:
        host = testbed.path("witness").rx_host

        def nft(*rules):
            Path("rules.nft").write_text("\n".join(rules) + "\n")
            return host.run(
                "nft", "--json" if rules[0].startswith("list") else "-n", "-f", "rules.nft"
            )

        nft("add table ip t", "add chain ip t c { type filter hook forward priority 0; }")
        yield lab, nft


def codes(trial):
    return {reason.code for reason in trial.reasons}


def test_each_count_is_what_nftables_says_that_it_did():
    # nftables would "adjust" an absent UDP checksum to a wrong one.
    traffic = Traffic(rate="5kpps", count=5000, size=128, udp_checksum=True)
    faults = {
        "lost": "numgen random mod 100 < 3 counter name lost drop",
        "corrupt": "numgen random mod 100 < 2 counter name corrupt @th,640,8 set 0x55 accept",
    }
    with router() as (lab, nft):
        # Only then, so that the counters see none of the frames that try the path.
        lab.measure("device", Traffic(rate="5kpps", count=10, size=128), counts_only=True)
        nft(
            *(f"add counter ip t {name}" for name in faults),
            *(f"add rule ip t c {rule}" for rule in faults.values()),
            "add rule ip t c ip ttl set 9 ip saddr set 198.18.7.7 udp sport set 4000",
        )
        trial = lab.measure("device", traffic, counts_only=True, attempts=1)
        listed = json.loads(nft("list counters"))["nftables"]
    did = {part["counter"]["name"]: part["counter"]["packets"] for part in listed[1:]}
    assert min(did.values()) > 0
    assert trial.packets.model_dump(include=set(faults)) == did
    assert trial.packets.received == 5000 - sum(did.values())
    assert (trial.packets.reordered, trial.packets.stale, trial.packets.foreign) == (0, 0, 0)


def test_an_outage_shows_as_a_silence():
    def take_the_route_away():
        nft("add rule ip t c drop")
        time.sleep(0.3)
        nft("flush chain ip t c")

    with router() as (lab, nft), meanwhile(lambda: lab.engine.received > 200, take_the_route_away):
        trial = lab.measure("device", Traffic(rate="2kpps", duration="2s"), attempts=1)
    assert trial.packets.lost >= 600
    slack_ns = trial.max_lateness_ns + 1e6
    assert trial.longest_silence_ns == pytest.approx(trial.packets.lost / 2e3 * 1e9, abs=slack_ns)


def stop_for(pid, seconds):
    os.kill(pid, signal.SIGSTOP)
    time.sleep(seconds)
    os.kill(pid, signal.SIGCONT)


def test_a_stopped_engine_does_not_become_the_queue_s_tail():
    traffic = Traffic(rate="9.5kpps", size=1004, duration="3s")
    with open_testbed("veth") as testbed, lab_on(testbed) as lab:
        lab.calibrations.may_measure = False
        engine = lab.engine.process.pid
        with meanwhile(lambda: lab.engine.received > 1000, lambda: stop_for(engine, 0.02)):
            lab.measure("device", traffic, attempts=2)
    stopped, repeated = lab.run.trials
    # The catch-up offers more than the queue serves, where the load alone never waits.
    assert stopped.latency_ns.p99 > 50_000
    assert ("stall" in codes(stopped), stopped.tail.origin) == (True, "tester")
    assert repeated.key == stopped.key


def test_a_receiver_that_hears_nothing_from_the_command_does_not_become_loss():
    with open_testbed("veth", "router") as testbed:
        path = testbed.path("device")
        # `cat` stands for the connection to another host.
        far = replace(path.rx_host, prefix=(*path.rx_host.prefix, "sh", "-c", 'cat | "$0"'))
        with lab_on(replace(testbed, paths={"device": replace(path, rx_host=far)})) as lab:
            traffic = Traffic(rate="1kpps", duration="7s")
            receiver = lab.opener.engine_on(far)
            (connection,) = (
                pid
                for pid in descendants(receiver.process.pid)
                if Path(f"/proc/{pid}/comm").read_text() == "cat\n"
            )
            with meanwhile(lambda: receiver.received > 100, lambda: stop_for(connection, 5.6)):
                trial = lab.measure("device", traffic, attempts=1)
    assert trial.packets.received < trial.packets.sent == 7000
    assert "interrupted" in codes(trial)


SLOW_RULES = [
    f"add rule ip t c ip saddr 10.0.{n // 250}.{n % 250} counter drop" for n in range(2000)
]


@pytest.mark.parametrize("has_own_core", [True, False])
def test_a_slow_router_queues_on_its_own_core_or_the_trial_is_not_valid(has_own_core):
    burst = Traffic(rate="1kpps", pattern="burst:16", count=800)
    with router("" if has_own_core else "own_core = false") as (lab, nft):
        nft(*SLOW_RULES * 3)
        even = lab.measure("device", Traffic(rate="1kpps", count=200), attempts=1)
        bursts = lab.measure("device", burst, attempts=1)
    assert (bursts.device_cpu is not None) == has_own_core
    # In a queue, the median frame of a burst waits for seven others.
    assert (bursts.latency_ns.p50 > 3 * even.latency_ns.p50) == has_own_core
    assert ("shared-core" in codes(bursts)) != has_own_core


def test_the_distance_of_the_offered_gaps_is_the_one_that_tcpdump_sees(wire):
    line = "send --port packet:near --rate 150kpps --count 20000 --pattern poisson --seed 1"
    with wire.tcpdump("far", "far.pcap", 20000):
        result = wire.gaplab(line, status=(3,))
    gaps = np.diff([at for at, _ in read_pcap("far.pcap")])
    seen = stats.kstest(gaps, stats.expon(scale=1e9 / 150e3).cdf).statistic
    assert result["offered_distance"] == pytest.approx(seen, abs=0.05)
    assert "pattern" in {reason["code"] for reason in result["reasons"]}


def test_the_rate_inside_bursts_is_the_one_that_tcpdump_sees(wire):
    with wire.tcpdump("far", "far.pcap", 3200):
        result = wire.gaplab(
            "send --port packet:near --rate 8kpps --count 3200 --pattern burst:32", status=RAN
        )
    bursts = np.reshape([at for at, _ in read_pcap("far.pcap")], (-1, 32))
    assert result["burst_rate_pps"] == pytest.approx(1e9 / np.diff(bursts).mean(), rel=0.1)
    assert any("Inside bursts" in note for note in result["notes"])


def test_bursts_that_are_too_slow_to_fill_the_device_are_not_valid():
    with open_testbed("veth", "router") as testbed, lab_on(testbed) as lab:
        lab.testbed = replace(testbed, device=replace(testbed.device, capacity_pps=1e6))
        trial = lab.measure(
            "device", Traffic(rate="1kpps", pattern="burst:32", count=320), attempts=1
        )
    assert "burst" in codes(trial)
