"""Each pattern fits its distribution, and keeps the asked mean."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

from gaplab import InputError, Traffic
from gaplab.analysis.store.expected import Expected
from gaplab.schema.patterns import Pattern

MEAN = 1000.0


def gaps(pattern, count=200_000, **link):
    return Expected(Pattern.parse(pattern), 1e6, **link).gaps(MEAN, count, seed=1)


@pytest.mark.parametrize(
    ("pattern", "theory"),
    [
        ("poisson", stats.expon(scale=MEAN)),
        ("uniform", stats.uniform(0, 2 * MEAN)),
        ("uniform:0.2", stats.uniform(800, 400)),
        ("normal:0.5", stats.truncnorm(-2, 2, MEAN, 500)),
        ("gamma:0.5", stats.gamma(0.5, scale=2 * MEAN)),
        ("weibull:0.7", stats.weibull_min(0.7, scale=MEAN / special.gamma(1 + 1 / 0.7))),
        ("pareto:2.5", stats.pareto(2.5, scale=600)),
    ],
)
def test_random_patterns_fit_scipy_s(pattern, theory):
    assert theory.mean() == pytest.approx(MEAN)
    assert stats.kstest(gaps(pattern), theory.cdf).pvalue > 0.01


def test_the_two_meanings_of_poisson_differ():
    wire = {"size": 480, "link_bps": 10**10}
    idle, queued = gaps("poisson-idle", **wire), gaps("poisson", **wire)
    assert stats.kstest(idle, stats.expon(400, 600).cdf).pvalue > 0.01
    assert np.mean(queued < 400.01) == pytest.approx(0.4, abs=0.01)
    assert queued.mean() == pytest.approx(MEAN, rel=0.01)


def test_steady_patterns_are_exact():
    assert gaps("burst:3", 6, size=105, link_bps=10**10) == pytest.approx([100, 100, 2800] * 2)
    assert gaps("on-off:1us:3us", 8) == pytest.approx([250, 250, 250, 3250] * 2)
    assert gaps([1, 0, 5], 6) == pytest.approx([500, 0, 2500] * 2)


def hurst(pattern):
    """From how the variance of counts grows with the window."""
    times = gaps(pattern, 4_000_000).cumsum()
    windows = MEAN * np.array([1000, 3000, 10_000, 30_000])
    variances = [np.bincount((times / window).astype(int))[:-1].var() for window in windows]
    return np.polyfit(np.log(windows), np.log(variances), 1)[0] / 2


def test_self_similar_traffic_has_its_hurst_exponent():
    assert hurst("poisson") == pytest.approx(0.5, abs=0.05)
    assert hurst("self-similar:0.8:16") == pytest.approx(0.8, abs=0.08)
    assert gaps("self-similar:0.6", 2_000_000).mean() == pytest.approx(MEAN, rel=0.02)


@pytest.mark.parametrize(
    "text",
    [
        "1500\n250.5\n",
        "\ufeffgap_ns\r\n1500\r\n\r\n250.5\r\n",
        "My trace\n\nGap (µs)\n1,5\n0,2505\n",
        "# typed\n1.5 us\n250.5ns",
        "n;Gap [ns]\n1;1500\n2;250,5\n",
        "n,gap_ns\n1,1500\n2,250.5\n",
    ],
)
def test_a_file_of_gaps_as_people_save_it(text):
    Path("g.csv").write_text(text, encoding="utf-8", newline="")
    traffic = Traffic(pattern="file:g.csv", count=1)
    assert traffic.pattern.shape["gaps"] == pytest.approx([1500, 250.5])
    assert traffic.rate.value == pytest.approx(2e9 / 1750.5)


@pytest.mark.parametrize(
    ("text", "words"),
    [("1,500\n2\n", "ambiguous"), ("1\nx\n", "line 2"), ("1\n-2\n", "negative"), ("", "no row")],
)
def test_an_unclear_file_of_gaps_is_refused(text, words):
    Path("g.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        Pattern.parse("file:g.csv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gap_ns\nNaN\n250\n", "line 2: 'NaN'"),
        ("gap_ns\n100\n#DIV/0!\n250\n", "line 3"),
        ("n,gap_ns\n1,\n2,250\n", "line 2"),
        ("n;gap_ns\n1;1.500\n2;250,5\n", "ambiguous"),
        ("1,1500\n2,2500\n", "2 columns"),
        ("n\n1\n2\n3\n", "counts its rows"),
        ("n,gap_ns\n1,\n2,\n", "line 2"),
    ],
)
def test_a_broken_gap_is_never_passed_over(text, cause):
    Path("g.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        Traffic(pattern="file:g.csv", count=1)
