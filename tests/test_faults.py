"""Whatever breaks, finished trials stay whole, the broken one is not valid, and nothing is left."""

import os
import random
import signal
import time
from pathlib import Path

import pytest
from support import GAPLAB, HERE, RAN, descendants, finished, is_running, require, wait_until

import gaplab

# Set GAPLAB_KILLS for a longer soak.
KILLS = int(os.environ.get("GAPLAB_KILLS", 6))
SWEEP = (
    "run patterns --loads 0.01,0.02 --patterns cbr --duration 0.1s --repeats 50 --calibration none"
)


def name_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


def scratch_folders():
    return set(Path(os.environ["TMPDIR"]).iterdir())


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_kill_at_any_moment_loses_no_finished_trial_and_leaves_nothing(
    seed, tmp_path, monkeypatch
):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    victim = ["command", "engine", "device"][seed % 3]
    with HERE.start(f"{SWEEP} --device forward --out run") as process:
        wait_until(Path("run/trials/0001/trial.json").exists)
        time.sleep(random.Random(seed).uniform(0, 0.5))
        started = descendants(process.pid)
        engines = [pid for pid in started if name_of(pid).rstrip("\0").endswith("gaplab-engine")]
        own = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        engine, device = sorted(engines, key=lambda pid: str(pid) not in own)
        whole = {file: file.read_bytes() for file in Path("run/trials").glob("*/trial.json")}
        os.kill(
            {"command": process.pid, "engine": engine, "device": device}[victim], signal.SIGKILL
        )
        errors = process.communicate(timeout=60)[1]
    if victim != "command":
        assert process.returncode == 1
        assert "Traceback" not in errors
        assert victim in errors.splitlines()[-1]
    wait_until(lambda: not any(map(is_running, started)) and not scratch_folders())
    assert all(file.read_bytes() == before for file, before in whole.items())
    run = gaplab.open_run("run")
    assert len(run.trials) >= len(whole)
    for trial in run.trials:
        assert len(run.samples(trial)) == trial.packets.received
        assert not (trial.valid and trial.packets.lost)


def test_a_full_disk_is_named_and_the_finished_trials_open():
    require("unshare")
    Path("small").mkdir()
    script = f"""
        mount -t tmpfs -o size=1m none small
        {GAPLAB} run patterns --testbed sim --patterns cbr --duration 0.3s --out small/run
        echo "status $?" >&2; cp -r small/run run
    """
    with HERE.popen(
        "unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script
    ) as process:
        errors = process.communicate()[1]
    assert "Traceback" not in errors
    assert errors.splitlines()[-1] == "status 1"
    assert "No space left" in errors.splitlines()[-2]
    run = gaplab.open_run("run")
    assert run.trials
    assert all(len(run.samples(t)) == t.packets.received for t in run.trials if t.valid)


def test_a_killed_capture_opens_up_to_its_last_whole_packet(wire):
    with wire.start_capture("--port packet:far --duration 60s --out cut.pcap") as capture:
        sender = wire.start("send --port packet:near --rate 20kpps --duration 1s")
        wait_until(lambda: Path("cut.pcap").stat().st_size > 50_000)
        os.kill(descendants(capture.pid)[0], signal.SIGKILL)
        finished(sender, RAN)
    found = HERE.gaplab("analyze cut.pcap")
    assert (found["packets"], found["lost"]) == ((Path("cut.pcap").stat().st_size - 24) // 76, 0)


def test_two_labs_at_once_see_only_their_own_packets():
    line = "run patterns --loads 0.2 --patterns cbr --duration 0.5s --calibration none"
    results = [finished(process, RAN) for process in [HERE.start(line), HERE.start(line)]]
    assert results[0]["out"] != results[1]["out"]
    for trial in (trial for result in results for trial in result["trials"]):
        packets = trial["packets"]
        assert (packets["received"], packets["stale"], packets["foreign"]) == (
            packets["sent"],
            0,
            0,
        )
