"""Reports, figures and comparisons."""

import csv
import os
import re
from pathlib import Path

import numpy as np
import pytest
from capture_files import START, analyze, noted
from scipy.signal import lfilter
from support import HERE, Machine, probe_frame, write_pcap

import gaplab
from gaplab.analysis.report.saving import save_all


def probes(latencies, gap_ns=1000):
    sent = (START + gap_ns * n for n in range(len(latencies)))
    pairs = enumerate(zip(sent, latencies, strict=True))
    return [(time + int(delay), probe_frame(n, time)) for n, (time, delay) in pairs]


def wandering(seed, shift=0):
    """Analyses latencies that are strongly correlated in time."""
    noise = lfilter([1], [1, -0.95], np.random.default_rng(seed).normal(0, 30, 10_000))
    np.savetxt(f"{seed}.txt", 5000 + shift + noise, "%.0f", header="latency_ns")
    return gaplab.analyze(f"{seed}.txt")


def test_each_figure_is_a_file_with_its_data_and_a_file_s_name_stays_text():
    name = "<b>$x_{$.pcap"
    write_pcap(name, probes([500 + n % 3 for n in range(99)]))
    HERE.gaplab("analyze --rate 1Mpps --out out", name)
    page = Path("out/report.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    kinds = ["histogram", "cdf", "ccdf", "time-series"]
    starts = {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml", "csv": b"panel,"}
    for stem in (f"{quantity}-{kind}" for quantity in ("gaps", "latency") for kind in kinds):
        for ending, start in starts.items():
            assert Path(f"out/figures/{stem}.{ending}").read_bytes().startswith(start)
    rows = csv.DictReader(Path("out/figures/latency-ccdf.csv").read_text().splitlines())
    assert {float(row["x"]): float(row["y"]) for row in rows} == {500: 1, 501: 2 / 3, 502: 1 / 3}


@pytest.mark.slow
def test_all_cores_draw_what_one_does_and_a_fault_on_any_is_told():
    Path("gaps.txt").write_text("1\n2\n4\n")
    HERE.gaplab("analyze gaps.txt --out all")
    one_core = Machine(("taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))))
    one_core.gaplab("analyze gaps.txt --out one")
    files = sorted(Path("one").rglob("*.*"))
    assert len(files) > 16
    for file in files:
        assert Path("all", *file.parts[1:]).read_bytes() == file.read_bytes()
    # The first two figures mostly go to different processes.
    first, second, *_ = gaplab.figures("gaps.txt").values()
    for stems in (["good", "missing/bad"], ["missing/bad", "good"]):
        with pytest.raises(FileNotFoundError, match="missing/bad"):
            save_all(dict(zip(map(Path, stems), (first, second), strict=True)))


def test_a_new_analysis_replaces_an_old_one_with_its_figures():
    Path("gaps.txt").write_text("1\n2\n4\n")
    Path("latency.csv").write_text("5,2\n7,1\n")
    gaplab.analyze("gaps.txt", out="out")
    Path("out/figures/mine.png").touch()
    gaplab.analyze("latency.csv", out="out")
    left = {file.stem.partition("-")[0] for file in Path("out/figures").iterdir()}
    assert left == {"latency", "mine"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two repeats of one experiment."""
    small = {
        "testbed": "sim",
        "loads": [0.6],
        "duration": "0.3s",
        "stamps": "software",
        "quiet": True,
    }
    folder = tmp_path_factory.mktemp("runs")
    return [
        gaplab.run(
            "patterns", patterns=["cbr", "poisson"], seed=n, out=folder / str(n), **small
        ).path
        for n in (1, 2)
    ]


def test_no_command_overwrites_a_report_that_it_did_not_write(runs):
    Path("cables.csv").write_text("1,305\n10,350\n20,400\n")
    Path("t.txt").write_text("1\n2\n4\n")
    gaplab.calibrate_cables("cables.csv", out="cables")
    gaplab.report(runs[0], out="copy")
    Path("mine").mkdir()
    Path("mine/report.html").write_text("mine")
    for folder in ("cables", "copy", "mine", runs[0]):
        page = Path(folder, "report.html").read_bytes()
        for line in ("analyze t.txt", f"report {runs[1]}"):
            assert "choose another --out" in HERE.refusal(f"{line} --out {folder}")
        with pytest.raises(gaplab.InputError, match="choose another"):
            gaplab.latency("t.txt", "cables.csv", out=folder)
        assert Path(folder, "report.html").read_bytes() == page
    assert gaplab.report(runs[0], out="copy") == Path("copy/report.html")


def test_repeats_of_a_run_do_not_differ_and_a_slower_one_does(runs, tmp_path):
    same = HERE.gaplab("report --out both", *runs)
    assert same["differ"] is False
    assert len({one["case"] for one in same["comparisons"][0]["differences"]}) == 3
    assert same["comparisons"][0]["outcome"] == "undecided"
    assert "They do not differ" in Path("both/report.html").read_text()
    slower = gaplab.open_run(runs[1])
    even = next(
        trial for trial in slower.trials if trial.pattern == "cbr" and trial.path == "device"
    )
    even.offset_ns.value -= 200
    differing = [one for one in gaplab.compare(runs[0], slower).differences if one.differs]
    assert {(one.case, one.verdict) for one in differing} == {
        ("patterns, cbr, ρ = 0.6", "B is higher")
    }
    assert [one.difference_ns for one in differing] == pytest.approx([200] * 4, abs=15)


def test_runs_at_different_loads_are_not_judged_by_their_loopbacks_alone(runs):
    lighter = gaplab.run(
        "patterns",
        testbed="sim",
        loads=[0.2],
        patterns=["cbr", "poisson"],
        duration="0.3s",
        stamps="software",
        seed=3,
        quiet=True,
    )
    differing = {one.case for one in gaplab.compare(runs[0], lighter).differences if one.differs}
    assert differing == {"patterns, poisson, ρ = 0.6 against ρ = 0.2"}


def test_a_comparison_rarely_sees_a_difference_that_is_not_there_and_sees_one_that_is():
    alarms = [gaplab.compare(wandering(n), wandering(n + 100)).differ for n in range(100)]
    assert sum(alarms) <= 5
    assert all(gaplab.compare(wandering(n), wandering(n + 100, 60)).differ for n in range(20))


def test_the_folders_of_two_analyses_are_compared():
    for name, shift in [("a", 0), ("b", 900)]:
        gaplab.report(wandering(1, shift), out=name)
    (comparison,) = HERE.gaplab("report a b")["comparisons"]
    assert comparison["differ"]
    assert comparison["differences"][0]["difference_ns"] == pytest.approx(900)
    assert "choose another" in HERE.refusal("report a b --out a")


def test_histograms_get_no_verdict_since_they_have_no_order():
    Path("a.csv").write_text("5,200\n7,100\n")
    Path("b.csv").write_text("50,200\n70,100\n")
    comparison = gaplab.compare("a.csv", "b.csv")
    assert (comparison.differ, noted(comparison, "no order")) == (None, True)


def test_captures_at_several_rates_give_latency_against_load():
    results = [analyze(probes([delay] * 50, gap)) for delay, gap in [(900, 500), (300, 2000)]]
    gaplab.figures(*results)["latency-against-load"].save("load.pdf")
    rows = csv.DictReader(Path("load.csv").read_text().splitlines())
    medians = [(float(row["x"]), float(row["y"])) for row in rows if row["series"] == "p50"]
    assert medians == [(0.5, 300), (2, 900)]


def test_a_result_shows_itself_as_a_part_of_a_page():
    html = wandering(1)._repr_html_()
    assert len(re.findall("<img", html)) == 4
    assert "p99.9" in html
    assert "<html" not in html
