"""Theory and estimators, against simulations that share no code with them."""

import numpy as np
import pytest
from scipy.signal import lfilter
from stored_trials import write_latencies

import gaplab
from gaplab.analysis.statistics.histogram import Histogram
from gaplab.analysis.statistics.intervals import mean_of
from gaplab.analysis.theory import md1_wait_tail, mean_wait
from gaplab.calibration.loopback import estimate_loopback


@pytest.mark.parametrize("load", [0.3, 0.8])
def test_md1_theory_matches_a_simulated_queue(load):
    backlog = np.cumsum(1 - np.random.default_rng(1).exponential(1 / load, 2_000_000))
    waits = backlog - np.minimum.accumulate(backlog)
    assert mean_wait("poisson", load, 1) == pytest.approx(waits.mean(), rel=0.02)
    times = np.array([1e-6, 0.5, 1, 2.5])
    shares = [(waits > time).mean() for time in times]
    assert md1_wait_tail(times, load, 1) == pytest.approx(shares, rel=0.08)


def test_intervals_hold_the_truth_although_samples_are_correlated():
    noise = np.random.default_rng(1).normal(size=(2000, 5000))
    estimates = [mean_of(series) for series in lfilter([1], [1, -0.95], noise)]
    assert 0.92 < np.mean([abs(one.value) <= one.uncertainty for one in estimates]) < 0.98


def analyze_gaps(gaps, **options):
    times = 2**33 + np.r_[0, np.round(gaps).astype(int).cumsum()]
    np.rec.fromarrays([times, 0 * times], dtype=[("time", "<u8"), ("id", "<u4")]).tofile("g.mscap")
    return gaplab.analyze("g.mscap", quiet=True, **options)


@pytest.mark.parametrize(
    ("memory", "count", "runs"), [(0, 5000, 300), (0.95, 50_000, 200), (0.999, 600_000, 30)]
)
def test_percentile_intervals_hold_the_truth_although_samples_are_correlated(memory, count, runs):
    random, spread = np.random.default_rng(1), 3000
    truths = {"mean": 0, "p50": 0, "p90": 1.28155 * spread, "p99": 2.32635 * spread}
    held, widths = dict.fromkeys(truths, 0), []
    for _ in range(runs):
        shocks = random.normal(0, spread * np.sqrt(1 - memory**2), count + 5000)
        intervals = analyze_gaps(
            50_000 + lfilter([1], [1, -memory], shocks)[5000:]
        ).gaps_intervals_ns
        for name, truth in truths.items():
            low, high = intervals[name]
            held[name] += low <= 50_000 + truth <= (high or np.inf)
        widths.append(np.ptp(intervals["p50"]))
    assert min(held.values()) >= 0.95 * runs - 2.5 * np.sqrt(0.05 * runs)
    # The mean's width is known in closed form, and the median's is not much more.
    assert np.mean(widths) < 1.8 * 2 * 1.96 * spread * np.sqrt((1 + memory) / (1 - memory) / count)


def test_a_percentile_beyond_the_samples_has_no_upper_end():
    intervals = analyze_gaps(np.random.default_rng(1).uniform(1000, 2000, 2000)).gaps_intervals_ns
    assert intervals["p99"][1] is not None
    assert intervals["p99.99"][1] is None


def test_percentiles_stay_exact_when_hardly_a_value_repeats():
    gaps = np.random.default_rng(1).integers(1, 10**9, 1_500_000)
    result = analyze_gaps(gaps, rate="2pps")
    for name, share in [("p50", 0.5), ("p99_9", 0.999), ("p99_999", 0.99999)]:
        rank = round(share * len(gaps)) - 1
        assert getattr(result.gaps_ns, name) == np.sort(gaps)[rank]
        assert getattr(result.gap_error_ns, name) == np.sort(abs(gaps - 5 * 10**8))[rank]
    assert result.mse_ns2 == pytest.approx(np.mean((gaps - 5e8) ** 2))
    assert result.histogram("gaps").total == len(gaps) > 5 * len(result.histogram("gaps").counts)


@pytest.mark.parametrize(
    ("period_ns", "count"), [(4e6, 40_000), (250_300, 100_000), (100_700, 3_000_000)]
)
def test_a_timer_s_tick_is_found_among_other_stalls(period_ns, count):
    random = np.random.default_rng(1)
    times = 10_000 * np.arange(count) + random.normal(0, 40, count)
    times[np.ceil(np.arange(period_ns, times[-9], period_ns) / 10_000).astype(int)] += 1500
    times[random.integers(0, count, count // 2000)] += random.exponential(2000, count // 2000)
    found = analyze_gaps(np.diff(np.sort(times)), rate="100kpps").periodic["gaps"]
    assert found.period_ns == pytest.approx(period_ns, rel=0.002)
    assert found.size_ns == pytest.approx(1500, rel=0.1)


def test_no_period_is_found_in_noise_wander_bursts_or_rounding():
    random = np.random.default_rng(1)
    for count in [100, 1000, 20_000, 200_000] * 8:
        backlog = np.cumsum(1 - random.exponential(1 / 0.9, count))
        for gaps in (
            random.exponential(1000, count),
            1000 * random.pareto(1.5, count),
            1e6 + random.normal(0, 50, count).cumsum(),
            1000 * (1 + backlog - np.minimum.accumulate(backlog)),
            np.diff(np.floor(np.arange(count) * 1000.3 / 12.8) * 12.8),
        ):
            assert analyze_gaps(gaps).periodic is None


def test_stalls_do_not_move_the_offset():
    latencies = np.random.default_rng(1).normal(800, 20, 10_000)
    latencies[::1000] = 1e6
    found = estimate_loopback(write_latencies(latencies), stamp_step_ns=1)
    assert abs(found.offset_ns.value - 800) < found.offset_ns.uncertainty < 2
    assert (round(found.noise_ns), found.outliers) == (20, 10)


def test_constant_samples_still_have_the_stamps_uncertainty():
    samples = write_latencies(np.full(500, 320.0))
    assert estimate_loopback(samples, stamp_step_ns=12.8).offset_ns.uncertainty > 6.4


@pytest.mark.parametrize("step", [1, 6.4, 10.003])
def test_histogram_bins_align_with_the_stamp_grid(step):
    random = np.random.default_rng(1)
    sent = random.integers(0, 10**6, 400_000)
    received = sent + random.integers(100, 400, len(sent))
    values = np.floor(received * step) - np.floor(sent * step)
    histogram = Histogram(*np.unique(1000 * values.astype(int), return_counts=True))
    assert histogram.step_ns == pytest.approx(step, rel=1e-3)
    _, shares = histogram.binned(110 * step, 390 * step)
    assert shares.max() / shares.min() < 1.2
