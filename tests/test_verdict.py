"""The verdict's rules, on engine reports with known contents."""

import pytest

from gaplab import Thresholds, Traffic
from gaplab.experiments.trials.record import account
from gaplab.generators import judge
from gaplab.generators.plan import SendPlan
from gaplab.generators.process import JobResult
from gaplab.generators.protocol import (
    BurstGaps,
    ClockReport,
    Counters,
    PortInfo,
    Punctuality,
    ReceiveReport,
    SendReport,
)
from gaplab.generators.reports import Receiving, Sending


def zeroed(model, **values):
    return model.model_construct(**dict.fromkeys(model.model_fields, 0) | values)


def codes(
    *, features=(), elapsed=1e9, late=0, thresholds=None, counters=None, clock=None, received=None
):
    port = zeroed(PortInfo, name="packet:a", link_bps=10**10, features=features)
    plan = SendPlan(Traffic(rate="1kpps", count=1000), port, thresholds or Thresholds())
    pacing = zeroed(Punctuality, intended_ns=1e9, late=late)
    sent = zeroed(
        SendReport,
        sent=1000,
        ending="complete",
        elapsed_ns=elapsed,
        pacing=pacing,
        bursts=zeroed(BurstGaps),
    )
    done = zeroed(JobResult, clock=zeroed(ClockReport, watched_ns=1e9, **clock or {}))
    counts = zeroed(Counters, **counters or {})
    reasons = [
        *judge.sender_reasons(plan, Sending(sent, counts), fell_silent=False),
        *judge.receiver_reasons(Receiving(zeroed(ReceiveReport, **received or {}), counts)),
        *judge.drift_reasons(done.clock),
        *judge.step_reasons(done),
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
    packets = account(100, zeroed(ReceiveReport, received=90), 4)
    assert (packets.lost, packets.dropped_by_receiver) == (6, 4)


def test_gaps_from_batched_stamps_are_not_valid():
    (reason,) = judge.batched_stamp_reasons(zeroed(ReceiveReport, batched=3))
    assert reason.code == "batched-stamps"
    assert not list(judge.batched_stamp_reasons(zeroed(ReceiveReport)))


def test_pause_frames_spoil_a_trial_only_on_a_port_that_obeys_them():
    assert codes(counters={"pauses_received": 1}, features=["obeys-pause"]) == ["paused"]
    assert codes(counters={"pauses_received": 1}) == codes(features=["obeys-pause"]) == []
