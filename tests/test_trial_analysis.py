"""The analysis of a stored trial, against numpy on seeded samples."""

from pathlib import Path

import numpy as np
import pytest
from stored_trials import UNKNOWN, samples, store, write_log

import gaplab
from gaplab import _native
from gaplab.analysis.report.latency_table import latency_table
from gaplab.analysis.statistics.intervals import mean_of
from gaplab.analysis.statistics.samples import join_samples
from gaplab.analysis.statistics.stalls import added_ns, touched
from gaplab.analysis.statistics.trials import statistics_of
from gaplab.schema.errors import GaplabError, InputError
from gaplab.schema.statistics import Estimate, ProbeTiming, Statistics
from gaplab.schema.trial import Probes

PERCENTILES = {"p50": 50_000, "p90": 90_000, "p99": 99_000, "p99_9": 99_900, "p99_999": 99_999}


def draw(count, flows=1, step_ns=1.0, seed=1):
    """With a tail that reaches seconds."""
    random = np.random.default_rng(seed)
    sent = random.integers(1000, 9000, count).cumsum().astype(float)
    latencies = step_ns * np.rint((3000 + 2000 * random.pareto(0.9, count)) / step_ns)
    return samples(sent, sent + latencies, flows=random.integers(0, flows, count))


def latencies_of(rows):
    return (rows["received_ps"] - rows["sent_ps"]) / 1e3


def assert_describes(found, values):
    ranked = np.sort(values).round(3)
    assert (found.count, found.min, found.max) == (len(values), ranked[0], ranked[-1])
    for name, part in PERCENTILES.items():
        assert getattr(found, name) == ranked[-(-len(values) * part // 100_000) - 1], name
    assert found.mean == pytest.approx(values.mean(), rel=1e-9)
    assert found.std == (pytest.approx(values.std(ddof=1), rel=1e-9) if len(values) > 1 else None)


def stall_log(rows, count=300):
    random = np.random.default_rng(2)
    ends = random.choice(rows["sent_ps"] // 1000, count) + (
        lengths := random.integers(1000, 90_000, count)
    )
    return [
        (random.choice(["stall", "slow-send"]), 0, *pair)
        for pair in zip(ends, lengths, strict=True)
    ]


@pytest.mark.parametrize(("count", "step_ns"), [(1, 1), (9, 1), (100_003, 1), (30_000, 0.001)])
def test_every_figure_of_the_latency_is_numpy_s(count, step_ns):
    rows = draw(count, step_ns=step_ns)
    rows["sent_ps"][5::100] = UNKNOWN
    run, trial = store(
        rows, stall_log(rows[:1] if count < 10 else rows[::100]), "software out, software in"
    )
    offset = Estimate(value=3100.25, uncertainty=0)
    found = statistics_of(run, trial, offset).statistics
    raw, marks, tail = run.raw_latencies_ns(trial), touched(run, trial), found.tail
    corrected = raw - offset.value
    assert_describes(found.raw_latency_ns, raw)
    assert_describes(found.latency_ns, corrected)
    assert_describes(tail.untouched_ns, corrected[~marks])
    assert_describes(tail.least_ns, corrected - added_ns(run, trial))
    assert found.negative_latencies == (corrected < 0).sum()
    assert tail.touched == marks.sum()
    assert tail.slowest_touched == marks[np.argsort(raw)[-tail.slowest :]].sum()
    if mean := mean_of(corrected):
        assert tail.touched
        expected = mean.widened(found.stamp_uncertainty_ns).model_dump()
        assert found.mean_latency_ns.model_dump() == pytest.approx(expected)
    else:
        assert found.mean_latency_ns is None


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        ("software out, software in", [0, 50, 0, 100, 0, 0]),
        ("software out, kernel in", [0, 50, 0, 0, 0, 0]),
        ("hardware out, hardware in", [0] * 6),
    ],
)
def test_a_stall_moves_only_the_stamps_that_wait_for_the_engine(stamps, expected):
    sent_us = np.array([0, 100, 200, 990, 2000, 3000])
    received_us = sent_us + np.array([5, 60, 5, 115, 5, 900])
    # The last one is in the device during the third stall, and long after it.
    log = [("slow-send", 1, 150e3, 50e3), ("stall", 4, 1100e3, 100e3), ("stall", 6, 3200e3, 100e3)]
    run, trial = store(samples(1e3 * sent_us, 1e3 * received_us), log, stamps)
    assert list(added_ns(run, trial) / 1e3) == expected


@pytest.mark.parametrize("flows", [1, 3, 1024])
def test_each_flow_s_latency_is_numpy_s_in_both_directions(flows):
    there, back = draw(60_000, flows), draw(3000, flows, seed=2)
    run, trial = store(there, stall_log(there), flows=flows, flows_back=flows)
    np.save(run.folder(1) / "samples-back.npy", back)
    write_log(run.folder(1) / "stalls-back.csv", [("slow-send", 0, 10**12, 10**12)])
    offset = Estimate(value=10, uncertainty=1)
    trial.flows[0] = trial.flows[0].model_copy(update={"offset_ns": offset})
    found = statistics_of(run, trial, offset)
    # That one slow send spans them all.
    added_back = latencies_of(back) - latencies_of(back).min()
    ways = {False: (there, added_ns(run, trial)), True: (back, added_back)}
    for place, flow in enumerate(found.flows):
        rows, added = ways[trial.flows[place].reverse]
        if (own := rows["sequence"] >> 48 == place % flows).any():
            values = latencies_of(rows[own]) - (10 if place == 0 else 0)
            assert_describes(flow.latency_ns, values)
            assert_describes(flow.least_ns, values - added[own])
        else:
            assert flow.latency_ns is None


@pytest.mark.parametrize("flows", [1, 4])
def test_probes_carry_only_a_number_and_need_the_samples_only_for_their_flow(flows):
    rows = draw(50_000, flows)
    probes, probed_flows = rows[::7].copy(), rows["sequence"][::7] >> 48
    probes["sequence"] &= 2**48 - 1
    rows["sent_ps"] = UNKNOWN
    run, trial = store(rows, stamps="hardware out, hardware in", flows=flows)
    outcomes = Probes(outcomes={"stamped": len(probes)}, difference="")
    trial = trial.model_copy(update={"probes": outcomes})
    np.save(run.latency_file(trial), probes)
    if flows == 1:
        run.samples_file(1).unlink()
    found = statistics_of(run, trial, None, ProbeTiming())
    assert_describes(found.statistics.latency_ns, latencies_of(probes))
    for place, flow in enumerate(found.flows):
        assert_describes(flow.latency_ns, latencies_of(probes[probed_flows == place]))


def test_an_analysis_leaves_the_trial_alone_and_can_be_repeated():
    run, trial = store(draw(1000, 2), flows=2)
    before, offset = trial.model_copy(deep=True), Estimate(value=4000, uncertainty=1)
    found = statistics_of(run, trial, offset)
    assert trial == before
    assert statistics_of(run, trial, offset) == found
    assert len(found.notes) == 1


def test_a_trial_has_the_statistics_that_its_samples_have_as_a_file():
    sent = 1e5 * np.arange(1, 20_001)
    latencies = np.rint(np.random.default_rng(1).uniform(3000, 9000, len(sent)))
    run, trial = store(samples(sent, sent + latencies))
    correction = Estimate(value=3100, uncertainty=500)
    found = statistics_of(run, trial, correction).statistics
    as_file = gaplab.analyze_trial(run, trial.model_copy(update={"correction_ns": correction}))
    shared = set(Statistics.model_fields)
    assert found.model_dump(include=shared) == as_file.model_dump(include=shared)
    assert_describes(found.ipdv_ns, np.diff(latencies))
    low, high = found.latency_intervals_ns["p50"]
    assert 1000 < high - low < 1100
    table = latency_table([trial.model_copy(update=dict(found))])
    assert table.rows[0][table.header.index("negative latencies")] == f"{(latencies < 3100).sum()}"


def test_damaged_files_are_refused_by_name():
    run, trial = store(draw(100))
    (run.folder(1) / "stalls.csv").write_text("kind,sequence,end_ns,length_ns\nstall,1,2\n")
    with pytest.raises(InputError, match=r"stalls\.csv is damaged"):
        statistics_of(run, trial, None)
    run.samples_file(1).write_bytes(run.samples_file(1).read_bytes()[:-24])
    with pytest.raises(InputError, match=r"samples\.npy is damaged"):
        statistics_of(run, trial, None)


def test_only_latencies_that_hardly_repeat_need_a_temporary_file(monkeypatch):
    usual = store(draw(600_000, 8), flows=8)
    sent = 2e9 * np.arange(600_000)
    scattered = store(samples(sent, sent + np.random.default_rng(1).integers(0, 10**9, len(sent))))
    monkeypatch.setenv("TMPDIR", "no-such-folder")
    assert statistics_of(*usual, None).statistics.tail.least_ns.count == 600_000
    with pytest.raises(GaplabError, match="point TMPDIR at a larger disk"):
        statistics_of(*scattered, None)


@pytest.fixture
def parts():
    rows, files = draw(30_000), [Path(f"samples{end}.npy") for end in ("", ".1", ".2", ".3")]
    receivers = np.random.default_rng(1).integers(0, 3, len(rows))
    for receiver, file in enumerate(files):
        np.save(file, rows[receivers == receiver])
    return files, rows[np.lexsort([receivers, rows["received_ps"]])]


@pytest.mark.parametrize("failing", range(1, 9))
def test_receivers_samples_are_joined_by_arrival_wherever_it_was_cut_short(parts, failing):
    (files, expected), steps = parts, iter(range(1, 99))

    def killed_at_that_step(change):
        def step(*paths, **options):
            if next(steps) >= failing:
                raise KeyboardInterrupt
            return change(*paths, **options)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for name in ("unlink", "replace"):
            patch.setattr(Path, name, killed_at_that_step(getattr(Path, name)))
        try:
            join_samples(files)
        except KeyboardInterrupt:
            assert failing < 8
    join_samples(files)
    assert list(Path().glob("samples*")) == files[:1]
    assert np.array_equal(np.load(files[0]), expected)


def test_departures_can_be_forgotten():
    np.save("samples.npy", rows := draw(20_000))
    _native.forget_departures(Path("samples.npy"))
    rows["sent_ps"] = UNKNOWN
    assert np.array_equal(np.load("samples.npy"), rows)
