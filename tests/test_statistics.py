"""Theory and estimators, against simulations that share no code with them."""

import numpy as np
import pytest
from scipy.signal import lfilter

from gaplab.analysis.histogram import Histogram
from gaplab.analysis.intervals import mean_of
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


def test_stalls_do_not_move_the_offset():
    latencies = np.random.default_rng(1).normal(800, 20, 10_000)
    latencies[::1000] = 1e6
    found = estimate_loopback(latencies, stamp_step_ns=1)
    assert abs(found.offset_ns.value - 800) < found.offset_ns.uncertainty < 2
    assert (round(found.noise_ns), found.outliers) == (20, 10)


def test_constant_samples_still_have_the_stamps_uncertainty():
    assert estimate_loopback(np.full(500, 320.0), stamp_step_ns=12.8).offset_ns.uncertainty > 6.4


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
