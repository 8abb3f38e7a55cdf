"""The real Dockerfiles and Compose file, on a base image that debootstrap makes."""

import os
import re
import shutil
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from support import HERE, RAN, finished, lab_on, output_of, require, wait_until

import gaplab
from gaplab.experiments.testbeds import open_testbed
from gaplab.experiments.testbeds.containers import compose_command

pytestmark = pytest.mark.slow

BASE = "gaplab-test-base"


@pytest.fixture(scope="session")
def base_image(tmp_path_factory):
    require("docker", "debootstrap")
    if not output_of("docker", "images", "-q", BASE):
        root = tmp_path_factory.mktemp("base")
        output_of("debootstrap", "--variant=minbase", "--include=ca-certificates", "bookworm", root)
        # So that the image trusts what this machine does.
        for certificate in Path("/usr/local/share/ca-certificates").glob("*.crt"):
            shutil.copy(certificate, root / "usr/local/share/ca-certificates")
        output_of("chroot", root, "update-ca-certificates")
        (root / "etc/pip.conf").write_text("[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n")
        output_of("sh", "-c", 'tar -C "$0" -c . | docker import - "$1"', root, BASE)
    return BASE


@pytest.fixture(autouse=True)
def _on_our_base(base_image, monkeypatch):
    monkeypatch.setenv("GAPLAB_BASE_IMAGE", base_image)


def containers():
    return set(output_of("docker", "ps", "-aq").split())


@pytest.mark.timeout(600)
def test_patterns_runs_on_three_containers_which_then_go():
    before = containers()
    with HERE.start(
        "run patterns --testbed docker --loads 0.5 --patterns cbr,poisson --duration 1s --out run"
    ) as process:
        wait_until(
            lambda: Path("run/trials/0001").exists() or process.poll() is not None, seconds=500
        )
        ours = containers() - before
        privileged = output_of("docker", "inspect", "-f", "{{.HostConfig.Privileged}}", *ours)
        image = output_of("docker", "inspect", "-f", "{{.Image}}", min(ours)).strip()
        result = finished(process, RAN)
    assert privileged.split() == ["false"] * 3
    assert containers() == before
    last = {trial["pattern"]: trial for trial in result["trials"]}
    for trial in last.values():
        assert (
            trial["packets"]["received"] == trial["packets"]["sent"] == trial["latency_ns"]["count"]
        )
    assert last["poisson"]["latency_ns"]["p90"] > 50e3

    opening = '{"id": 1, "command": "open", "ports": [{"name": "dpdk:net_null0"}]}'
    assert '"net_null"' in output_of(
        "docker", "run", "--rm", "-i", "--network=none", image, "gaplab-engine", input=opening
    )


@pytest.mark.timeout(600)
@pytest.mark.parametrize("moment", ["start", "trials"])
def test_the_containers_go_when_the_command_is_killed(moment, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    before, line = containers(), "run patterns --testbed docker --duration 60s --out run"
    has_come = {"start": lambda: containers() - before, "trials": Path("run/trials/0001").exists}
    with HERE.start(line, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        wait_until(has_come[moment], seconds=500)
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: not list(scratch.iterdir()), seconds=90)
    assert containers() == before


@pytest.mark.timeout(900)
def test_the_lab_image_has_the_command_and_a_jupyter_that_wants_its_token():
    HERE.gaplab("init --docker images")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    compose = [
        *compose_command(),
        "-p",
        f"gaplab-test-{os.getpid()}",
        "-f",
        "images/compose.yaml",
        "--profile",
        "lab",
    ]
    environment = os.environ | {"GAPLAB_JUPYTER_PORT": str(port)}
    try:
        output_of(*compose, "up", "-d", "--build", "lab", env=environment)
        lab = output_of(*compose, "ps", "-q", "lab").strip()
        assert output_of("docker", "port", lab).split()[-1] == f"127.0.0.1:{port}"

        def token():
            log = subprocess.run(["docker", "logs", lab], capture_output=True, text=True).stderr
            return re.search(r"token=(\w{20,})", log)

        wait_until(token, seconds=120)
        address = f"http://127.0.0.1:{port}/api/contents/notebooks"
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(address)
        assert b"calibration" in urllib.request.urlopen(f"{address}?token={token()[1]}").read()
        sent = output_of(
            "docker", "exec", lab, "gaplab", "send", "--port=sim:10G", "--rate=1Mpps", "--json"
        )
        assert '"sent": 10000' in sent
    finally:
        output_of(*compose, "down", "-t", "0", "-v", env=environment)


@pytest.mark.timeout(600)
def test_two_labs_of_containers_run_at_once():
    with open_testbed("docker"), open_testbed("docker") as second, lab_on(second) as lab:
        packets = lab.measure("device", gaplab.Traffic(rate="1kpps", count=50)).packets
    assert (packets.received, packets.stale) == (50, 0)
