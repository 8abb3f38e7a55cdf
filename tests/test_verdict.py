"""The verdict's rules, on engine reports with known contents."""

import pytest

from gaplab import Thresholds, Traffic
from gaplab.generators import judge
from gaplab.generators.events import BurstGaps, ClockReport, Counters, Done, Pacing, Received, Sent
from gaplab.generators.plan import SendPlan
from gaplab.schema.host import PortInfo


def zeroed(model, **values):
    return model.model_construct(**dict.fromkeys(model.model_fields, 0) | values)


def codes(
    *, features=(), elapsed=1e9, late=0, thresholds=None, counters=None, clock=None, received=None
):
    port = zeroed(PortInfo, name="packet:a", link_bps=10**10, features=features)
    plan = SendPlan(Traffic(rate="1kpps", count=1000), port, thresholds or Thresholds())
    pacing = zeroed(Pacing, intended_ns=1e9, late=late)
    sent = zeroed(
        Sent,
        sent=1000,
        ending="complete",
        elapsed_ns=elapsed,
        pacing=pacing,
        bursts=zeroed(BurstGaps),
    )
    done = zeroed(Done, send=sent, clock=zeroed(ClockReport, watched_ns=1e9, **clock or {}))
    counts = zeroed(Counters, **counters or {})
    reasons = [
        *judge.sender_reasons(plan, done, counts),
        *judge.receiver_reasons(zeroed(Received, **received or {}), done, counts),
    ]
    return [reason.code for reason in reasons]


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, []),
        ({"elapsed": 1.0009e9, "late": 99}, []),
        ({"elapsed": 1.0011e9}, ["rate"]),
        ({"elapsed": 1.7e9}, ["rate"]),
        ({"elapsed": 1.0002e9, "thresholds": Thresholds(rate_error=1e-4)}, ["rate"]),
        ({"late": 100}, ["late"]),
        ({"counters": {"missed": 1}}, ["receiver-dropped"]),
        ({"received": {"unrecorded": 1}}, ["receiver-dropped"]),
        ({"clock": {"tsc_error_ns": 1e6}}, ["clock"]),
        ({"clock": {"step_ns": -1e6}}, ["clock"]),
    ],
)
def test_a_trial_is_valid_only_within_the_thresholds(facts, expected):
    assert codes(**facts) == expected


def test_our_own_drops_are_not_the_device_s_loss():
    packets = judge.account(100, zeroed(Received, received=90), 4)
    assert (packets.lost, packets.dropped_by_receiver) == (6, 4)


def test_gaps_from_batched_stamps_are_not_valid():
    assert judge.batched_stamps(zeroed(Received, batched=3)).code == "batched-stamps"
    assert judge.batched_stamps(zeroed(Received)) is None


def test_pause_frames_spoil_a_trial_only_on_a_port_that_obeys_them():
    assert codes(counters={"pauses_received": 1}, features=["obeys-pause"]) == ["paused"]
    assert codes(counters={"pauses_received": 1}) == codes(features=["obeys-pause"]) == []
