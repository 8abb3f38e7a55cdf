"""The four ways to keep a schedule."""

import csv
import ctypes
import json
import os
import signal
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from links import QUIET, VARY
from support import (
    HERE,
    RAN,
    descendants,
    finished,
    read_pcap,
    require,
    sequence_of,
    tshark,
    wait_until,
)

import gaplab
from gaplab.analysis.store.expected import Expected
from gaplab.experiments.testbeds.guest import IGB_PAIR
from gaplab.generators import protocol
from gaplab.generators.methods import with_method_options
from gaplab.generators.plan import SendPlan, limit, one_way
from gaplab.generators.process import Engine
from gaplab.schema.patterns import Pattern
from gaplab.schema.rate_control import RateControl

PATTERNS = [
    *("cbr", "poisson", "poisson-idle", "burst:5", "on-off:20us:9us", "uniform", "normal"),
    *("gamma:0.5", "weibull:3", "pareto:1.7", "self-similar:0.7:4", np.array([3.0, 0, 11.5])),
]


def is_good(frame):
    return zlib.crc32(frame[:-4]).to_bytes(4, "little") == frame[-4:]


@pytest.mark.parametrize("case", range(36))
def test_by_wire_bytes_alone_crc_gap_starts_each_frame_at_its_target(case):
    random = np.random.default_rng(case)
    pattern, gbps = PATTERNS[case % 12], (1, 10, 100)[case // 12]
    size, load = int(random.choice([64, 65, 127, 700, 1518])), random.uniform(0.05, 1)
    shortest = int(random.choice([64, 64, 30]))
    pps = load * gbps * 1e9 / 8 / (size + 20)
    options = {"size": size, "pattern": pattern, "seed": case, "min_filler": shortest}
    sent = gaplab.send(
        f"sim:{gbps}G",
        rate=pps,
        count=3000,
        rate_control="crc-gap",
        record="w",
        quiet=True,
        **options,
    )
    wire = read_pcap("w")
    ends = np.cumsum([len(frame) + 20 for _, frame in wire])
    real = np.array([is_good(frame) for _, frame in wire])
    starts = ends[real] - size - 20
    assert sent.valid
    assert [
        sequence_of(frame) for (_, frame), good in zip(wire, real, strict=True) if good
    ] == list(range(3000))
    assert min(len(frame) for _, frame in wire) >= shortest
    # The wire never stood still.
    assert wire[-1][0] - wire[0][0] == pytest.approx(starts[-1] * 8 / gbps, abs=1.01)

    intended = Expected(Pattern.parse(pattern), pps, link_bps=gbps * 10**9, size=size)
    targets = intended.gaps(1e9 / pps, 2999, seed=case).cumsum() * gbps / 8
    errors, holds_a_filler = abs(starts[1:] - targets), targets - ends[real][:-1] >= shortest + 20
    assert (errors <= np.where(holds_a_filler, 1, (shortest + 20) / 2 + 1e-3)).all()
    assert bool(sent.notes) == (errors > 1.5).any()


def test_tshark_finds_the_fillers_bad_and_the_frames_good():
    result = HERE.gaplab(
        "send --port sim:10G --rate 1Mpps --count 99 --rate-control crc-gap --record w"
    )
    statuses = tshark("w", "eth.fcs.status", options=("-o", "eth.check_fcs:TRUE"))
    assert statuses == [["1"], ["0"]] * 98 + [["1"]]
    assert result["fillers"] == 98
    assert HERE.gaplab("analyze w --rate 1Mpps")["mse_ns2"] == 0


def test_gaps_that_cannot_be_made_are_reported_beforehand():
    process = HERE.start("send --port sim:10G --rate 10Mpps --count 999 --rate-control crc-gap")
    progress = process.stderr.read()
    assert progress.index("up to 33.6 ns early or late") < progress.index("Sending")
    assert finished(process)["valid"]


def test_a_queue_that_runs_dry_is_not_valid():
    # The simulated CPU needs 30 ns for each single frame, and these last 6.7 ns.
    line = "send --port sim:100G --rate 70Mpps --count 9999 --rate-control crc-gap --batch 1"
    assert HERE.gaplab(line, status=(3,))["reasons"][0]["code"] == "dry"


def test_fillers_that_reach_the_far_end_are_refused_and_auto_avoids_them():
    options = {
        "testbed": "sim",
        "rates": "1Mpps",
        "patterns": "cbr",
        "duration": "1ms",
        "search": False,
        "quiet": True,
    }
    with pytest.raises(gaplab.InputError, match="Fillers reach the far end"):
        gaplab.run("precision", methods="crc-gap", filler="foreign-mac", **options)
    for filler, method in [("foreign-mac", "software"), ("bad-fcs", "crc-gap")]:
        assert (
            gaplab.run("precision", methods="auto", filler=filler, **options).trials[0].rate_control
            == method
        )
    assert gaplab.send("sim:10G", rate="1Mpps", quiet=True).rate_control == "software"


def test_pause_fillers_are_valid_frames_that_ask_for_no_time():
    HERE.gaplab(
        "send --port sim:10G --rate 1Mpps --count 2 --rate-control crc-gap --filler pause --record w"
    )
    assert tshark("w", "frame.len", "macc.pause_time")[1] == ["1146", "0"]


def test_the_limiter_s_rounding_is_shown_and_its_pairs_are_on_the_wire():
    result = HERE.gaplab("send --port sim:10G --rate 13Mpps --duration 5ms --record w")
    assert (result["rate_control"], result["sent"]) == ("hardware", 65_000)
    assert "ppm from the asked rate" in result["notes"][0]
    seen = HERE.gaplab("analyze w --rate 13Mpps")
    assert abs(seen["rate_error"]) < 1e-4
    assert seen["gaps_ns"]["min"] == 67


def test_precision_ranks_the_methods_as_the_dissertation_does():
    run = gaplab.run("precision", testbed="sim", rates="1Mpps", duration="20ms", seed=1, quiet=True)
    mse = {t.rate_control: t.mse_ns2 for t in run.trials if t.pattern == "cbr" and not t.searching}
    assert mse["crc-gap"] < 20 < mse["software"] < mse["hardware"]
    # Above half the line rate, no filler fits between two frames.
    highest = max(t.rate_pps for t in run.trials if t.precise and t.rate_control == "crc-gap")
    assert 7e6 < highest < 14.881e6 / 2
    assert not any(t.precise for t in run.trials if t.rate_control == "hardware")
    assert "still precise" in (run.path / "report.html").read_text()


@pytest.mark.real_time
@pytest.mark.slow
def test_outside_generators_are_measured_the_same_way():
    require("sockperf", "tcpreplay", "trafgen", "iperf3", "ITGSend")
    names = "sockperf,tcpreplay,trafgen,iperf3,d-itg"
    half_rate = "tcpreplay -q -i {interface} --pps 1000 --loop 0 --duration {seconds} {pcap}"
    line = f"run precision --generators {names} --rates 2kpps --duration 0.5s --search no --command"
    trials = {one["generator"]: one for one in HERE.gaplab(line, half_rate, status=RAN)["trials"]}
    assert list(trials) == [*names.split(","), "command"]
    assert all(
        trial["mse_ns2"] > 0 and trial["packets"]["received"] > 50 for trial in trials.values()
    )
    assert trials["command"]["rate_error"] < -0.3
    assert not trials["command"]["valid"]


def test_a_stall_is_logged_with_each_late_packet(wire):
    sender = wire.start("send --port packet:near --rate 2kpps --duration 2s --log log.csv")
    wait_until(lambda: int(wire.shell("grep near: /proc/net/dev").split()[10]) > 10)
    (engine,) = descendants(sender.pid)
    os.kill(engine, signal.SIGSTOP)
    time.sleep(0.05)
    os.kill(engine, signal.SIGCONT)
    result = finished(sender, RAN)
    rows = list(csv.DictReader(Path("log.csv").read_text().splitlines()))
    assert result["late"] == sum(row["kind"] == "late" for row in rows) > 50
    assert max(int(row["length_ns"]) for row in rows if row["kind"] != "late") > 30e6
    assert result["caught_up"] > 50


@contextmanager
def frozen(thread):
    """Holds one thread of a process, as a debugger does."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 1 << 30
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(seize, thread, None, None) == ptrace(interrupt, thread, None, None) == 0
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        ptrace(detach, thread, None, None)


def test_a_standby_core_covers_the_first_and_no_frame_is_sent_twice(wire):
    def left():
        return json.loads(wire.shell("ip -j -s link show near"))[0]["stats64"]["tx"]["packets"]

    with wire.tcpdump("far", "far.pcap", 6000):
        sender = wire.start("send --port packet:near --rate 2kpps --count 6000 --cpu 1,0")
        wait_until(left)
        threads = Path(f"/proc/{descendants(sender.pid)[-1]}/task").iterdir()
        workers = (int(one.name) for one in threads if "worker" in (one / "comm").read_text())
        with frozen(next(one for one in workers if os.sched_getaffinity(one) == {1})):
            before = left()
            # The first core may be frozen with one frame in its hands.
            wait_until(lambda: left() >= 5999, seconds=120)
        result = finished(sender, RAN)
    assert sorted(sequence_of(frame) for _, frame in read_pcap("far.pcap")) == list(range(6000))
    assert result["covered"] >= 5999 - before > 0


def test_xdp_captures_every_frame_and_detaches(wire):
    wire.shell("ip link set near mtu 1500; ip link set far mtu 1500")
    capture = wire.start_capture("--port xdp:far --duration forever --out all.pcap")
    assert "xdp" in wire.shell("ip link show far")
    assert "promiscuity 1" in wire.shell("ip -d link show far")
    wire.gaplab("send --port xdp:near --rate 10kpps --count 500", status=RAN)
    foreign = "from socket import *; socket(AF_PACKET, SOCK_RAW).sendto(bytes(99), ('near', 0))"
    wire.shell(f'python3 -c "{foreign}"')
    wait_until(lambda: len(read_pcap("all.pcap")) == 501)
    assert len(read_pcap("all.pcap")[-1][1]) == 99
    os.kill(descendants(capture.pid)[0], signal.SIGKILL)
    capture.communicate()
    wait_until(lambda: "xdp" not in wire.shell("ip link show far"))


def from_linux_to_our_driver(guest, control, job_changes, **traffic):
    """Returns the engine's report, and what arrived."""
    link = guest.link(("packet", IGB_PAIR[0]), ("vfio,ring=4096", IGB_PAIR[1]))
    with Engine(guest.host) as engine, guest.host.writing(Path("far.pcap")) as path:
        near = protocol.PortRequest(
            name=link.near, options=with_method_options(protocol.PortOptions(rx_queues=0), control)
        )
        ports = engine.open([near, protocol.PortRequest(name=link.far)])
        plan = SendPlan(
            gaplab.Traffic(vary=VARY, **traffic), ports[0], gaplab.Thresholds(), control
        )
        keep = protocol.KeepFrames(path=path, snap=9600)
        receive = protocol.ReceiveJob(port=1, cpu=0, keep=keep, limit=limit(None, 4), quiet_ns=2e9)
        done = engine.run(one_way(plan.job().model_copy(update=job_changes), receive), QUIET, "")
    return done, read_pcap("far.pcap")


def test_on_a_packet_port_fillers_go_out_with_so_nofcs(guest):
    """QEMU ignores the bit and has no wire clock, so it shows the bytes as the NIC got them."""
    fillers = {"method": protocol.CrcGap(kind="bad-fcs", shortest=64)}
    _, wire = from_linux_to_our_driver(guest, RateControl(), fillers, rate="500kpps", count=100)
    assert [(len(frame), is_good(frame)) for _, frame in wire[:99]] == (
        [(64, True), (146, False)] * 50
    )[:99]


def test_launch_times_hold_frames_back_in_etf(guest):
    name = guest.port("packet", IGB_PAIR[0]).removeprefix("packet:")
    guest.shell(f"tc qdisc replace dev {name} root etf clockid CLOCK_TAI delta 400000")
    try:
        control = RateControl(method="launch-time")
        done, wire = from_linux_to_our_driver(guest, control, {}, rate="500pps", count=500)
        passed = int(guest.shell(f"tc -s qdisc show dev {name}").split(" pkt")[0].split()[-1])
    finally:
        guest.shell(f"tc qdisc del dev {name} root")
    # An emulated CPU misses some times, and then ETF drops the frame, which must be counted.
    assert len(wire) == passed == 500 - done.counters[0].tx_errors
    assert done.directions[0].send.sent == 500
    times, numbers = np.transpose([(at, sequence_of(frame)) for at, frame in wire])
    assert np.median(np.diff(times) / np.diff(numbers)) == pytest.approx(2e6, rel=0.3)
