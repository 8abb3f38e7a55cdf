"""A real process is stopped for a moment, and the tail must be put down to its side."""

import os
import signal
import threading
import time
from dataclasses import replace

import pytest
from support import Machine, descendants, lab_on, wait_for_line, wait_until

from gaplab import Traffic
from gaplab.analysis.statistics.stalls import touched
from gaplab.experiments.testbeds import open_testbed
from gaplab.experiments.testbeds.testbed import Path

pytestmark = [pytest.mark.real_time, pytest.mark.slow]

STOP_NS = 400e6


def measure_and_stop(testbed, path, traffic, victim=None):
    """Stops `victim`, or else the engine, once the trial's packets have begun to arrive."""
    testbed = replace(testbed, paths={"device": path})
    with lab_on(testbed) as lab:
        run, pid = lab.run, victim or lab.engine.process.pid

        def stop():
            samples = run.samples_file(1)
            wait_until(lambda: samples.exists() and samples.stat().st_size > 1000)
            os.kill(pid, signal.SIGSTOP)
            time.sleep(STOP_NS / 1e9)
            os.kill(pid, signal.SIGCONT)

        (stopper := threading.Thread(target=stop)).start()
        trial = lab.measure("device", traffic, attempts=1)
        stopper.join()
    held_up = run.raw_latencies_ns(trial) > 0.6 * STOP_NS
    assert held_up.any()
    return trial, touched(run, trial)[held_up]


def test_frames_that_wait_for_a_stopped_engine_are_the_tester_s():
    # Bursts keep frames in the device's queue at all times, and XDP leaves the stamps to the engine.
    traffic = Traffic(rate="10.2kpps", pattern="burst:8", size=1004, duration="2s")
    with open_testbed("veth") as testbed:
        trial, marks = measure_and_stop(
            testbed, replace(testbed.path("device"), rx="xdp:back"), traffic
        )
    assert marks.all()
    assert trial.tail.origin == "tester"
    assert trial.tail.untouched_ns.max < 0.6 * STOP_NS
    assert trial.tail.untouched_ns.count + trial.tail.touched == trial.latency_ns.count


@pytest.mark.parametrize("receiver", ["packet", "xdp"])
def test_frames_that_wait_in_a_stopped_device_are_the_device_s(receiver):
    with open_testbed("veth") as testbed:
        beyond = Machine(tuple(testbed.outside.near.prefix))
        with beyond.start("forward packet:generator --duration 60s") as device:
            wait_for_line(device.stderr, "ing")
            traffic = Traffic(rate="1kpps", duration="3s")
            path = Path("packet:tap", f"{receiver}:tap")
            try:
                trial, marks = measure_and_stop(testbed, path, traffic, descendants(device.pid)[0])
            finally:
                device.terminate()
    assert not marks.any()
    assert trial.tail.origin == "path"
    assert trial.tail.untouched_ns.max == trial.latency_ns.max
