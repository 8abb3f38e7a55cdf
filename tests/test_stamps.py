"""Each kind of stamps: against tcpdump, the simulated wire, QEMU's igb and Linux's driver."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from links import in_guest, on_wire
from probes import departure_of
from support import HERE, RAN, lab_on, read_pcap, sequence_of, tshark, wait_until

import gaplab
from gaplab import Traffic
from gaplab.experiments.testbeds import open_testbed
from gaplab.experiments.trials.plan import JobFiles, probes_job, traffic_job
from gaplab.schema.rate_control import RateControl
from gaplab.schema.timestamps import Timestamping


def probes_of(lab, trial):
    with (lab.run.folder(trial.number) / "probes.csv").open() as file:
        return list(csv.DictReader(file))


def test_kernel_stamps_lie_between_the_sender_s_own_and_tcpdump_s(wire):
    testbed = on_wire(wire)
    with wire.tcpdump("far", "far.pcap", 2000), lab_on(testbed) as lab:
        trial = lab.measure("loopback", Traffic(rate="10kpps", count=2000), attempts=1)
        # The warm-up's frames count too for tcpdump.
        wait_until(lambda: 1999 in (sequence_of(frame) for _, frame in read_pcap("far.pcap")))
    assert (trial.stamps, trial.stamp_yield) == ("kernel out, kernel in", 1)
    seen = read_pcap("far.pcap")[-2000:]
    assert [sequence_of(frame) for _, frame in seen] == list(range(2000))
    own = [departure_of(frame, at) - trial.epoch_ns for at, frame in seen]
    samples = lab.run.samples(trial)
    assert [at - trial.epoch_ns for at, _ in seen] == list(samples["received_ps"] // 1000)
    assert (own < samples["sent_ps"] // 1000).all()
    assert (samples["sent_ps"] < samples["received_ps"]).all()


@pytest.mark.real_time
@pytest.mark.slow
def test_timestamps_compares_the_methods_that_a_testbed_has():
    result = HERE.gaplab(
        "run timestamps --rates 5kpps,50kpps --duration 0.2s --out run", status=RAN
    )
    medians = {(t["stamps"], t["rate_pps"]): t["raw_latency_ns"]["p50"] for t in result["trials"]}
    assert len(medians) == 4
    for rate in (5e3, 5e4):
        assert medians["kernel out, kernel in", rate] < medians["software out, software in", rate]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--stamps hardware", "packet:loop0 has no hardware stamps"),
        ("--stamps kernel --testbed sim", "sim:10G has no kernel stamps"),
        ("--stamps hardwear", "hardware"),
    ],
)
def test_stamps_that_a_port_lacks_are_refused(line, words):
    assert words in HERE.refusal(f"calibrate loopback {line}")


@pytest.mark.parametrize(
    ("method", "pattern"), [("software", "poisson"), ("crc-gap", "poisson"), ("hardware", "cbr")]
)
def test_hardware_probes_measure_the_device_under_any_rate_control(method, pattern):
    rate, seconds = ("1Mpps", 0.4) if method == "hardware" else ("10kpps", 1)
    traffic = Traffic(rate=rate, pattern=pattern, duration=seconds)
    with open_testbed("sim") as sim, lab_on(sim) as lab:
        trial = lab.measure("loopback", traffic, control=RateControl(method=method))
    assert trial.valid
    assert trial.stamp_yield > 0.9
    assert 320 - 2 * 12.8 < trial.latency_ns.min <= trial.latency_ns.max < 320 + 2 * 12.8


@pytest.mark.parametrize("pattern", ["burst:128", "on-off:40us:4ms"])
def test_probes_stand_for_all_frames_of_a_burst(pattern):
    """A probe that finds the latch busy is one that comes late in its burst, and would wait longest."""
    traffic = Traffic(rate="30kpps", pattern=pattern, duration="4s", seed=1)
    with open_testbed("sim") as sim, lab_on(sim) as lab:
        sampled = lab.measure("device", traffic)
        all_frames = lab.measure("device", traffic, stamps="software")
    assert (sampled.valid, sampled.stamps) == (True, "hardware out, hardware in")
    assert sampled.latency_ns.mean == pytest.approx(all_frames.latency_ns.mean, rel=0.15)


def test_probes_do_not_wait_for_replies_and_each_gets_an_outcome():
    traffic = Traffic(rate="150kpps", duration="0.2s", seed=5)
    with open_testbed("sim") as sim, lab_on(sim) as lab:
        direct, overloaded = (lab.measure(path, traffic) for path in ("loopback", "device"))
    first, second = (probes_of(lab, trial) for trial in (direct, overloaded))
    sequences = [int(row["sequence"]) for row in first]
    assert sequences == [int(row["sequence"]) for row in second]
    assert [number // 75 for number in sequences] == list(range(400))
    assert len({number % 75 for number in sequences}) > 60
    arrived = np.isin(sequences, lab.run.samples(overloaded)["sequence"])
    assert [row["outcome"] != "lost" for row in second] == list(arrived)
    assert overloaded.stamp_yield == pytest.approx(2 / 3, abs=0.1)
    # The full queue holds ten probes at once.
    assert overloaded.raw_latency_ns.max == pytest.approx(512 * 10_000, rel=0.01)


@pytest.mark.parametrize(
    ("form", "size", "probe"),
    [
        ("layer-2", 64, ["64", "", ""]),
        ("udp", 64, ["80", "1", "319"]),
        ("udp", 128, ["128", "1", "319"]),
    ],
)
def test_tshark_takes_the_probes_for_ptp_and_the_other_frames_are_untouched(form, size, probe):
    traffic = Traffic(rate="100kpps", count=3000, size=size, vary={"ip.src": "198.18.0.0/24"})
    stamps = replace(Timestamping.parse("hardware"), ptp_form=form)
    with open_testbed("sim") as sim, lab_on(sim) as lab:
        spec = lab.spec("loopback", traffic, RateControl(method="software"))
        negotiated = lab.negotiator.negotiate(spec, sim)
        ports = lab.opener.open(sim.path("loopback"), negotiated.open_path.needs, stamps)
        plan = replace(negotiated.send, record=lab.run.path / "wire.pcap")
        job = traffic_job(plan, ports, negotiated.drain, probes_job(stamps, 100), JobFiles())
        received = lab.engine.run(job, lab.progress, "").directions[0].receive
    assert received.received == 3000
    fields = ["frame.protocols", "frame.len", "ip.checksum.status", "udp.dstport"]
    rows = tshark(plan.record, *fields, options=("-o", "ip.check_checksum:TRUE"))
    probes = [row[1:] for row in rows if ":ptp" in row[0]]
    assert probes == [probe] * received.probes.outcomes["stamped"]
    assert len(probes) >= 28
    assert {tuple(row[1:]) for row in rows if ":ptp" not in row[0]} == {(str(size), "1", "9")}
    assert gaplab.analyze(plan.record, quiet=True).lost == 0


def test_our_igb_driver_gets_1000_hardware_stamped_probes(guest):
    with lab_on(in_guest(guest, "vfio", "vfio")) as lab:
        trial = lab.measure("loopback", Traffic(rate="500pps", count=2000), attempts=1)
    print(trial.probes, trial.latency_ns)
    assert (trial.source, trial.stamps) == ("emulated", "hardware out, hardware in")
    assert trial.probes.outcomes["stamped"] == trial.latency_ns.count >= 1000
    # QEMU takes both stamps within one register write. The two clocks started seconds apart.
    assert abs(trial.latency_ns.p50) < 1e6


def test_sockets_get_transmit_stamps_and_the_device_is_put_back(guest):
    testbed = in_guest(guest, "packet", "packet")
    name = testbed.path("loopback").tx.removeprefix("packet:")

    traffic = Traffic(rate="200pps", count=300)
    with lab_on(testbed) as lab:
        # Linux switches receive stamps on, and QEMU's latch then gives it only one.
        trial = lab.measure("loopback", traffic, attempts=1)
        assert (trial.stamps, trial.stamp_yield) == ("kernel out, kernel in", 1)
        trial = lab.measure("loopback", traffic, attempts=1, stamps="hardware/kernel")
        print(trial.probes, trial.latency_ns)
        assert guest.stamping(name) == ["0", "1", "0"]
    assert guest.stamping(name) == ["0", "0", "0"]
    assert trial.stamps == "hardware out, kernel in"
    # Linux takes its time to fetch a stamp, and until then the latch is busy.
    outcomes = trial.probes.outcomes
    assert outcomes["stamped"] > outcomes.get("no-departure-stamp", 0)
    assert outcomes.keys() <= {"stamped", "latch-busy", "no-departure-stamp"}
    assert trial.latency_ns.p50 > 0


def test_a_successful_enable_is_not_taken_for_a_stamp(guest):
    """Debian's DPDK switches stamps on, and never asks the NIC for one."""
    with lab_on(in_guest(guest, "dpdk", "dpdk")) as lab:
        traffic = Traffic(rate="200pps", count=50)
        with pytest.raises(gaplab.InputError, match="real probes"):
            lab.measure("loopback", traffic, stamps="hardware")
        assert lab.measure("loopback", traffic, attempts=1).stamps == "software out, software in"
