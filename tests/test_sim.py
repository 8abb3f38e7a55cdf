"""The simulated lab, through the command."""

from pathlib import Path

import pytest
from support import HERE, read_pcap, tshark

import gaplab


@pytest.mark.parametrize("file", ["w.pcap", "w.pcapng"])
def test_the_recorded_wire_is_at_line_rate_and_every_fcs_is_good(file):
    result = HERE.gaplab(f"send --port sim:10G --rate max --size 64 --count 20000 --record {file}")
    assert (result["source"], round(result["rate_pps"], -3)) == ("simulated", 14_881_000)
    fields = ("frame.len", "eth.fcs.status", "frame.time_relative")
    rows = tshark(file, *fields, options=("-o", "eth.check_fcs:TRUE"))
    assert {(length, status) for length, status, _ in rows} == {("64", "1")}
    assert float(rows[-1][2]) == pytest.approx(19_999 * 67.2e-9, abs=1e-9)
    assert HERE.gaplab(f"analyze {file}")["source"] == "simulated"


@pytest.mark.parametrize(("port", "pps"), [("sim:1G", 81_274), ("SIM:100g", 8_127_438)])
def test_each_speed_has_its_line_rate(port, pps):
    assert round(gaplab.send(port, rate="max", size=1518, quiet=True).rate_pps) == pps


def test_seeded_runs_repeat_exactly():
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        HERE.gaplab(
            f"send --port sim:10G --rate 1Mpps --pattern poisson --seed {seed} --record {name}"
        )
    assert read_pcap("a") == read_pcap("b") != read_pcap("c")
    runs = [
        gaplab.run("precision", testbed="sim", seed=3, duration="2ms", search=False, quiet=True)
        for _ in "ab"
    ]
    assert runs[0].trials == runs[1].trials


def test_the_simulated_queue_behaves_as_theory_says():
    result = HERE.gaplab("run patterns --patterns cbr,poisson --testbed sim --seed 1 --out run")
    assert {trial["source"] for trial in result["trials"]} == {result["source"]} == {"simulated"}
    loaded = [trial for trial in result["trials"] if trial["experiment"] == "patterns"]
    assert len(loaded) == 6
    for trial in loaded:
        assert trial["valid"]
        assert trial["latency_ns"]["mean"] == pytest.approx(trial["theory_ns"], rel=0.03)
    assert "simulated" in Path("run/figures/patterns.svg").read_text()


def test_an_overloaded_device_s_loss_is_counted():
    run = gaplab.run("patterns", testbed="sim", loads=2, patterns="cbr", duration=0.1, quiet=True)
    packets = run.trials[-1].packets
    assert (packets.sent, packets.dropped_by_receiver) == (20_000, 0)
    assert packets.lost == pytest.approx(10_000, abs=2)
