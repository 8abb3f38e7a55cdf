"""What a stall's catch-up could have added, against a queue simulated with and without the stall."""

import numpy as np
import pytest
from stored_trials import samples, store

from gaplab.analysis.statistics.stalls import added_ns
from gaplab.analysis.statistics.trials import statistics_of

COUNT, SERVICE_NS, PATH_NS = 20_000, 100_000, 7_000
PATTERNS = ["cbr", "poisson", "burst"]
LOADS = [0.3, 0.7, 0.9, 0.99, 1.2]


def schedule(pattern, load, seed=1, count=COUNT):
    gaps = {
        "cbr": np.ones(count),
        "poisson": np.random.default_rng(seed).exponential(1, count),
        "burst": 15.0 * (np.arange(count) % 15 == 0),
    }[pattern]
    return np.rint(gaps * SERVICE_NS / load).cumsum()


def interruptions(due, seed=2):
    """A machine's usual ones: some microseconds, a thousand times a second."""
    random, count = np.random.default_rng(seed), int(due[-1] / 1e6)
    return list(
        zip(random.uniform(0, due[-1], count), random.integers(1000, 20_000, count), strict=True)
    )


def send(due, stalls, speed=2):
    """Nothing leaves in a stall. After it, the gaps are the schedule's divided by `speed`."""
    sent, stalls, at = np.empty_like(due), sorted(stalls, reverse=True), 0
    for n, (time, gap) in enumerate(zip(due, np.diff(due, prepend=0), strict=True)):
        at = max(time, at + gap // speed)
        while stalls and stalls[-1][0] <= at:
            at = max(at, round(sum(stalls.pop())))
        sent[n] = at
    return sent


def knots(lateness, queue=0, queues=1):
    """Exact: one wherever the slope changes."""
    bends = np.flatnonzero(np.diff(lateness, 2, prepend=0, append=np.inf))
    return [("behind", n * queues + queue, 0, lateness[n]) for n in bends]


def fifo(sent):
    """Lindley's recursion in closed form. Gives each packet's latency."""
    backlog = SERVICE_NS * np.arange(len(sent)) - sent
    return PATH_NS + backlog - np.minimum.accumulate(backlog)


def tail_drop(sent, room):
    """NaN for a packet that found the buffer full."""
    latencies, free = np.full(len(sent), np.nan), 0
    for n, time in enumerate(sent):
        if (wait := max(0, free - time)) <= room * SERVICE_NS:
            latencies[n], free = PATH_NS + wait, time + wait + SERVICE_NS
    return latencies


def analyse(due, sent, latencies, seen=slice(None), log=None, **options):
    rows = samples(sent[seen], (sent + latencies)[seen], np.arange(len(sent))[seen])
    run, trial = store(rows, knots(sent - due) if log is None else log, **options)
    return statistics_of(run, trial, None).statistics, added_ns(run, trial)


def taken_for_noise(latencies):
    """Nothing, unless nine packets in ten have waited."""
    return min(np.percentile(latencies, 10, method="higher") - latencies.min(), latencies.min() / 2)


def assert_nearly_unchanged(least, measured, share=0.02):
    for name in ("mean", "p50", "p99"):
        assert getattr(least, name) == pytest.approx(getattr(measured, name), rel=share), name


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_no_latency_less_its_bound_exceeds_what_a_punctual_sender_would_have_seen(pattern, load):
    due, random = schedule(pattern, load), np.random.default_rng(3)
    stalls = [(random.uniform(0, due[-1]), length) for length in (1e5, 1e6, 1e7, 1e8)]
    sent = send(due, interruptions(due) + stalls)
    latencies, punctual = fifo(sent), fifo(due)
    everything, probes, survivors = slice(None), slice(0, None, 37), random.random(COUNT) > 0.2
    for seen in (everything, probes, survivors | (np.arange(COUNT) == 0)):
        trial, added = analyse(due, sent, latencies, seen)
        least = latencies[seen] - added
        assert (least <= punctual[seen] + taken_for_noise(latencies[seen])).all()
        assert trial.tail.least_ns.mean == pytest.approx(least.mean())


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("pattern", ["poisson", "burst"])
def test_a_device_keeps_its_own_tail_under_the_usual_interruptions(pattern, load):
    due = schedule(pattern, load)
    sent = send(due, [*interruptions(due), (due[COUNT // 2], 1e6)])
    noise = np.rint(np.random.default_rng(4).exponential(2000, COUNT))
    trial, _ = analyse(due, sent, fifo(sent) + noise)
    assert_nearly_unchanged(trial.tail.least_ns, analyse(due, due, fifo(due) + noise)[0].latency_ns)
    # So near to full load, the backlog that the stall leaves does last for hundreds of packets.
    if load != 0.99:
        assert_nearly_unchanged(trial.tail.least_ns, trial.latency_ns)


@pytest.mark.parametrize("stamps", ["software out, kernel in", "hardware out, hardware in"])
@pytest.mark.parametrize("noise_ns", [0, 20_000])
def test_the_tail_that_a_long_stall_s_catch_up_makes_is_the_tester_s(stamps, noise_ns):
    due = schedule("poisson", 0.7)
    sent = send(due, [(due[5000], 1e8)])
    noise = np.rint(np.random.default_rng(4).uniform(0, noise_ns, COUNT))
    trial, _ = analyse(due, sent, fifo(sent) + noise, stamps=stamps)
    punctual = np.percentile(fifo(due) + noise, 99)
    assert trial.latency_ns.p99 > 20 * punctual
    assert trial.tail.origin == "tester"
    assert trial.tail.least_ns.p99 == pytest.approx(punctual, rel=0.1)
    assert trial.tail.untouched_ns.p99 == pytest.approx(punctual, rel=0.1)


def test_a_sender_that_falls_behind_slowly_is_found_although_noise_exceeds_the_gaps():
    due = schedule("cbr", 0.7)
    lateness = np.rint(np.interp(np.arange(COUNT), [1000, 5000, 6500], [0, 1e8, 0]))
    noise = np.rint(np.random.default_rng(4).uniform(0, 5 * SERVICE_NS, COUNT))
    sent = due + lateness
    received = np.maximum.accumulate(sent + fifo(sent) + noise)
    trial, _ = analyse(due, sent, received - sent)
    assert trial.latency_ns.max > 30e6
    assert trial.tail.least_ns.max < 1e6


def test_an_idle_device_s_noise_is_not_taken_for_a_backlog():
    due = schedule("cbr", 0.1)
    latencies = np.rint(np.random.default_rng(4).normal(2000, 50, COUNT))
    latencies[0] = 1500
    sent = due + 200_000 * (np.arange(COUNT) % 5 == 1)
    trial, _ = analyse(due, sent, latencies)
    assert_nearly_unchanged(trial.tail.least_ns, trial.latency_ns, share=0.03)


def test_a_stall_that_a_full_buffer_outlasts_takes_nothing_from_it():
    due = schedule("cbr", 1.5)
    sent = send(due, [(due[5000], 4e6)])
    latencies = tail_drop(sent, room=100)
    after_warm_up = ~np.isnan(latencies) & (np.arange(COUNT) > 1000)
    trial, _ = analyse(due, sent, latencies, after_warm_up)
    assert_nearly_unchanged(trial.tail.least_ns, trial.latency_ns)


def test_a_stall_of_the_whole_machine_is_the_tester_s_although_it_stops_the_device_too():
    due = schedule("poisson", 0.7)
    stopped = due[5000] + 1
    sent = send(due, [(stopped, 1e8)])
    latencies = fifo(sent)
    latencies[(sent < stopped) & (sent + latencies > stopped)] += 1e8 - 2e6
    trial, _ = analyse(due, sent, latencies)
    assert trial.tail.least_ns.p99 < 1.1 * np.percentile(fifo(due), 99) < trial.latency_ns.p99 / 20


@pytest.mark.parametrize("first", [1200, 2500])
def test_a_backlog_from_a_stall_in_the_warm_up_is_the_tester_s(first):
    due = schedule("poisson", 0.9)
    sent = send(due, [(due[100], 1e8)])
    lateness, latencies, punctual = (sent - due)[first:], fifo(sent)[first:], fifo(due)[first:]
    assert latencies[0] > 20e6
    peak = [("behind", 0, 0, (sent - due).max()), ("behind", 0, 0, lateness[0])]
    logs = [peak + [knot for knot in knots(lateness) if knot[1]]]
    if lateness[0]:
        logs.append(logs[0][1:])
    for log in logs:
        _, added = analyse(due[first:], sent[first:], latencies, log=log)
        assert (latencies - added <= punctual + taken_for_noise(latencies)).all()
        assert (latencies - added).mean() > 0.7 * punctual.mean()


def test_one_queue_s_catch_up_also_delays_the_other_s_packets():
    dues = [schedule("poisson", 0.4, seed, COUNT // 2) for seed in (1, 2)]
    sents = [dues[0], send(dues[1], [(dues[1][2000], 2e8)], speed=4)]
    order = np.argsort(sent := np.column_stack(sents).ravel(), kind="stable")
    rows = samples(sent[order], sent[order] + fifo(sent[order]), order)
    run, trial = store(rows, knots(sents[1] - dues[1], queue=1, queues=2), queues=2)
    found = statistics_of(run, trial, None).statistics
    punctual = np.percentile(fifo(np.sort(np.concatenate(dues))), 99)
    assert found.latency_ns.p99 > 10 * punctual
    assert 0.8 * punctual < found.tail.least_ns.p99 < 1.05 * punctual


@pytest.mark.parametrize("one_in", [5, 2000])
def test_a_flow_that_overtakes_does_not_hide_the_backlog_of_another(one_in):
    due = schedule("poisson", 0.9)
    sent, is_fast = send(due, [(due[5000], 1e8)]), np.arange(COUNT) % one_in == 0
    latencies = PATH_NS + np.rint(np.random.default_rng(4).uniform(0, 50_000, COUNT))
    latencies[~is_fast] = fifo(sent[~is_fast])
    run, trial = store(
        samples(sent, sent + latencies, flows=1 * is_fast), knots(sent - due), flows=2
    )
    slow, fast = statistics_of(run, trial, None).flows
    punctual = np.percentile(fifo(due[~is_fast]), 99, method="inverted_cdf")
    assert slow.latency_ns.p99 > 10 * punctual
    assert 0.8 * punctual < slow.least_ns.p99 <= punctual + taken_for_noise(latencies)
    # Where a flow is rare, its packets cannot be told from ones that stood in the other's backlog.
    least_share = 0.8 if one_in == 5 else 0
    assert least_share < fast.least_ns.mean / fast.latency_ns.mean <= 1
