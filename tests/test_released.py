"""What the first release wrote still opens whole, and the programs in its manual still run.

tests/released/make.sh says how each file was made.
"""

import html
import json
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import CHECKOUT, GAPLAB, HERE, output_of

import gaplab
from gaplab.analysis.statistics.stored import open_results
from gaplab.calibration.record import read_calibration

RELEASED = CHECKOUT / "tests" / "released"
SHOWN = json.loads((RELEASED / "shown.json").read_text())
RUNS = [name for name in SHOWN if name.startswith("runs/")]
ANALYSES = [name for name in SHOWN if name.startswith("analyses/")]
# That release gave every trial these keys of single experiments, with these values if unused.
UNUSED = dict.fromkeys(["precise", "noise_ns", "cable_m", "load", "service_time_ns", "theory_ns"])
UNUSED["idle_latency_ns"] = 0
RETITLED = {"Whose tail it is (measured)": "Tail latency: tester or device? (measured)"}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASED / "files.tar.xz") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def released(unpacked):
    """Puts a copy of the files into the test's folder."""
    shutil.copytree(unpacked, ".", dirs_exist_ok=True)


def stored(file):
    return json.loads(Path(file).read_text())


def assert_holds(today, then, where=""):
    """Every key and value of `then` is in `today`, which may have more keys."""
    if isinstance(then, dict):
        assert then.keys() <= today.keys(), where
        for key in then:
            assert_holds(today[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(today) == len(then), where
        for index, item in enumerate(then):
            assert_holds(today[index], item, f"{where}[{index}]")
    elif isinstance(then, float):
        assert today == pytest.approx(then, rel=1e-12), where
    else:
        assert today == then, where


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_whole(released, name):
    run = gaplab.open_run(name)
    trials = [stored(file) for file in sorted(Path(name).glob("trials/*/trial.json"))]
    for trial in trials:
        for key, value in UNUSED.items():
            if trial[key] == value:
                del trial[key]
    summaries = [stored(file) for file in sorted(Path(name).glob("summaries/*.json"))]
    assert trials
    assert_holds(run.to_dict(), {"trials": trials, "summaries": summaries})
    assert_holds(run.info.to_dict(), stored(f"{name}/run.json"))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_s_report_has_the_tables_and_figures_that_it_had(released, name):
    sections = gaplab.report(name).read_text().split("<h2>")[1:]
    tables = [[html.unescape(part.split("</h2>")[0]), part.count("<tr")] for part in sections]
    for title, rows in SHOWN[name]["tables"]:
        assert [RETITLED.get(title, title), rows] in tables
    assert {file.stem for file in Path(name).glob("figures/*.svg")} >= {*SHOWN[name]["figures"]}


@pytest.mark.parametrize("name", RUNS + ANALYSES)
def test_a_result_does_not_differ_from_itself(released, name):
    comparison = gaplab.compare(name, name)
    assert (comparison.differ, comparison.unpaired) == (False, [])
    assert {row.difference for row in comparison.differences} == {0}


def test_runs_are_compared_by_what_their_experiment_was_about(released):
    def quantities(name):
        return {row.quantity for row in gaplab.compare(name, name).differences}

    assert quantities("runs/precision") == {"gaps", "gap error", "lost"}
    assert quantities("runs/throughput") == {"throughput", "latency", "lost"}
    assert quantities("runs/loopback") == {"offset", "latency", "lost"}
    assert quantities("runs/driver") == {"forwarded"}
    assert {"flow voice latency", "flow bulk latency"} < quantities("runs/flows")


@pytest.mark.parametrize("name", sorted({*RUNS} - {"runs/driver", "runs/pages"}))
def test_the_samples_give_the_stored_figures_again(released, name):
    run = gaplab.open_run(name)
    trials = [trial for trial in run.trials if not trial.searching and trial.gaps_ns]
    assert trials
    for trial in trials:
        assert len(run.samples(trial)) == trial.packets.received
        gaps = gaplab.analyze_trial(run, trial, probes=False)
        assert (gaps.gaps_ns, gaps.mse_ns2) == (trial.gaps_ns, trial.mse_ns2)
        if trial.latency_ns:
            latency = gaplab.analyze_trial(run, trial).latency_ns
            assert latency.to_dict() == pytest.approx(trial.latency_ns.to_dict(), abs=0.001)
            assert np.max(run.raw_latencies_ns(trial)) == trial.raw_latency_ns.max


@pytest.mark.parametrize("name", ["runs/loopback", "runs/cables"])
def test_a_calibration_opens_whole_and_corrects_a_new_trial(released, name):
    file = Path(name, "calibration.json")
    calibration = stored(file)
    assert_holds(read_calibration(file).to_dict(), calibration)
    options = {"testbed": "sim", "loads": [0.1], "patterns": ["cbr"], "duration": "30ms"}
    raw = gaplab.run("patterns", calibration="none", seed=1, quiet=True, **options)
    calibration["tester"]["machine"] = raw.info.host.cpu
    file.write_text(json.dumps(calibration))

    (trial,) = gaplab.run("patterns", calibration=file, seed=1, quiet=True, **options).trials
    # The device's two cables of 1 m take 9.3 ns.
    expected_ns = calibration["points"][0]["offset_ns"]["value"] + 9.3
    assert trial.offset_ns.value == pytest.approx(expected_ns, abs=0.5)
    assert trial.latency_ns.p50 == pytest.approx(raw.trials[0].latency_ns.p50 - expected_ns, abs=1)


def test_the_calibrations_also_correct_a_capture(released):
    for file in ["runs/loopback/calibration.json", "runs/cables/cables.json"]:
        found = gaplab.analyze("captures/cbr.pcap", calibration=file)
        assert found.offset_ns == pytest.approx(310.7, abs=3)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("cbr", "analyze captures/cbr.pcap --rate 1Mpps"),
        ("poisson", "analyze captures/poisson.pcapng --rate 1Mpps --pattern poisson --seed 1"),
        ("taps", "latency captures/cbr.pcap captures/copy.pcap --offset=-300ns"),
    ],
)
def test_captures_with_the_first_probe_give_what_they_gave(released, name, command):
    (then,) = stored(f"analyses/{name}/analysis.json")["results"]
    del then["notes"]
    assert_holds(HERE.gaplab(f"{command} --out again"), then)
    figures = sorted(file.stem for file in Path("again").glob("figures/*.svg"))
    assert figures == SHOWN[f"analyses/{name}"]["figures"]
    assert gaplab.compare(f"analyses/{name}", "again").differ is False


@pytest.mark.parametrize("name", ANALYSES)
def test_an_analysis_opens_whole(released, name):
    (found,) = open_results((name,))
    assert [found.to_dict()] == stored(f"{name}/analysis.json")["results"]
    ((title, _),) = SHOWN[name]["tables"]
    page = gaplab.report(name, out="again").read_text()
    assert title in page
    assert f"{found.latency_ns.p50:,.1f} ns" in page


@pytest.mark.parametrize(
    ("name", "command", "new_trials"),
    [
        (
            "runs/patterns",
            "patterns --loads 0.1,0.5 --patterns poisson --duration 10ms --stamps software "
            "--repeats 3",
            2,
        ),
        ("runs/sizes", "sizes.py --calibration none --sizes 64,512,1518", 1),
        ("runs/qos", "qos --calibration none --loads 0.1,0.2 --duration 30ms", 1),
        ("runs/flows", "flows --calibration none --traffic flows.toml --stamps software", 0),
        ("runs/precision", "precision --calibration none --rates 100kpps --duration 2ms", 0),
    ],
)
def test_a_resumed_run_measures_only_what_is_missing(released, name, command, new_trials):
    before = gaplab.open_run(name).trials
    HERE.gaplab(f"run {command} --testbed sim --seed 1 --out {name} --resume")
    after = gaplab.open_run(name).trials
    assert after[: len(before)] == before
    assert [trial.valid for trial in after[len(before) :]] == [True] * new_trials


def programs_in(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.slow
def test_the_programs_of_its_manual_run():
    """test_docs.py runs those pages whose programs are still in today's manual, word for word."""
    today = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]
    current = {program for page in today for program in programs_in(page)}
    environment = os.environ | {"PATH": f"{Path(GAPLAB).parent}:{os.environ['PATH']}"}
    pages = sorted(RELEASED.glob("programs/*.md"))
    assert pages
    for page in pages:
        if set(programs_in(page)) <= current:
            continue
        Path(page.stem).mkdir()
        for language, code in programs_in(page):
            shell = ("sh", "-ec") if language == "sh" else (sys.executable, "-c")
            output_of(*shell, code, env=environment, cwd=page.stem)
