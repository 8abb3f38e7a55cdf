from pathlib import Path

import numpy as np
import pytest
from support import HERE

import gaplab
from gaplab.calibration.cables import LIGHT_M_PER_NS, fit_cables

# Table 5.3 of Paul Emmerich's dissertation.
FIBRE = "length_m,latency_ns\n2,320\n8.5,352\n20,403.2\n"
COPPER = "length_m,latency_ns\n2,2156.8\n10,2195.2\n50,2387.2\n"


def calibrated(text, **options):
    Path("cables.csv").write_text(text, encoding="utf-8", newline="")
    return gaplab.calibrate_cables("cables.csv", **options)


@pytest.mark.parametrize(
    ("text", "offset", "speed"), [(FIBRE, 310.7, 0.72), (COPPER, 2147.2, 0.69)]
)
def test_the_dissertation_s_cables_give_its_offset_and_speed(text, offset, speed):
    Path("cables.csv").write_text(text)
    result = HERE.gaplab("calibrate cables cables.csv --out report")
    assert result["offset_ns"]["value"] == pytest.approx(offset, abs=1)
    assert result["velocity_factor"]["value"] == pytest.approx(speed, abs=0.006)
    # The copper points lie exactly on a line.
    assert 2 < result["offset_ns"]["uncertainty"] < 8
    assert Path("report/figures/cables.png").exists()
    assert "never overwritten" in HERE.refusal("calibrate cables cables.csv --out report")


@pytest.mark.parametrize(("cables", "unforeseen_ns"), [(2, 0), (3, 0), (6, 0), (8, 10)])
def test_the_intervals_hold_the_truth_about_as_often_as_they_say(cables, unforeseen_ns):
    random, held = np.random.default_rng(cables), []
    for _ in range(400):
        offset, speed = random.uniform(300, 2500), random.uniform(0.6, 0.8)
        labelled = np.geomspace(1, 60, cables)
        real = labelled * random.uniform(0.99, 1.01, cables)
        leaves = random.uniform(0, 1e4, cables)
        arrives = leaves + offset + real / speed / LIGHT_M_PER_NS
        arrives += random.normal(0, unforeseen_ns, cables)
        fit = fit_cables(labelled, 6.4 * (arrives // 6.4 - leaves // 6.4), 6.4, 0.01)
        pairs = [(fit.offset_ns, offset), (fit.velocity_factor, speed)]
        held.append([abs(found.value - truth) <= found.uncertainty for found, truth in pairs])
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.045)


def test_repeating_a_reading_does_not_shrink_the_interval():
    repeated = calibrated(FIBRE + FIBRE.partition("\n")[2] * 50).offset_ns
    assert repeated.to_dict() == pytest.approx(calibrated(FIBRE).offset_ns.to_dict())


@pytest.mark.parametrize(
    "text",
    [
        "2,320\n8.5,352\n20,403.2",
        "\ufeffLab 2\r\n\r\nLatency (µs);Length (cm)\r\n0,32;200\r\n0,352;850\r\n\r\n0,4032;2000\r\n",
        "320 ns\t2 m\n352 ns\t8.5 m\n403.2 ns\t20 m\n",
        "n,cable,LENGTH_M,LATENCY_NS\n1,red,20,403.2\n2,blue,2,320\n3,grey,8.5,352\n",
    ],
)
def test_a_file_of_cables_as_people_save_it(text):
    assert calibrated(text).offset_ns.to_dict() == pytest.approx(
        calibrated(FIBRE).offset_ns.to_dict()
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2,320\n2,326.4\n", "two lengths"),
        ("2,320\n2.5,320\n3,326.4\n", "does not clearly grow"),
        ("1,2,320\n2,20,403\n", "columns"),
        ("-2,320\n20,403\n", "impossible"),
        ("2,320\n20,\n", "line 2"),
    ],
)
def test_cables_that_allow_no_fit_are_refused(text, cause):
    with pytest.raises(gaplab.InputError, match=cause):
        calibrated(text)


def test_swapped_columns_are_not_valid():
    assert calibrated("320,2\n352,8.5\n403.2,20\n", granularity="1ns").reasons[0].code == "velocity"
