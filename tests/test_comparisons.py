"""Which trials of two runs meet, and when their difference counts."""

from itertools import combinations, count
from types import SimpleNamespace

import numpy as np
import pytest
from stored_runs import add_trial, new_run, summary

import gaplab
from gaplab.experiments.repeats import summary_of_repeats
from gaplab.experiments.sweeps import once, sweep
from gaplab.schema.statistics import Estimate
from gaplab.schema.trial import FlowResult
from gaplab.schema.verdict import Reason

NAMES = map("run{}".format, count())


def run_of(points, seed=0, repeats=1, wander=0.0, source="measured", samples=300):
    """Takes each point's mean latency and fields. A run's `wander` is common to its repeats."""
    random, run = np.random.default_rng(seed), new_run(next(NAMES), source)
    common = 1 + random.normal(0, wander)
    for repeat in range(1, repeats + 1):
        for mean_ns, fields in points:
            own_ns = mean_ns * common * (1 + random.normal(0, wander))
            add_trial(run, random.normal(own_ns, 20, samples).round(), repeat=repeat, **fields)
    return run


def rules(*counts, **fields):
    return [(2000 + 10 * n, {"labels": {"rules": n}} | fields) for n in counts]


def differing(comparison):
    return {(row.case, row.quantity) for row in comparison.differences if row.differs}


def means(comparison):
    return {row.case: row for row in comparison.differences if row.statistic == "mean"}


@pytest.mark.parametrize("ages", [(False, False), (True, True), (True, False)])
def test_points_meet_by_their_labels_with_all_repeats_and_the_rest_is_listed(ages):
    a = run_of(rules(10, 500, 1000, is_old=ages[0]), 1, repeats=3)
    b = run_of(rules(2000, 1000, 10, is_old=ages[1]), 2, repeats=2)
    for trial in [*a.trials, *b.trials]:
        trial.results["cache_misses"] = trial.number
    comparison = gaplab.compare(a, b)
    rows = means(comparison)
    assert list(rows) == [f"sweep, cbr, 10 kpps, rules {n}" for n in (10, 1000)]
    assert [row.b_ns for row in rows.values()] == pytest.approx([2100, 12000], abs=5)
    assert {row.repeats for row in rows.values()} == {(3, 2)}
    assert comparison.unpaired == [
        "sweep, cbr, 10 kpps, rules 500 (only in A)",
        "sweep, cbr, 10 kpps, rules 2000 (only in B)",
    ]
    assert (comparison.differ, comparison.outcome) == (False, "undecided")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("size", [64, 128, 256]),
        ("path", "xyz"),
        ("traffic_key", "xyz"),
        ("generator", ["gaplab", "iperf3", "trafgen"]),
        ("rate_control", ["software", "hardware", "crc-gap"]),
        ("rate_pps", [1e3, 2e3, 3e3]),
        ("pattern", ["cbr", "poisson", "burst:2"]),
    ],
)
def test_each_parameter_keeps_points_apart(name, values):
    points = [(1000 * 4**n, {name: value, "key": str(n)}) for n, value in enumerate(values)]
    comparison = gaplab.compare(run_of(points[:2]), run_of(points[1:]))
    (row,) = means(comparison).values()
    assert (row.a, row.b) == pytest.approx((4000, 4000), abs=5)
    assert len(comparison.unpaired) == 2


def test_two_devices_meet_at_each_load_and_the_comparison_says_what_else_changed():
    def device(name, capacity, mean_ns):
        facts = {"device": name}
        return run_of(
            (mean_ns, {"labels": {"load": load} | facts, "rate_pps": load * capacity})
            for load in (0.3, 0.6)
        )

    comparison = gaplab.compare(device("old", 1e4, 9000), device("new", 2e4, 2000))
    assert differing(comparison) == {(f"sweep, cbr, ρ = {load}", "latency") for load in (0.3, 0.6)}
    assert "A has 3 kpps, device old, and B has 6 kpps, device new" in comparison.notes[0]


@pytest.mark.parametrize("capacity", [2e4, None])
def test_two_devices_meet_at_each_rate_if_the_rates_were_kept(capacity):
    def device(capacity):
        return run_of(
            (pps, {"labels": {"load": capacity and pps / capacity}, "rate_pps": pps})
            for pps in (3e3, 6e3)
        )

    rows = means(gaplab.compare(device(1e4), device(capacity))).values()
    assert [(row.a, row.b) for row in rows] == [pytest.approx((ns, ns), abs=5) for ns in (3e3, 6e3)]


@pytest.mark.parametrize("repeats", [1, 2, 5])
def test_identical_runs_that_wander_rarely_differ(repeats):
    runs = [run_of(rules(1, 20, 300), seed, repeats, wander=0.02) for seed in range(15)]
    outcomes = [gaplab.compare(a, b).outcome for a, b in combinations(runs, 2)]
    assert outcomes.count("different") <= 5
    assert ("undecided" if repeats == 1 else "no clear difference") in outcomes
    assert repeats > 1 or "no clear difference" not in outcomes


def test_many_points_do_not_add_up_to_a_difference():
    points = rules(*range(12))
    runs = [run_of(points, seed, 3, source="simulated", samples=4) for seed in range(20)]
    assert sum(gaplab.compare(a, b).differ for a, b in zip(runs[::2], runs[1::2], strict=True)) <= 1


def test_a_tenth_more_latency_takes_repeats_and_a_multiple_does_not():
    def outcome(mean_ns, repeats):
        a, b = (run_of([(ns, {})], ns, repeats, wander=0.01) for ns in (5000, mean_ns))
        return gaplab.compare(a, b).outcome

    assert [outcome(5500, 5), outcome(5500, 1)] == ["different", "undecided"]
    assert [outcome(15_000, 1), outcome(15_000, 2)] == ["different", "different"]


def test_repeats_that_agree_by_chance_are_no_surer_than_their_samples():
    def runs(uncertainty):
        for mean_ns in (5000, 5600):
            mean = Estimate(value=mean_ns, uncertainty=uncertainty)
            yield run_of([(mean_ns, {"mean_latency_ns": mean})], repeats=5)

    verdicts = [next(iter(means(gaplab.compare(*runs(ns))).values())).differs for ns in (10, 2000)]
    assert verdicts == [True, False]


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_step_of_the_stamps_is_no_difference(repeats):
    def differ(step_ns):
        fields = {"granularity_ns": step_ns}
        a, b = (run_of([(ns, fields)], 1, repeats, source="simulated") for ns in (5000, 5080))
        return gaplab.compare(a, b).differ

    assert (differ(1), differ(100)) == (True, False)


def test_only_a_shared_calibration_s_error_cancels():
    def run(raw_ns, offset_ns):
        fields = {"correction_ns": Estimate(value=offset_ns, uncertainty=100)}
        return run_of([(raw_ns, fields)], repeats=4, source="simulated")

    assert gaplab.compare(run(5000, 300), run(5100, 300)).differ
    assert not gaplab.compare(run(5000, 300), run(5000, 200)).differ
    assert not gaplab.compare(run(5000, 300), run_of([(5000, {})], 0, 4, source="simulated")).differ


def test_calibrations_are_compared_by_their_offsets():
    def calibration(offset_ns):
        results = {"offset_ns": {"value": offset_ns, "uncertainty": 3}, "noise_ns": 20}
        fields = {"experiment": "loopback", "is_calibration": True, "results": results}
        return run_of([(offset_ns, fields)])

    assert gaplab.compare(calibration(300), calibration(330)).outcome == "undecided"
    found = differing(gaplab.compare(calibration(300), calibration(900)))
    assert ("loopback, cbr, 10 kpps", "offset") in found


def test_a_calibration_on_the_way_decides_nothing_whatever_its_name():
    results = {"offset_ns": {"value": 300, "uncertainty": 3}}
    calibration = (300, {"experiment": "zeroing", "is_calibration": True, "results": results})
    a, b = (run_of([calibration, (5000, {"experiment": name})]) for name in "ab")
    assert gaplab.compare(a, b).differ is None


def test_a_copy_of_an_experiment_meets_its_original():
    original, copy = run_of(rules(1)), run_of(rules(1, experiment="mine"))
    copy.info.name, copy.info.request = "mine", SimpleNamespace(kind="sweep")
    assert list(means(gaplab.compare(original, copy))) == ["sweep, cbr, 10 kpps, rules 1"]


@pytest.mark.parametrize("kind", ["lost", "corrupt"])
def test_half_the_packets_need_no_repeats_and_a_hundredth_does(kind):
    def compared(missing, repeats):
        points = [[(5000, {kind: count})] for count in (0, missing)]
        return gaplab.compare(*(run_of(own, 1, repeats, samples=1000) for own in points))

    assert differing(compared(1000, 1)) == {("sweep, cbr, 10 kpps", kind)}
    assert [compared(10, 1).outcome, compared(10, 5).outcome] == ["undecided", "different"]


def test_each_of_a_few_flows_is_compared():
    def run(voice_ns):
        run = run_of([(5000, {})])
        for name, mean_ns in [("voice", voice_ns), ("bulk", 5000)]:
            own = run_of([(mean_ns, {})]).trials[0]
            flow = {"name": name, "reverse": False, "rate_pps": 1, "sent_bytes": 1}
            run.trials[0].flows.append(
                FlowResult(packets=own.packets, latency_ns=own.latency_ns, **flow)
            )
        return run

    found = differing(gaplab.compare(run(1000), run(5000)))
    assert found == {("sweep, cbr, 10 kpps", "flow voice latency")}


def test_a_flood_is_compared_by_what_gets_through():
    def flood(offered_pps, lost):
        return run_of([(5000, {"rate_pps": None, "achieved_rate_pps": offered_pps, "lost": lost})])

    assert not gaplab.compare(flood(2e6, 300), flood(4e6, 900)).differ
    assert not gaplab.compare(flood(1e6, 0), flood(4e6, 0)).differ
    assert differing(gaplab.compare(flood(2e6, 0), flood(2e6, 300))) == {
        ("sweep, cbr, max", "forwarded")
    }


def search(pps, **more):
    run = new_run(next(NAMES))
    run.summaries.append(summary([{"frame_size": 64, "throughput_pps": pps} | more]))
    return run


def test_throughput_is_compared_and_a_lower_bound_only_from_below():
    (row,) = gaplab.compare(search(1e4), search(5e3)).differences
    assert (row.case, row.verdict) == ("throughput, frame size 64", "B is lower")
    assert gaplab.compare(search(1e4), search(9e3)).outcome == "undecided"
    assert gaplab.compare(search(1e4), search(None, fails_at_pps=12)).differ
    bound = {"is_lower_bound": True}
    assert gaplab.compare(search(1e4), search(5e3, **bound)).outcome == "undecided"
    assert gaplab.compare(search(1e4, **bound), search(5e3, **bound)).outcome == "undecided"
    assert gaplab.compare(search(1e4, **bound), search(5e3)).differ


def test_repeated_searches_show_a_tenth_less_throughput():
    runs = [search({"value": pps, "uncertainty": 100}) for pps in (1e4, 9e3)]
    for run in runs:
        add_trial(run, [1], experiment="throughput", searching=True, repeat=5)
    assert gaplab.compare(*runs).differ


def test_trials_that_are_not_valid_decide_nothing():
    spoilt = {"reasons": [Reason(code="rate", problem="Too slow", remedy="wait")]}
    a, b = run_of([(1000, {})]), run_of([(9000, spoilt)])
    assert gaplab.compare(a, b).differ is None
    analyses = [gaplab.analyze_trial(run, run.trials[0]) for run in (a, b)]
    assert gaplab.compare(*analyses).differ is None


def test_repeats_are_summed_up_with_their_labels_and_their_calibration_s_uncertainty():
    offset = Estimate(value=300, uncertainty=50)
    run = run_of(rules(1000, 20, correction_ns=offset), repeats=3, samples=50)
    rows = summary_of_repeats(run, "sweep").rows
    assert [row["rules"] for row in rows] == [20, 1000]
    assert all(50 < row["mean_latency_ns"]["uncertainty"] < 55 for row in rows)
    assert "p99_latency_ns" not in rows[0]


def test_a_failure_in_a_sweep_leaves_the_lab_as_it_was():
    progress = SimpleNamespace(context="outer")
    lab = SimpleNamespace(repeats=3, repeat=2, progress=progress, run=new_run("run"))
    with pytest.raises(ZeroDivisionError), once(lab):
        _ = 1 / 0
    for _ in sweep(lab, "ab"):
        break
    assert (lab.repeats, lab.repeat, progress.context) == (3, 2, "outer")
