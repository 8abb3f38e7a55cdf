"""The main job, on real packets."""

import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support import HERE, RAN, Machine, descendants, finished, is_running, wait_until

import gaplab

pytestmark = pytest.mark.real_time


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Run with no privilege at all, as a newcomer would."""
    out = tmp_path_factory.mktemp("demo")
    nobody = Machine(("unshare", "--map-user=1000", "--map-group=1000"))
    return nobody.gaplab("demo --out", out), gaplab.open_run(out)


def test_the_demo_measures_and_stores_what_it_prints(demo):
    printed, stored = demo
    assert printed["source"] == "measured"
    assert printed == stored.to_dict()
    assert {trial.experiment for trial in stored.trials} == {"loopback", "precision", "patterns"}
    for trial in stored.trials:
        packets = trial.packets
        assert packets.sent == packets.received + packets.dropped_by_receiver > 0
        assert (packets.duplicates, packets.foreign, packets.stale) == (0, 0, 0)
        assert len(stored.samples(trial)) == trial.latency_ns.count == packets.received


def valid_points(stored):
    """The valid trial of each of the six points."""
    trials = [trial for trial in stored.trials if trial.experiment == "patterns" and trial.valid]
    assert len(trials) == len({(trial.pattern, trial.load) for trial in trials}) == 6
    return trials


def test_the_kernel_queue_delays_each_packet_as_lindley_s_equation_says(demo):
    _, stored = demo
    for trial in valid_points(stored):
        sent = stored.samples(trial)["sent_ps"] / 1e3
        backlog = trial.service_time_ns * np.arange(len(sent)) - sent
        waits = backlog - np.minimum.accumulate(backlog)
        errors = stored.raw_latencies_ns(trial) - waits
        # A stall of the machine holds the queue's timer up too, and spoils a few.
        assert np.quantile(abs(errors), 0.9) < 20_000
        if trial.pattern == "poisson":
            assert np.quantile(abs(errors[waits > 100_000]), 0.75) < 50_000


def test_latency_is_corrected_by_the_loopback_s_offset(demo):
    _, stored = demo
    offsets = [t.offset_ns for t in stored.trials if t.experiment == "loopback" and t.valid]
    for trial in valid_points(stored):
        assert trial.offset_ns in offsets
        expected = trial.raw_latency_ns.p50 - trial.offset_ns.value
        assert trial.latency_ns.p50 == pytest.approx(expected, abs=1e-3)


def test_the_report_is_self_contained_and_can_be_made_again(demo):
    _, stored = demo
    shutil.copytree(stored.path, "moved", ignore=shutil.ignore_patterns("figures", "*.html"))
    HERE.gaplab("report moved")
    page = Path("moved/report.html").read_text()
    sources = re.findall(r'(?:src|href)="([^"]{5})', page)
    assert sources
    assert set(sources) == {"data:"}
    assert len(list(Path("moved/figures").iterdir())) == 4 * len(sources)


def test_a_stored_run_is_never_overwritten(demo):
    _, stored = demo
    assert "never overwritten" in HERE.refusal("run precision --out", stored.path)
    assert gaplab.open_run(stored.path) == stored


def test_a_run_of_a_later_format_is_refused(demo):
    info = demo[1].info.to_dict() | {"format_version": 999}
    Path("run.json").write_text(json.dumps(info))
    assert "upgrade" in HERE.refusal("report .")


@pytest.mark.slow
def test_calibrate_loopback_gives_an_offset_with_its_uncertainty():
    result = HERE.gaplab("calibrate loopback --duration 0.3s", status=RAN)
    assert result["offset_ns"]["value"] > 0
    assert result["offset_ns"]["uncertainty"] > 0
    assert Path(result["out"], "report.html").exists()


def test_zero_samples_is_an_error_with_the_likely_cause():
    assert "loopback" in HERE.refusal("calibrate loopback --duration 1ms", status=1)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stop_leaves_the_results_so_far_and_no_process(ending):
    with HERE.start(
        "run precision --rates 1kpps,2kpps,3kpps,4kpps --search no --out run"
    ) as process:
        wait_until(Path("run/trials/0002/samples.npy").exists)
        helpers = descendants(process.pid)
        process.send_signal(ending)
        if ending == signal.SIGINT:
            assert 1 <= len(finished(process, status=RAN)["trials"]) < 8
            assert Path("run/report.html").exists()
    assert len(helpers) == 4
    wait_until(lambda: not any(map(is_running, helpers)), seconds=10)
    assert gaplab.open_run("run").trials[0].packets.received > 0
