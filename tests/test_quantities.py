import math

import pytest

from gaplab import InputError, Thresholds, Traffic
from gaplab.schema.quantities import Rate, parse_count, parse_duration, parse_time, show_time


@pytest.mark.parametrize(
    ("text", "pps"),
    [
        *(
            (text, 1e6)
            for text in ["1Mpps", " 1 mpps ", "1000kpps", "1e6pps", "1_000_000 p/s", 1e6]
        ),
        *((text, 2.5e6) for text in ["2.5Gbps", "2,5 Gbit/s", "2500Mb/s", "25%", "2.1Gbps L2"]),
        ("MAX", None),
    ],
)
def test_rates_as_people_type_them(text, pps):
    assert Rate.parse(text).pps(105, 10**10) == pps


@pytest.mark.parametrize("text", ["", "fast", "0pps", "-1pps", "1,000pps", "1GBps", "1e999pps"])
def test_unclear_rates_are_refused(text):
    with pytest.raises(InputError):
        Rate.parse(text)


def test_times_and_counts():
    assert {parse_time(text) for text in ["1.5us", "1,5 µs", "1500ns", "1.5 μs"]} == {1500}
    assert [parse_duration(text) for text in ["2min", "10", 0.25, "Forever"]] == [
        *(120, 10, 0.25),
        math.inf,
    ]
    assert [parse_count(text) for text in ["1M", "1e3", 7]] == [10**6, 1000, 7]
    with pytest.raises(InputError, match="needs a unit"):
        parse_time("310")


def test_a_time_that_rounds_up_takes_the_next_unit():
    assert [show_time(ns) for ns in (999.99, -1234, 0)] == ["1 µs", "-1.234 µs", "0 ns"]


def test_traffic_survives_json():
    traffic = Traffic(rate="40%", duration="forever", pattern="Poisson", vary=["IP.TTL = 1-9"])
    assert Traffic(**traffic.model_dump(mode="json")) == traffic


def test_thresholds_can_only_be_tightened():
    assert Thresholds(rate_error=1e-5).rate_error == 1e-5
    with pytest.raises(InputError, match="rate_error"):
        Thresholds(rate_error=0.5)
