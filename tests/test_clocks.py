from pathlib import Path

import numpy as np
import pytest
from support import HERE, require

import gaplab
from gaplab.calibration.clocks import allan_deviation, fit_clock


def test_the_simulated_lab_s_hidden_drift_is_found():
    result = HERE.gaplab("calibrate clocks --testbed sim --duration 1h --out clocks")
    assert result["source"] == "simulated"
    drifts = [one["drift_ppm"]["value"] for one in result["clocks"]]
    assert drifts == pytest.approx([0, 20], abs=1e-3)
    assert Path("clocks/figures/clocks.png").exists()
    assert "never overwritten" in HERE.refusal("calibrate clocks --testbed sim --out clocks")
    assert "100ms to 10h" in HERE.refusal("calibrate clocks --testbed sim --duration 1ms")


@pytest.mark.real_time
@pytest.mark.slow
def test_our_igb_driver_reads_qemu_s_clock_at_the_system_time_s_rate():
    require("qemu-system-x86_64")
    result = gaplab.calibrate_clocks(testbed="qemu", duration="2s", quiet=True)
    assert (result.source, result.clocks[0].name) == ("emulated", "system")
    assert [one.drift_ppm.value for one in result.clocks] == pytest.approx([0, 0, 0], abs=2000)


def test_the_intervals_hold_despite_wild_readings():
    random, held = np.random.default_rng(1), []
    for _ in range(100):
        offset, drift, times = random.uniform(0, 1e6), random.uniform(-50, 50), np.arange(200) * 1e7
        readings = (offset + (times + random.uniform(100, 300, 200)) * (1 + drift / 1e6)) // 12.8
        wild = 1e6 * (random.random(200) < 0.02)
        fit = fit_clock(times, 12.8 * readings + wild, np.full(200, 300.0))
        assert fit.drift_ppm.uncertainty < 1
        pairs = [(fit.offset_ns, offset), (fit.drift_ppm, drift)]
        held.append([abs(found.value - truth) <= found.uncertainty for found, truth in pairs])
    assert np.mean(held, axis=0).min() >= 0.95


def test_allan_deviation_follows_theory_for_white_phase_and_frequency_noise():
    noise, times = np.random.default_rng(2).normal(0, 5, 50_000), np.arange(50_000) * 1e9
    seconds, of_phase = allan_deviation(times, noise + 20e-6 * times)
    assert of_phase[:8] == pytest.approx(np.sqrt(3) * 5e-9 / seconds[:8], rel=0.05)
    _, of_frequency = allan_deviation(times, noise.cumsum())
    assert of_frequency[:6] == pytest.approx(5e-9 / np.sqrt(seconds[:6]), rel=0.05)
