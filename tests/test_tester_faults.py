"""The tester's faults stay the tester's, and the load that is shown is the load that was offered."""

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from support import HERE, lab_on

import gaplab
from gaplab import Flow, Traffic
from gaplab.experiments.builtin import throughput
from gaplab.experiments.testbeds import open_testbed
from gaplab.generators.plan import SendPlan, one_way
from gaplab.schema.rate_control import RateControl

# The simulated device takes 10 µs for a frame.
CAPACITY_PPS = 100e3


@contextmanager
def faulty_lab(*faults, impairments=(), buffer=512, **sending_port):
    with open_testbed("sim") as testbed:
        path = testbed.path("device")
        near, far = path.simulation["ports"]
        stages = [
            stage | {"buffer": buffer} if stage["kind"] == "queue" else stage
            for stage in near["stages"]
        ]
        stages += [{"kind": "impair", "impairments": impairments}] if impairments else []
        ports = [near | sending_port | {"stages": stages}, far]
        path = replace(path, simulation={"ports": ports, "faults": faults})
        with lab_on(replace(testbed, paths={"device": path})) as lab:
            yield lab


def stall(duration_ns, frame=1000, **more):
    return {"kind": "stall", "frame": frame, "duration_ns": duration_ns, **more}


def codes(trial):
    return {reason.code for reason in trial.reasons}


def measured(traffic, *faults, options=None, **set_up):
    with faulty_lab(*faults, **set_up) as lab:
        return lab.measure("device", traffic, attempts=1, stamps="software", **options or {})


def test_the_catch_up_after_a_stall_does_not_overload_a_device_that_has_room():
    traffic = Traffic(rate=0.7 * CAPACITY_PPS, pattern="poisson", duration="0.5s", seed=1)
    calm = measured(traffic)
    Path("run").rename("calm")
    stalled = measured(traffic, stall(1e6))
    assert stalled.valid
    assert stalled.latency_ns.p99 == pytest.approx(calm.latency_ns.p99, rel=0.05)


def test_a_queue_that_the_catch_up_has_built_is_not_the_device_s_tail_and_the_trial_is_repeated():
    with faulty_lab(stall(2e6, trials=[0])) as lab:
        trial = lab.measure("device", Traffic(rate=97e3, duration="0.5s"), stamps="software")
    first, second = lab.run.trials
    assert (codes(first), first.tail.origin) == ({"stall"}, "tester")
    assert (second, second.valid) == (trial, True)
    assert first.latency_ns.p99 > 10 * second.latency_ns.p99


def test_loss_from_the_catch_up_is_not_the_device_s():
    traffic, options = Traffic(rate=97e3, duration="0.5s"), {"counts_only": True}
    trial = measured(traffic, stall(2e6), buffer=20, options=options)
    assert (trial.packets.lost > 0, codes(trial)) == (True, {"stall"})


def test_a_lossy_device_stays_valid_beside_stalls_that_cost_nothing():
    drops = [{"effect": "drop", "share": 0.01}]
    trial = measured(
        Traffic(rate=50e3, duration="0.5s"), stall(2e5, every_ns=5e7), impairments=drops
    )
    assert (trial.stalls >= 9, trial.packets.lost > 200, trial.valid) == (True, True, True)


def throughput_row(*faults, **set_up):
    with faulty_lab(*faults, **set_up) as lab:
        throughput.experiment(lab, [64], parts=["throughput"], duration="0.2s", width=0.01)
    (row,) = lab.run.summaries[0].rows
    return row


def test_a_search_that_stalls_keep_from_the_device_s_limit_gives_a_lower_bound():
    row = throughput_row(stall(2e6, frame=100, every_ns=1e8), buffer=40)
    assert (row["limited_by"], row["is_lower_bound"]) == ("the generator", True)
    assert row["throughput_pps"] < CAPACITY_PPS


def test_a_long_path_has_the_throughput_of_a_short_one():
    row = throughput_row(impairments=[{"effect": "delay", "delay_ns": 30e6}], buffer=40)
    assert (row["limited_by"], row["is_lower_bound"]) == ("the device", False)
    assert row["throughput_pps"] == pytest.approx(CAPACITY_PPS, rel=0.012)


def test_a_buffer_that_is_still_filling_is_no_throughput():
    assert throughput_row(buffer=100_000)["throughput_pps"] == pytest.approx(101e3, rel=0.011)


@pytest.mark.parametrize(
    "delay",
    [
        {"delay_ns": 0.7e9, "frames": [990, 1000]},
        {"delay_ns": 1.5e9, "frames": [3, 4]},
        {"delay_ns": 4e9},
    ],
)
def test_late_is_not_lost(delay):
    trial = measured(Traffic(rate="10kpps", count=1000), impairments=[{"effect": "delay", **delay}])
    assert (trial.packets.lost, trial.valid) == (0, True)
    assert trial.latency_ns.max > delay["delay_ns"]


def test_the_flows_share_the_receiver_s_drops():
    traffic = Traffic(flows=[Flow(), Flow()], rate="80kpps", count=4000)
    hang = {"kind": "receive-hang", "frame": 3000}
    drops = [{"effect": "drop", "share": 0.2}]
    trial = measured(traffic, hang, impairments=drops)
    assert "receiver-dropped" in codes(trial)
    for name in ("lost", "dropped_by_receiver"):
        total = getattr(trial.packets, name)
        assert sum(getattr(flow.packets, name) for flow in trial.flows) == total > 0


@pytest.mark.parametrize("speed", [0.37, 0.95, 1.05])
def test_crc_gap_shows_the_rate_of_the_real_wire(speed):
    options = {"rate_control": "crc-gap", "counts_only": True}
    trial = measured(Traffic(rate="50kpps", count=5000), wire_speed=speed, options=options)
    assert codes(trial) == {"rate"} or (speed > 1 and "rate" in codes(trial))
    assert trial.achieved_rate_pps == pytest.approx(50e3 * speed, rel=0.01)


def test_a_refused_job_leaves_no_limiter_on():
    with faulty_lab() as lab:
        port = lab.ports("device", 64)[0]
        limiter = RateControl(method="hardware")
        limited = SendPlan(Traffic(rate="50kpps", count=100), port, lab.thresholds, limiter)
        Path("taken.csv").write_text("mine")
        with pytest.raises(gaplab.InputError, match="never overwritten"):
            lab.engine.run(one_way(limited.job("taken.csv")), lab.progress, "")
        trial = lab.measure("device", Traffic(rate="90kpps", count=2000), counts_only=True)
    assert trial.arrival_rate_pps == pytest.approx(90e3, rel=0.001)


@pytest.mark.parametrize("fault", [{}, {"frame": 500}])
def test_a_port_that_takes_nothing_is_not_valid(fault):
    hang = {"kind": "transmit-hang", **fault}
    trial = measured(Traffic(rate="max", duration="20ms"), hang, options={"counts_only": True})
    assert "port" in codes(trial)


def test_a_pattern_that_is_too_fast_for_the_sender_is_not_valid():
    # Each frame now takes the sender 3.3 µs, as on veth.
    slow_send = stall(3_300, frame=0, every_ns=3_400)
    trial = measured(Traffic(rate="60kpps", pattern="poisson", count=5000), slow_send)
    assert "pattern" in codes(trial)
    assert trial.offered_distance > 0.1


def test_a_heavy_tailed_draw_shows_the_rate_that_it_had():
    result = gaplab.send(
        "sim:10G",
        rate="50kpps",
        pattern="pareto:1.1",
        count=5000,
        seed=1,
        record="wire.pcap",
        quiet=True,
    )
    assert result.rate_pps == pytest.approx(
        gaplab.analyze("wire.pcap", quiet=True).rate_pps, rel=1e-3
    )
    assert result.rate_pps > 55e3
    assert any("long run" in note for note in result.notes)


@pytest.mark.parametrize("method", ["software", "crc-gap"])
def test_bursts_on_a_wire_have_its_rate(method):
    traffic = Traffic(rate="50kpps", pattern="burst:32", count=3200)
    trial = measured(traffic, options={"rate_control": method, "counts_only": True})
    assert (trial.valid, trial.burst_rate_pps) == (True, pytest.approx(1e10 / 672, rel=0.01))


def test_a_load_is_never_silently_a_share_of_another_rate():
    for line in ("patterns --loads 0.5 --size 1518", "qos --background size=1518"):
        assert "only for frames of 64 bytes" in HERE.refusal(f"run {line} --testbed sim")
    options = {
        "size": 1518,
        "patterns": "cbr",
        "duration": "10ms",
        "calibration": "none",
        "quiet": True,
    }
    assert gaplab.run("patterns", testbed="sim", rates="7kpps", **options).trials[0].rate_pps == 7e3
    gaplab.init("lab.toml", example="sim")
    with Path("lab.toml").open("a") as file:
        file.write('capacity = "123.04Mbps"\n')
    (trial,) = gaplab.run("patterns", testbed="lab.toml", loads=0.5, **options).trials
    assert trial.rate_pps == pytest.approx(5e3)


def test_measure_obeys_a_keyword_or_refuses_it():
    traffic = Traffic(rate="50kpps", count=500)
    with faulty_lab() as lab:
        trial = lab.measure(
            "device", traffic, rate_control="crc-gap", stamps="software", seed=7, rules=5
        )
        assert (trial.rate_control, trial.stamps, trial.seed) == (
            "crc-gap",
            "software out, software in",
            7,
        )
        assert (trial.rules, trial.labels) == (5, {"rules": 5})
        for name in ("attempt", "stamp", "rate", "duration", "cpu", "filler", "batch", "late"):
            with pytest.raises(gaplab.InputError, match=f"'{name}'"):
                lab.measure("device", traffic, **{name: 1})


def test_a_valid_calibration_does_not_make_the_run_valid():
    Path("spoilt.py").write_text(
        "from gaplab import Traffic\n"
        "from gaplab.experiments import Conclusion, Reason\n"
        "def experiment(lab):\n"
        "    reason = Reason(code='experiment', problem='It is spoilt', remedy='none')\n"
        "    traffic = Traffic(rate='10kpps', count=1000)\n"
        "    lab.measure('device', traffic, finish=lambda _: Conclusion(reasons=[reason]))\n"
    )
    trials = HERE.gaplab("run spoilt.py --testbed sim", status=(3,))["trials"]
    assert [(trial["experiment"], trial["valid"]) for trial in trials] == [
        ("loopback", True),
        ("spoilt", False),
    ]
