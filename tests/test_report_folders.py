"""A report replaces only what gaplab wrote, and a clash of names costs no measurement."""

import re
from pathlib import Path

import pytest
from support import HERE

import gaplab

SHORT = {"testbed": "sim", "duration": "0.1s", "quiet": True}


def own_files(*names):
    for file in map(Path, names):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    return lambda: all(Path(name).read_text() == "mine" for name in names)


@pytest.fixture
def latencies():
    Path("latency.csv").write_text("5,2\n7,1\n")
    return "latency.csv"


def test_a_run_s_report_goes_around_the_user_s_files():
    are_intact = own_files("paper/figures/loopback.pdf", "paper/analysis.json")
    run = gaplab.run("loopback", sizes=[64], rate=["50kpps"], out="paper", **SHORT)
    assert "figures/loopback-2.pdf" in Path("paper/report.html").read_text()
    before = set(Path("paper").rglob("*"))
    gaplab.report(run)
    assert set(Path("paper").rglob("*")) == before
    is_page_intact = own_files("paper/report.html")
    assert gaplab.report(run).name == "report-2.html"
    assert are_intact()
    assert is_page_intact()


def test_an_analysis_refuses_beforehand_to_replace_a_stranger_s_results(latencies):
    is_intact = own_files("out/analysis.json")
    for line in ("analyze missing.pcap", "latency missing.pcap too.pcap", f"report {latencies}"):
        assert "analysis.json is not as gaplab wrote it" in HERE.refusal(f"{line} --out out")
    assert is_intact()


def test_what_the_user_has_changed_is_no_longer_gaplab_s(latencies):
    gaplab.analyze(latencies, out="out")
    is_intact = own_files("out/figures/latency-cdf.svg")
    gaplab.analyze(latencies, out="out")
    assert is_intact()
    assert Path("out/figures/latency-cdf-2.svg").exists()
    own_files("out/analysis.json")
    with pytest.raises(gaplab.InputError, match="never overwritten"):
        gaplab.analyze(latencies, out="out")


def test_a_page_without_checksums_is_replaced_with_its_figures(latencies):
    gaplab.analyze(latencies, out="out")
    page, before = Path("out/report.html"), set(Path("out").rglob("*"))
    page.write_text(re.sub('<meta name="gaplab-checksums".*', "", page.read_text()))
    gaplab.analyze(latencies, out="out")
    assert set(Path("out").rglob("*")) == before


def test_calibrations_go_around_the_user_s_files():
    are_intact = own_files("cables/figures/cables.png", "clocks/figures")
    Path("cables.csv").write_text("1,305\n10,350\n20,400\n")
    gaplab.calibrate_cables("cables.csv", out="cables")
    gaplab.calibrate_clocks(out="clocks", **SHORT)
    assert are_intact()
    assert Path("cables/figures/cables-2.png").exists()
    assert Path("clocks/figures-2/clocks.png").exists()


def test_a_saved_figure_replaces_only_a_saved_figure(latencies):
    figure = gaplab.figures(latencies)["latency-cdf"]
    with pytest.raises(gaplab.InputError, match=r"latency\.csv exists"):
        figure.save("latency.pdf")
    assert Path(latencies).read_text() == "5,2\n7,1\n"
    figure.save("cdf")
    Path("cdf.png").write_text("stale")
    figure.save("cdf")
    assert Path("cdf.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "line",
    ["loopback --sizes 64 --rate 50kpps --duration 0.1s", "cables --lengths 2,50 --duration 0.1s"],
)
def test_a_calibration_that_cannot_be_kept_is_still_a_result(line, monkeypatch):
    # Unlike a folder's mode, a file in its place stops root too.
    own_files("home")
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("home/data").absolute()))
    result = HERE.gaplab(f"calibrate {line} --testbed sim --out run")
    assert result["offset_ns"]["value"] > 0
    assert Path(result["file"]).samefile("run/calibration.json")
    assert "could not be kept for later runs" in result["notes"][-1]
