"""The throughput search, on devices that are rules in place of a lab."""

import random
from types import SimpleNamespace

import pytest

import gaplab
from gaplab.experiments.searches import Searches
from gaplab.schema.rate_control import RateControl

LINE_PPS = 1e9 / 672


class RuleLab:
    def __init__(self, forwarded_pps, tester_pps=LINE_PPS, code="rate"):
        self.code = code
        self.forwarded_pps, self.tester_pps = forwarded_pps, tester_pps

    def measure(self, path, traffic, **_):
        asked = traffic.rate.pps(64, None)
        pps = asked or LINE_PPS
        sent = traffic.count or round(pps * traffic.duration)
        received = round(sent * min(1, self.forwarded_pps(pps) / pps))
        too_fast = [SimpleNamespace(code=self.code)] * bool(asked and asked > self.tester_pps)
        return SimpleNamespace(
            packets=SimpleNamespace(sent=sent, received=received, lost=sent - received, corrupt=0),
            reasons=too_fast,
            link_bps=1e9,
            achieved_rate_pps=pps,
            arrival_rate_pps=pps * received / sent,
            steady_arrival_rate_pps=None,
        )


def search(*rules):
    searches = Searches(RuleLab(*rules), 64, RateControl(), 0)
    return *searches.throughput([0], 1, 0.005)[0], searches.ceiling


def test_a_perfect_device_gets_the_whole_line_rate():
    assert search(lambda pps: pps) == (pytest.approx(LINE_PPS), None, "the line")


def test_a_dead_device_gets_a_message_and_no_number():
    with pytest.raises(gaplab.GaplabError, match="gets through"):
        search(lambda pps: 0)


def test_a_device_that_always_loses_some_has_no_throughput():
    assert search(lambda pps: 0.9 * pps)[0] is None


def test_a_device_that_collapses_under_overload_is_not_judged_by_that():
    found, above, _ = search(lambda pps: pps if pps < 600e3 else 20e3)
    assert 0.995 * 600e3 <= found < 600e3 <= above


def test_a_noisy_device_gets_a_rate_within_its_noise():
    noise = random.Random(1)
    assert 0.98 * 500e3 <= search(lambda pps: 500e3 * noise.uniform(0.99, 1.01))[0] <= 1.01 * 500e3


@pytest.mark.parametrize(
    ("code", "part"), [("rate", "generator"), ("receiver-dropped", "receiver")]
)
def test_a_tester_that_cannot_keep_up_is_not_taken_for_the_device(code, part):
    found, above, ceiling = search(lambda pps: pps, 400e3, code)
    assert (0.85 * 400e3 <= found <= 400e3, above, ceiling) == (True, None, f"the {part}")
