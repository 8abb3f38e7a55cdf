"""Tables, figures and captions show what was measured, and no more."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from capture_files import START, analyze
from stored_runs import add_trial, distribution, new_run, summary
from support import probe_frame

import gaplab
from gaplab.analysis.report.figure import Figure
from gaplab.analysis.report.summaries import summary_section, summary_table
from gaplab.analysis.store.summaries import Plot
from gaplab.experiments import Axis, Chart, Line, Panel
from gaplab.experiments.reports import present
from gaplab.schema.verdict import Reason


def tables_of(run):
    return [section.table for sections in present(run).values() for section in sections]


def table_of(latencies, **fields):
    run = new_run("run")
    add_trial(run, latencies, **fields)
    return tables_of(run)[0]


def figure_of(found):
    (chart,) = summary_section(found).figures
    return Figure(chart)


def row_of(latencies, **fields):
    table = table_of(latencies, **fields)
    return dict(zip(table.header, table.rows[0], strict=True))


def points_of(figure):
    figure.save("figure")
    return list(csv.DictReader(Path("figure.csv").read_text().splitlines()))


@pytest.mark.parametrize(("count", "shown"), [(3, "–"), (99, "–"), (100, "500 ns")])
def test_a_percentile_needs_a_sample_beyond_it(count, shown):
    assert row_of([500] * count)["p99"] == shown


def test_a_device_that_dies_has_a_low_yield():
    assert row_of([500] * 10, lost=990)["yield"] == "1.0 %"


@pytest.mark.parametrize("experiment", ["patterns", "precision", "validate", "own"])
def test_a_table_shows_the_load_that_was_offered(experiment):
    offered = {"achieved_rate_pps": 73e3, "offered_distance": 0.28, "burst_rate_pps": 185e3}
    row = row_of([500], experiment=experiment, rate_pps=5e4, corrupt=7, **offered)
    shown = [row[name] for name in ("asked", "offered", "KS", "in bursts", "corrupt")]
    assert shown == ["50 kpps", "73 kpps", "0.280", "185 kpps", "7"]


@pytest.mark.parametrize("experiment", ["patterns", "loopback", "cables", "timestamps", "driver"])
def test_a_rate_that_was_kept_is_shown_once(experiment):
    row = row_of([500], experiment=experiment)
    assert row["offered"] == "10 kpps"
    assert not row.keys() & {"asked", "KS", "in bursts", "corrupt", "theory"}


def test_a_sweep_s_table_has_what_it_sweeps():
    run = new_run("run")
    for rules in (10, 2000):
        add_trial(run, [500], labels={"rules": rules, "kind": "same"})
    (table,) = tables_of(run)
    assert [row[:3] for row in (table.header, *table.rows)] == [
        ["#", "rules", "pattern"],
        ["1", "10", "cbr"],
        ["2", "2000", "cbr"],
    ]


def test_a_long_silence_is_told():
    table = table_of([500], gaps_ns=distribution([1e5, 2.9e5]), longest_silence_ns=304e6)
    assert "nothing arrived for 304 ms" in table.remarks[0]


def probes(numbers, gap_ns=1000):
    return [(START + n * gap_ns + 500, probe_frame(n, START + n * gap_ns)) for n in numbers]


@pytest.mark.parametrize("count", [500, 9000])
def test_a_time_series_does_not_draw_across_a_hole(count):
    figures = analyze(probes([*range(count), *range(2 * count, 3 * count)])).figures()
    for name in ("gaps", "latency"):
        x = figures[f"{name}-time-series"].panels[0].lines[0].get_xdata()
        assert np.isnan(x).sum() == 1
        assert np.nanmax(np.diff(x)) < np.nanmax(x) / 100
    assert "nan" not in {row["x"] for row in points_of(figures["latency-time-series"])}


def test_latency_against_load_has_only_valid_trials_and_percentiles_with_enough_samples():
    run, results = new_run("run"), []
    for reasons in ([], [], [Reason(code="rate", problem="Too slow", remedy="wait")]):
        results.append(gaplab.analyze_trial(run, add_trial(run, [500] * 200, reasons=reasons)))
        results[-1].rate_pps = 1e3 * len(results)
    rows = points_of(gaplab.figures(*results)["latency-against-load"])
    assert {row["series"].split()[0] for row in rows} == {"p50", "p99"}
    assert {row["x"] for row in rows} == {"1.0", "2.0"}


def test_an_axis_includes_zero_beside_a_log_axis():
    line = Line("flat", [1, 1000], [300, 310])
    panel = Panel(Axis("x", log=True), Axis("y", includes_zero=True), [line])
    (drawn,) = Figure(Chart("f", "", "simulated", [panel])).panels
    assert drawn.get_ylim()[0] <= 0


def test_a_sweep_over_numbers_has_a_numeric_axis_and_its_uncertainties():
    rows = [{"rules": n, "p99_ns": {"value": 10 * n, "uncertainty": n}} for n in (500, 10, 2000)]
    figure = figure_of(summary(rows, plot=Plot(x="rules", y="p99_ns")))
    assert figure.panels[0].get_xscale() == "log"
    assert figure.panels[0].containers[0].has_yerr
    points = [
        [float(row[name]) for name in ("x", "y", "y_uncertainty")] for row in points_of(figure)
    ]
    assert points == [[10, 0.1, 0.01], [500, 5, 0.5], [2000, 20, 2]]


@pytest.mark.parametrize("places", [(64, 1518), ("small", "large")])
def test_a_lower_bound_is_written_and_drawn_as_one(places):
    rows = [
        {"frame": place, "throughput_pps": 5e3, "layer_1_bps": 1e6, "is_lower_bound": is_bound}
        for place, is_bound in zip(places, (True, False), strict=True)
    ]
    found = summary(rows, plot=Plot(x="frame", y="throughput_pps"))
    assert [row[1:] for row in summary_table(found).rows] == [
        ["≥ 5 kpps", "≥ 1 Mbit/s"],
        ["5 kpps", "1 Mbit/s"],
    ]
    figure = figure_of(found)
    (marked,) = (row["x"] for row in points_of(figure) if "lower bound" in row["series"])
    assert marked.removesuffix(".0") == str(places[0])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    small = {"loads": [0.5], "patterns": ["poisson"], "duration": "0.1s", "calibration": "fresh"}
    out = tmp_path_factory.mktemp("stored") / "run"
    return gaplab.run("patterns", testbed="sim", seed=1, out=out, quiet=True, **small).path


def changed(stored, **fields):
    """The stored run with another last trial, as the built-in experiment presents it."""
    run = gaplab.open_run(stored)
    run.trials[-1] = run.trials[-1].model_copy(update=fields)
    return present(run)["patterns"][0]


def words_in(section):
    (chart,) = section.figures
    names = [line.name for line in chart.panels[0].series]
    return " ".join([section.introduction, chart.caption, *names, *section.table.header])


def test_a_report_speaks_of_theory_and_corrections_only_where_there_are_some(stored):
    claims = ["M/D/1", "dashed", "theory", "corrected"]
    assert all(claim in words_in(changed(stored)) for claim in claims)
    bare = changed(stored, results={}, correction_ns=None)
    assert not any(claim in words_in(bare) for claim in claims)


def test_without_loads_latency_is_drawn_against_the_rate(stored):
    section = changed(stored, labels={"load": None})
    first, *_ = points_of(Figure(section.figures[0]))
    assert (float(first["x"]), first["x_axis"]) == (50, "rate [kpps]")
    assert "load" not in section.table.header


def test_a_trial_that_kept_only_its_probes_is_reported_and_analysed(stored, tmp_path):
    run = gaplab.open_run(shutil.copytree(stored, tmp_path / "run"))
    (run.path / "presentation.json").unlink()
    for trial in run.trials:
        run.samples_file(trial.number).unlink(missing_ok=True)
    run.trials = [trial.model_copy(update={"gaps_ns": None}) for trial in run.trials]
    trial = run.trials[-1]
    assert {"loopback", "patterns"} <= gaplab.figures(run).keys()
    assert gaplab.analyze_trial(run, trial).latency_ns.count == trial.latency_ns.count
    assert gaplab.compare(run, stored).differ is False
    with pytest.raises(gaplab.InputError, match="kept only its probes"):
        gaplab.analyze_trial(run, trial, probes=False)


def test_a_trial_whose_analysis_failed_is_reported_with_its_reason(stored, tmp_path):
    run = gaplab.open_run(shutil.copytree(stored, tmp_path / "run"))
    (run.folder(run.trials[-1].number) / "trial.json").unlink()
    run = gaplab.open_run(run.path)
    assert "its analysis did not finish" in gaplab.report(run, out="out").read_text()
    assert gaplab.analyze_trial(run, run.trials[-1]).latency_ns
