"""Several jobs on one engine, each with its start, live counters, change of rate and end."""

import signal
import sys
import time

import pytest
from support import wait_until

from gaplab.generators import protocol
from gaplab.generators.hosts import Host
from gaplab.generators.process import Engine
from gaplab.schema.constants import PROBE_AT
from gaplab.schema.errors import InputError

HEADERS = "ffffffffffff 020000000001 0800 4500002e 00000000 40110000 c6120001 c6130001 0400 0009"
TAG = 7
SOFTWARE = protocol.Software(catch_up=0.5, batches=False)


def cbr(rate_pps):
    return protocol.Load(pattern=protocol.Cbr(), rate_pps=rate_pps, seed=0)


def sender(*rates_pps, port=0, count=None, seconds=20, method=SOFTWARE, **more):
    """With a flow for each rate."""
    flow = protocol.FlowJob(
        template=bytes.fromhex(f"{HEADERS} 001a").ljust(60, b"\0").hex(),
        probe_at=PROBE_AT,
        sizes=protocol.Values(first=64, count=1, step=1),
        mean_size=64,
        fields=[],
        lengths=[],
        checksums=[protocol.ChecksumJob(offset=24, start=14, end=34)],
    )
    return protocol.SendJob(
        port=port,
        tag=TAG,
        seed=0,
        flows=[flow.model_copy(update={"load": cbr(rate)}) for rate in rates_pps],
        mean_size=64,
        load=cbr(sum(rates_pps)),
        limit=protocol.Limit(count=count, duration_ns=seconds * 1e9),
        warm_up_ns=0,
        method=method,
        late_after_ns=1e6,
        batch=32,
        **more,
    )


def receiver(port=1, flows=1, **more):
    keep = protocol.KeepTrial(tag=TAG, flows=flows)
    limit = protocol.Limit(duration_ns=60e9)
    return protocol.ReceiveJob(port=port, keep=keep, limit=limit, quiet_ns=5e9, **more)


def traffic(send=None, receive=None):
    return protocol.TrafficJob(directions=[protocol.Direction(send=send, receive=receive)])


def ports(*names, **options):
    options = protocol.PortOptions(**options)
    return [protocol.PortRequest(name=name, options=options) for name in names]


def finished(engine, job):
    with engine.submit(job) as handle:
        handle.start()
        return handle.wait().directions[0]


def so_far(handle):
    return handle.counters().directions[0]


@pytest.fixture
def engine(wire):
    with Engine(Host(prefix=wire.prefix)) as engine:
        engine.open(ports("packet:near", "packet:far", tx_queues=2))
        yield engine


@pytest.fixture
def simulated():
    with Engine() as engine:
        engine.open(ports("sim:10G"))
        yield engine


def test_commands_are_answered_during_a_job_and_counters_are_live_by_flow(engine):
    with engine.submit(traffic(sender(1500, 500), receiver(flows=2))) as job:
        assert [flow.sent for flow in so_far(job).flows] == [0, 0]
        job.start()
        wait_until(lambda: so_far(job).flows[1].received > 50)
        assert engine.describe().cpus
        with pytest.raises(InputError, match="while a job has the old ones"):
            engine.open(ports("packet:near"))
        before = so_far(job)
        wait_until(lambda: so_far(job).received > before.received + 50)
        job.stop()
        report = job.wait().directions[0]
    fast, slow = so_far(job).flows
    assert report.send.ending == protocol.Ending.STOPPED
    assert [fast.sent, slow.sent] == [flow.sent for flow in report.send.flows]
    assert (fast.received, slow.received) == (fast.sent, slow.sent)
    assert abs(fast.sent - 3 * slow.sent) <= 3


def test_jobs_share_a_port_by_its_queues_and_a_clash_is_refused(engine):
    with (
        engine.submit(traffic(sender(1000), receiver())) as there,
        engine.submit(traffic(sender(1000, port=1), receiver(port=0))) as back,
    ):
        there.start()
        back.start()
        with pytest.raises(InputError, match="packet:far has no free RX queue"):
            engine.submit(traffic(receive=receiver()))
        with engine.submit(traffic(sender(1000))), pytest.raises(InputError, match="no free TX"):
            engine.submit(traffic(sender(1000)))
        wait_until(lambda: so_far(there).received and so_far(back).received)
        there.stop()
        there.wait()
        assert finished(engine, traffic(sender(1000, count=5), receiver())).receive.received == 5
        assert not back.has_ended


def test_a_receiver_outlives_its_senders(engine):
    with engine.submit(traffic(receive=receiver(awaits_drain=True))) as receiving:
        receiving.start()
        sent = 0
        for count in (30, 50, 20):
            job = traffic(sender(2000, count=count, first_sequence=sent))
            sent += finished(engine, job).send.sent
        assert not receiving.has_ended
        receiving.drain(sent)
        report = receiving.wait().directions[0].receive
    assert (report.received, report.duplicates, report.missing) == (100, 0, [])


def test_the_rate_of_one_flow_changes_and_then_that_of_all(engine):
    with engine.submit(traffic(sender(1000, 0.01), receiver(flows=2))) as job:
        job.start()
        job.set_rate(1000, flow=1)
        wait_until(lambda: so_far(job).flows[1].sent > 100)
        job.set_rate(4000)
        target = so_far(job).sent + 400
        wait_until(lambda: so_far(job).sent > target)
        job.stop()
        report = job.wait().directions[0]
    first, second = report.send.rate_changes
    assert [(first.rate_pps, first.flow), (second.rate_pps, second.flow)] == [
        (1000, 1),
        (4000, None),
    ]
    between_s = (second.at_ns - first.at_ns) / 1e9
    after_s = (report.send.pacing.intended_ns - second.at_ns) / 1e9
    assert second.sent - first.sent == pytest.approx(2000 * between_s, abs=3)
    assert report.send.sent - second.sent == pytest.approx(4000 * after_s, abs=3)
    assert (report.receive.received, report.receive.reordered) == (report.send.sent, 0)


@pytest.mark.parametrize("method", [SOFTWARE, protocol.CrcGap(kind="bad-fcs", shortest=64)])
def test_a_simulated_wire_carries_the_new_rate(simulated, method):
    with simulated.submit(traffic(sender(1e5, seconds=0.002, method=method), receiver(0))) as job:
        job.set_rate(5e5)
        job.start()
        report = job.wait().directions[0]
    assert report.send.sent == report.receive.received == 1000
    assert report.send.elapsed_ns == pytest.approx(999 * 2000, abs=100)


def test_a_rate_that_cannot_be_set_is_refused_and_the_job_goes_on(simulated):
    with simulated.submit(traffic(sender(1e6, count=10))) as job:
        for change, problem in [
            ({"pps": 0}, "out of range"),
            ({"pps": 2e7}, "line rate of sim:10G"),
            ({"pps": 1, "flow": 1}, "no flow 1"),
            ({"pps": 1, "direction": 1}, "no direction 1"),
        ]:
            with pytest.raises(InputError, match=problem):
                job.set_rate(**change)
        job.start()
        assert job.wait().directions[0].send.rate_changes == []
    with pytest.raises(InputError, match="has ended"):
        job.set_rate(1)
    limited = simulated.submit(traffic(sender(1e6, method=protocol.Hardware())))
    with limited, pytest.raises(InputError, match=r"Hardware rate control.*cannot change"):
        limited.set_rate(2e6)


def test_a_simulation_refuses_a_second_job_until_the_first_has_ended(simulated):
    job = traffic(sender(1e6, count=10))
    with simulated.submit(job), pytest.raises(InputError, match="cannot take a second job"):
        simulated.submit(job)
    assert finished(simulated, job).send.sent == 10


@pytest.mark.slow
def test_a_job_outlasts_a_busy_client_but_not_a_suspended_one(wire):
    script = f"""
import os, signal, time
from gaplab.generators import protocol
from gaplab.generators.process import Engine
with Engine() as engine:
    engine.open([protocol.PortRequest(name="packet:near")])
    job = protocol.TrafficJob.model_validate_json({traffic(sender(10, seconds=60)).model_dump_json()!r})
    with engine.submit(job) as handle:
        handle.start()
        time.sleep(6)
        print(handle.has_ended, flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        print(handle.wait().fell_silent)
"""
    with wire.popen(sys.executable, "-c", script) as client:
        try:
            ended_while_busy = client.stdout.readline()
            time.sleep(7)
        finally:
            client.send_signal(signal.SIGCONT)
        assert [ended_while_busy, client.communicate(timeout=60)[0]] == ["False\n", "True\n"]
