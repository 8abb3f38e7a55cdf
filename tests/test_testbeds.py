"""Testbeds as users describe them: files, devices, ssh, and hosts that vanish."""

import getpass
import json
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import HERE, RAN, descendants, is_running, output_of, require, require_that, wait_until

import gaplab
from gaplab.experiments.testbeds import EXAMPLES, open_testbed
from gaplab.experiments.testbeds.description import read_description
from gaplab.generators.hosts import installed_engine

SHORT = "--loads 0.1 --patterns cbr --duration 0.3s --calibration none"


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.toml")), ids=lambda file: file.stem)
def test_init_writes_each_example_and_it_reads(file):
    HERE.gaplab(f"init --example {file.stem}")
    assert read_description(Path("testbed.toml")).paths
    assert "never overwritten" in HERE.refusal("init")


@pytest.mark.real_time
def test_a_copy_of_a_built_in_testbed_and_of_an_experiment_run():
    HERE.gaplab("init lab.toml --example sim")
    script = Path(HERE.gaplab("init --experiment patterns")["file"])
    script.write_text(script.read_text().replace('"load": share,', '"load": share, "mine": 7,'))
    lab = Path("lab.toml")
    # As an editor on Windows saves it.
    lab.write_text(
        "\ufeff" + lab.read_text().replace('service_time = "10us"', 'Service-Time = "25 µs"'),
        newline="\r\n",
    )
    (trial,) = HERE.gaplab(f"run {script} --testbed lab.toml {SHORT}")["trials"]
    assert (trial["experiment"], trial["mine"], trial["rate_pps"]) == ("my_patterns", 7, 4000)
    assert trial["latency_ns"]["mean"] == pytest.approx(25_320, abs=5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[hots.a]", "did you mean 'hosts'"),
        ("[hosts.a]\nkind = 'ssh'", "has no address"),
        ("[hosts.a]\nknid = 'ssh'", "did you mean 'kind'"),
        ("[hosts.a]\nkind = 'telnet'", "telnet"),
        (
            "[ports.near]\nname = 'sim:10G'\n[paths.device]\nreceiver = 'naer'",
            "did you mean 'near'",
        ),
        ("[ports.a]\nname = 'sim:10G'\nhost = 'far'", "no host 'far'"),
        ("[ports.a]\nname = 'sim:10G'\n[paths.device]\nreceiver = 'a'\ncables = '2 s'", "length"),
        ("links = [['local:a', 'local:b']]", "two namespaces"),
        ("rates = ['fast']", "no rate"),
        ("[ports", "not TOML"),
        ("", "has no device path"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, words):
    Path("lab.toml").write_text(text)
    with pytest.raises(gaplab.InputError, match=words):
        gaplab.run("patterns", testbed="lab.toml", quiet=True)


@pytest.mark.parametrize("device", ["router", "ovs", "forward"])
@pytest.mark.real_time
@pytest.mark.slow
def test_each_built_in_device_forwards_and_leaves_nothing(device):
    if device == "ovs":
        require("ovs-vswitchd")
        require_that(Path("/dev/net/tun").exists(), "Open vSwitch needs /dev/net/tun")
    with HERE.start(f"run patterns --device {device} {SHORT} --out run") as process:
        wait_until(lambda: Path("run/trials/0001").exists() or process.poll() is not None)
        started = descendants(process.pid)
        trial = json.loads(process.communicate()[0])["trials"][-1]
    assert trial["device"] == device
    assert trial["packets"]["received"] > 0.5 * trial["packets"]["sent"]
    if device == "router":
        assert trial["observed"]["interrupts"] > 0
    wait_until(lambda: not any(map(is_running, started)))


@pytest.mark.real_time
def test_a_device_s_commands_run_in_order_and_it_is_put_back():
    Path("lab.toml").write_text(
        """
        [devices.one]
        setup = ["echo first >> log", "echo \\"it's second\\" >> log"]
        run = "echo running >> log; sleep 60"
        ready = "grep -q running log"
        teardown = "echo down >> log"
        observe.lines = "wc -l < log"
        [devices.broken]
        setup = "echo no cable >&2; false"
        teardown = "echo down again >> log"
        """
    )
    with open_testbed("lab.toml") as testbed:
        assert testbed.device.observe() == {"lines": 3}
    with pytest.raises(gaplab.GaplabError, match="no cable"), open_testbed("lab.toml", "broken"):
        pass
    assert Path("log").read_text().split("\n")[:5] == [
        "first",
        "it's second",
        "running",
        "down",
        "down again",
    ]


@contextmanager
def sshd_in(machine):
    """A real sshd in the namespace, reached through a proxy command. Yields a testbed's host."""
    require("sshd", "ssh", "ssh-keygen")
    folder = Path.cwd()
    for key in ("host", "user"):
        output_of("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    Path("/run/sshd").mkdir(exist_ok=True)
    (folder / "sshd_config").write_text(
        f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM yes\n"
    )
    sshd = " ".join([*machine.prefix, "/usr/sbin/sshd", "-i", "-f", f"{folder}/sshd_config"])
    (folder / "config").write_text(
        f"Host generator\n User {getpass.getuser()}\n IdentityFile {folder}/user\n ProxyCommand {sshd}\n"
        f" UserKnownHostsFile {folder}/known\n StrictHostKeyChecking accept-new\n LogLevel error\n"
    )
    # A path that a shell would split.
    (engine := folder / "the engine; true").symlink_to(installed_engine())
    yield f"""
        [hosts.generator]
        kind = "ssh"
        address = "generator"
        options = ["-F", "{folder}/config"]
        engine = "{engine}"
        """


PATH_OVER_THE_WIRE = """
    [ports]
    near.name = "packet:near"
    far.name = "packet:far"
    [paths.device]
    sender = "near"
    receiver = "far"
    [devices.wire]
    capacity = "10kpps"
"""


@pytest.mark.slow
def test_patterns_runs_with_the_generator_behind_a_real_sshd(wire):
    before = set(Path("/var/tmp").glob("gaplab-*"))
    with sshd_in(wire) as host:
        Path("lab.toml").write_text(host + PATH_OVER_THE_WIRE)
        result = HERE.gaplab(f"run patterns --testbed lab.toml {SHORT} --out run", status=RAN)
    trial = result["trials"][-1]
    assert trial["packets"]["received"] == trial["latency_ns"]["count"] == 300
    assert set(Path("/var/tmp").glob("gaplab-*")) == before


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.slow
def test_a_host_that_vanishes_fails_its_trial_in_words_and_its_engine_stops(wire, how):
    def sent():
        return json.loads(wire.shell("ip -j -s link show near"))[0]["stats64"]["tx"]["packets"]

    def named(name):
        return [
            one
            for one in descendants(process.pid)
            if Path(f"/proc/{one}/comm").read_text().startswith(name)
        ]

    before = set(Path("/var/tmp").glob("gaplab-*"))
    with sshd_in(wire) as host:
        Path("lab.toml").write_text(host + PATH_OVER_THE_WIRE)
        line = "run patterns --testbed lab.toml --loads 0.1 --patterns cbr --duration 100s"
        with HERE.start(line) as process:
            wait_until(lambda: sent() > 500)
            # The connection dies or hangs. The engine itself is not told.
            daemons = named("sshd")
            for daemon in daemons:
                os.kill(daemon, how)
            try:
                errors = process.communicate(timeout=60)[1]
                count = sent()
                time.sleep(0.3)
                assert sent() == count
            finally:
                for daemon in filter(is_running, daemons):
                    os.kill(daemon, signal.SIGKILL)
    assert process.returncode == 1
    assert errors.splitlines()[-1].startswith("gaplab: The engine on generator")
    wait_until(lambda: set(Path("/var/tmp").glob("gaplab-*")) == before)
