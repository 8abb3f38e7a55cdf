"""Whatever breaks, finished trials stay whole, the broken one is not valid, and nothing is left."""

import os
import random
import signal
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import pytest
from links import in_guest
from support import (
    GAPLAB,
    HERE,
    RAN,
    descendants,
    finished,
    lab_on,
    meanwhile,
    require,
    wait_for_line,
    wait_until,
)

import gaplab
from gaplab import Traffic
from gaplab.experiments.testbeds import open_testbed
from gaplab.experiments.testbeds.guest import IGB_PAIR
from gaplab.generators.hosts import Host
from gaplab.generators.nics import borrowed
from gaplab.generators.process import Engine
from gaplab.generators.protocol import PortOptions, PortRequest

pytestmark = pytest.mark.any_load

# Set GAPLAB_KILLS for a longer soak.
KILLS = int(os.environ.get("GAPLAB_KILLS", 7))
VICTIMS = [*product(["command", "engine", "device"], ["trials", "start"]), ("command", "report")]
SWEEP = "run patterns --loads 0.01,0.02 --patterns cbr --duration 0.1s --calibration none"
# In a guest, whose processes are all ours.
KILL_ENGINES = "kill -9 $(grep -lx gaplab-engine /proc/[0-9]*/comm | cut -d/ -f3)"


def name_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


def pid_of(victim, command):
    """None until it runs. The device is an engine too, but no child of the command's."""
    with suppress(OSError):
        own = Path(f"/proc/{command}/task/{command}/children").read_text().split()
        for pid in descendants(command):
            is_engine = name_of(pid).rstrip("\0").endswith("gaplab-engine")
            if is_engine and (str(pid) in own) == (victim == "engine"):
                return pid


def leftovers(scratch):
    """Files in the command's temporary folder, and processes that have it as theirs."""
    found = list(scratch.iterdir())
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"TMPDIR={scratch}\0".encode() in (process / "environ").read_bytes():
                found.append(process)
    return found


@pytest.mark.parametrize("seed", range(KILLS))
@pytest.mark.slow
def test_a_kill_at_any_moment_loses_no_finished_trial_and_leaves_nothing(seed, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    victim, phase = VICTIMS[seed % len(VICTIMS)]
    line = f"{SWEEP} --repeats {1 if phase == 'report' else 50} --device forward --out run"
    with HERE.start(line, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        if phase == "report":
            wait_for_line(process.stderr, "Writing the report")
        elif phase == "trials":
            wait_until(Path("run/trials/0001/trial.json").exists)
        pid = (
            process.pid if victim == "command" else wait_until(lambda: pid_of(victim, process.pid))
        )
        time.sleep(random.Random(seed).uniform(0, 1.5 if victim == "command" else 0.5))
        whole = {file: file.read_bytes() for file in Path("run/trials").glob("*/trial.json")}
        os.kill(pid, signal.SIGKILL)
        errors = process.communicate(timeout=60)[1]
    if victim != "command":
        assert process.returncode == 1
        assert "Traceback" not in errors
        assert victim in errors.splitlines()[-1].lower()
    wait_until(lambda: not leftovers(scratch))
    assert all(file.read_bytes() == before for file, before in whole.items())
    if whole or Path("run/run.json").exists():
        run = gaplab.open_run("run")
        assert len(run.trials) >= len(whole)
        for trial in run.trials:
            assert len(run.samples(trial)) == trial.packets.received
            assert not (trial.valid and trial.packets.lost)


def test_a_temporary_folder_goes_even_if_nobody_hears_its_name(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    unheard = Host(prefix=("sh", "-c", 'exec "$@" >/dev/full', "sh"))
    with (
        pytest.raises(gaplab.GaplabError, match="temporary folder"),
        unheard.scratch_folder(str(scratch)),
    ):
        pass
    assert not list(scratch.iterdir())


def test_a_full_disk_is_named_and_the_finished_trials_open():
    require("unshare")
    Path("small").mkdir()
    # Another program takes the room that the second trial had found free.
    Path("filling.py").write_text(
        "import subprocess\n"
        "from gaplab import Traffic\n"
        "def experiment(lab):\n"
        "    lab.measure('device', Traffic(rate='10kpps', count=1000))\n"
        "    begin = lab.run.begin_trial\n"
        "    def begin_and_fill(*arguments):\n"
        "        begin(*arguments)\n"
        "        subprocess.run(['fallocate', '--length', '19m', 'small/other'], check=True)\n"
        "    lab.run.begin_trial = begin_and_fill\n"
        "    lab.measure('device', Traffic(rate='10kpps', count=100_000))\n"
    )
    script = f"""
        mount -t tmpfs -o size=20m none small
        {GAPLAB} run filling.py --testbed sim --calibration none --out small/run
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


@pytest.mark.slow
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


@pytest.mark.parametrize("step_s", [3600, -400 * 86400])
def test_a_step_of_the_clock_makes_its_trial_not_valid_and_no_other(guest, step_s):
    def step(seconds):
        guest.shell(f"date -s @$(($(date +%s) + {seconds}))")

    def step_and_stop():
        step(step_s)
        seen = lab.engine.received
        wait_until(lambda: lab.engine.received > seen + 50)
        lab.engine.stop()

    def codes(**end):
        trial = lab.measure("loopback", Traffic(rate="200pps", **end), attempts=1)
        return {reason.code for reason in trial.reasons}

    with lab_on(in_guest(guest, "packet", "packet")) as lab:
        with meanwhile(lambda: lab.engine.received > 50, step_and_stop):
            assert "clock" in codes(duration=30)
        step(-step_s)
        assert "clock" not in codes(count=20)
    assert len(gaplab.open_run("run").trials) == 2


def test_the_next_command_puts_back_the_stamping_that_a_killed_engine_left(guest):
    port = guest.port("packet", IGB_PAIR[0])
    name = port.removeprefix("packet:")
    with Engine(guest.host) as engine:
        engine.open([PortRequest(name=port, options=PortOptions(tx_stamps="latch"))])
        gaplab.ports(host=guest.host)
        assert guest.stamping(name) == ["0", "1", "0"]
        guest.shell(KILL_ENGINES)
    assert guest.stamping(name) == ["0", "1", "0"]
    gaplab.ports(host=guest.host)
    assert guest.stamping(name) == ["0", "0", "0"]


def test_a_borrowed_nic_is_given_back_however_the_run_ends_unless_it_was_bound(guest):
    def driver():
        return guest.shell(f"readlink /sys/bus/pci/devices/{address}/driver").split("/")[-1].strip()

    address = IGB_PAIR[0]
    gaplab.bind(address, host=guest.host)
    with borrowed(address, guest.host, no_iommu=False):
        pass
    assert driver() == "vfio-pci"

    gaplab.unbind(address, host=guest.host)
    with borrowed(address, guest.host, no_iommu=False):
        assert driver() == "vfio-pci"
    assert driver() == "igb"

    with pytest.raises(gaplab.GaplabError), borrowed(address, guest.host, no_iommu=False):
        guest.shell(KILL_ENGINES)
    assert driver() == "vfio-pci"
    gaplab.ports(host=guest.host)
    assert driver() == "igb"


def test_a_device_is_taken_down_once_also_when_the_command_is_killed():
    Path("lab.toml").write_text(
        """
        [devices.one]
        setup = 'echo $$ >"$GAPLAB_DEVICE/state"; touch up'
        teardown = ["false", 'wc -l <"$GAPLAB_DEVICE/state" >>down']
        """
    )
    Path("idle.py").write_text("import time\n\ndef experiment(lab):\n    time.sleep(60)\n")
    with HERE.start("run idle.py --testbed lab.toml") as process:
        wait_until(Path("up").exists)
        process.kill()
    wait_until(lambda: Path("down").exists() and Path("down").read_text() == "1\n")
    with pytest.raises(gaplab.GaplabError, match="`false` failed"), open_testbed("lab.toml"):
        pass
    assert Path("down").read_text() == "1\n1\n"
