"""Calibration in the simulated lab, whose truth is known, and the file that holds the result."""

import json
import random
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import HERE, lab_on

import gaplab
from gaplab import Traffic
from gaplab.experiments.cables import fit_cables
from gaplab.experiments.testbeds import open_testbed
from gaplab.experiments.testbeds.testbed import Path as LabPath
from gaplab.schema.cable import Cable
from gaplab.schema.rate_control import RateControl

STEP_NS = 12.8
SHORT = "--testbed sim --duration 0.2s"


class HiddenLab:
    """Knows the truth. The testbed tells only what is printed on the cables."""

    def __init__(self, seed):
        self.draw = draw = random.Random(seed).uniform
        self.ends = [{"phy_delay_ns": draw(100, 1100), "drift_ppm": draw(-50, 50)} for _ in "ab"]
        self.offset_ns = sum(end["phy_delay_ns"] for end in self.ends)
        self.service_time_ns, self.velocity = draw(500, 20_000), draw(0.65, 0.8)

    def path(self, lengths_m, velocity, *device):
        cables = [Cable(length_m=one, velocity_factor=self.velocity) for one in lengths_m]
        real = [one * self.draw(0.99, 1.01) for one in lengths_m]
        stages = [{"kind": "cable", "length_m": one, "velocity_factor": velocity} for one in real]
        ports = [self.ends[0] | {"to": 1, "stages": [*device, *stages]}, self.ends[1]]
        return LabPath("sim:10G", "sim:10G", simulation={"ports": ports}, cables=cables)

    def testbed(self, sim):
        def near_nominal():
            return self.velocity * self.draw(0.98, 1.02)

        device = {"kind": "queue", "service_time_ns": self.service_time_ns, "buffer": 64}
        paths = {
            "loopback": self.path([self.draw(1, 10)], near_nominal()),
            "device": self.path([self.draw(1, 10), self.draw(1, 10)], near_nominal(), device),
        }
        return replace(sim, paths=paths, connect=lambda metres: self.path([metres], self.velocity))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_95_percent_intervals_hold_the_truth_in_200_hidden_set_ups():
    load, held, errors = Traffic(rate="2kpps", duration="0.15s"), [], []
    misses = []
    with open_testbed("sim") as sim, lab_on(sim) as lab:
        for seed in range(200):
            truth = HiddenLab(seed)
            lab.testbed = truth.testbed(sim)
            (point,) = lab.measure_loopback([64], ["2kpps"], "0.15s").points
            device = lab.measure("device", load).mean_latency_ns
            cables, _ = fit_cables(lab, [2, 20, 50], load, RateControl(method="software"), 0, 0.01)
            pairs = [
                (point.offset_ns, truth.offset_ns),
                (device, truth.service_time_ns),
                (cables.offset_ns, truth.offset_ns),
                (cables.velocity_factor, truth.velocity),
            ]
            held.append([abs(found.value - real) <= found.uncertainty for found, real in pairs])
            misses.append([(found.value - real) / found.uncertainty for found, real in pairs])
            errors.append(device.value - truth.service_time_ns)
    coverage = np.mean(held, axis=0)
    print(f"coverage {coverage}, worst error {np.abs(errors).max():.2f} ns")
    # The cable fit's hold 98 % in the long run, so 200 set-ups may well show no miss of one alone.
    assert coverage.min() >= 0.9 and coverage.mean() <= 0.99, coverage
    # Nor is any one of them far too wide. An exact interval reaches 1.96 times the typical error.
    reach = 1 / np.sqrt(np.mean(np.square(misses), axis=0))
    print(f"intervals reach {reach} times the typical error")
    assert reach.max() < 2.6, reach
    assert np.abs(errors).max() < STEP_NS


def test_the_loopback_s_own_cable_is_recorded_and_is_no_part_of_the_offset():
    result = HERE.gaplab(
        f"calibrate loopback {SHORT} --sizes 64,1518 --rate 5kpps,200kpps --out run"
    )
    stored = json.loads(Path("run/calibration.json").read_text())
    assert stored == result["calibration"] == json.loads(Path(result["file"]).read_text())
    assert [cable["length_m"] for cable in stored["cables"]] == [2]
    points = stored["points"]
    assert [(one["size"], one["rate_pps"]) for one in points] == [
        (size, rate) for size in (64, 1518) for rate in (5e3, 2e5)
    ]
    for point in points:
        assert point["offset_ns"]["value"] == pytest.approx(310.7, abs=2)
        assert point["granularity_ns"] == STEP_NS
        # Two roundings to a step.
        assert point["noise_ns"] == pytest.approx(STEP_NS / 6**0.5, rel=0.15)
    assert stored["fit_for"] == ["hardware devices", "software devices"]
    assert "fit for hardware devices" in Path("run/report.html").read_text()


def test_software_stamps_are_not_fit_for_hardware_devices():
    result = HERE.gaplab(f"calibrate loopback {SHORT} --sizes 64 --rate 5kpps --stamps software")
    assert result["calibration"]["fit_for"] == ["software devices"]


def device_trial(line=""):
    trials = HERE.gaplab(f"run patterns {SHORT} --loads 0.3 --patterns cbr {line}")["trials"]
    return len(trials), trials[-1]


@pytest.mark.slow
def test_experiments_apply_a_kept_calibration_and_say_so_when_there_is_none():
    _, raw = device_trial("--calibration none")
    assert (raw["offset_ns"], raw["calibration"]) == (None, "none was asked for")
    assert raw["latency_ns"] == raw["raw_latency_ns"]
    # Without one, nobody knows where in a register read the two clocks were taken.
    assert raw["mean_latency_ns"]["uncertainty"] > 500
    assert device_trial()[0] == 2

    kept = HERE.gaplab(f"calibrate loopback {SHORT} --sizes 64 --rate 5kpps")
    count, trial = device_trial()
    assert count == 1
    assert trial["calibration"].startswith(kept["file"])
    assert trial["raw_latency_ns"]["mean"] == pytest.approx(10_320, abs=3)
    assert trial["latency_ns"]["mean"] == pytest.approx(10_000, abs=3)
    assert trial["mean_latency_ns"]["uncertainty"] > kept["offset_ns"]["uncertainty"]
    # Other stamps have another offset.
    assert "this run" in device_trial("--stamps software")[1]["calibration"]


@contextmanager
def edited(file, **changes):
    before = Path(file).read_text()
    stored = json.loads(before)
    Path(file).write_text(json.dumps(stored | {"tester": stored["tester"] | changes}))
    yield
    Path(file).write_text(before)


@pytest.mark.slow
def test_a_calibration_that_does_not_match_is_refused_with_what_differs():
    HERE.gaplab(f"calibrate loopback {SHORT} --sizes 128 --rate 5kpps --stamps software --out own")
    line = f"run patterns {SHORT} --calibration own"
    assert "stamps was software out, software in and is hardware" in HERE.refusal(line)
    assert "rate control was software and is crc-gap" in HERE.refusal(
        line, "--rate-control=crc-gap"
    )
    line += " --stamps software"
    assert "frame size was 128 and is 64" in HERE.refusal(line)
    for field in ["sending_port", "receiving_port", "drivers", "link_speed", "machine"]:
        with edited("own/calibration.json", **{field: "other"}):
            assert f"{field.replace('_', ' ')} was other" in HERE.refusal(line)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"format_version": 999}', "upgrade"),
        ("{", "damaged"),
        ("[]", "damaged"),
        (None, "no calibration"),
    ],
)
def test_a_broken_calibration_file_is_refused(text, words):
    if text:
        Path("c.json").write_text(text)
    with pytest.raises(gaplab.InputError, match=words):
        gaplab.run("patterns", testbed="sim", calibration="c.json", quiet=True)


@pytest.mark.slow
def test_the_guide_asks_for_cable_after_cable():
    Path("answers").write_text("2m\ntwo metres\n1000 cm\n50\n\n")
    with Path("answers").open() as answers:
        result = HERE.gaplab(f"calibrate cables {SHORT} --out run --seed 1", stdin=answers)
    assert [cable["length_m"] for cable in result["cables"]] == [2, 10, 50]
    assert result["source"] == "simulated"
    assert result["offset_ns"]["value"] == pytest.approx(310.7, abs=2)
    assert result["velocity_factor"]["value"] == pytest.approx(0.72, abs=0.01)
    assert Path("run/figures/cables.png").exists()
    assert device_trial()[1]["calibration"].startswith(result["file"])


def test_a_testbed_with_no_wire_has_no_cable_to_swap():
    assert "has no cable" in HERE.refusal("calibrate cables --testbed veth --lengths 1,2")
