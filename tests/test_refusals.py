"""Bad input gets one sentence that names the cause and the remedy, and harms nothing."""

import os
from pathlib import Path

import pytest
from support import HERE, RAN, Machine

pytestmark = pytest.mark.any_load

OK = "send --port packet:near --rate 1kpps --count 1"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{OK} --port near", "packet:eth1"),
        (f"{OK} --port tap:near", "no port"),
        (f"{OK} --port packet:nowhere", "choose one of lo, far, near"),
        (f"{OK} --port packet:lo", "ip link set lo up"),
        (f"{OK} --port dpdk:ff:1f.7", "no PCI device 0000:ff:1f.7"),
        (f"{OK} --port dpdk:net_nothing0", "net_null0"),
        (f"{OK} --rate 15Mpps", "at most 14.881 Mpps"),
        (f"{OK} --rate 101%", "above the line rate"),
        (f"{OK} --rate 1000", "needs a unit"),
        (f"{OK} --rate 1e-9pps", "out of range"),
        (f"{OK} --size 63", "64 to 9600"),
        (f"{OK} --size 9601", "64 to 9600"),
        (f"{OK} --size 9019", "raise the MTU"),
        (f"{OK} --count 0", "above zero"),
        (f"{OK} --cpu 999", "CPU 999"),
        (f"{OK} --seed -1", "seed"),
        (f"{OK} --pattern poison", "did you mean 'poisson'"),
        (f"{OK} --pattern poisson --rate max", "needs a rate"),
        (f"{OK} --rate-control hardware", "no rate limiter: use software"),
        (f"{OK} --rate-control crc-gap", "no wire clock"),
        (f"{OK} --rate-control launch-time", "ETF"),
        (f"{OK} --cpu 1,1", "standby"),
        (f"{OK} --pattern burst", "burst:FRAMES"),
        (f"{OK} --pattern pareto:1", "1.01 to 100"),
        (f"{OK} --port sim:10G --rate-control hardware", "9.766 to 10000 Mbit/s"),
        (f"{OK} --vary ip.scr=198.18.0.1", "did you mean 'ip.src'"),
        (f"{OK} --vary udp.dst=70000", "1024-65535"),
        ("send --port packet:near --rate 1kpps", "--duration"),
        ("capture --port packet:far --out no/such/folder.pcap", "Cannot create"),
        ("run paterns", "did you mean 'patterns'"),
        ("run patterns --lods 0.5", "did you mean 'loads'"),
        ("run patterns --loads half", "'loads' cannot be 'half'"),
        ("run precision --rates 99Gpps", "above the line rate"),
        ("run precision --testbed moon", "no testbed"),
        ("analyze missing.pcap", "No such file"),
        ("report .", "no stored run"),
    ],
)
def test_bad_input_is_named(wire, line, words):
    assert words in wire.refusal(line)
    assert not list(Path().glob("**/*.json"))


def test_a_missing_privilege_is_named(wire):
    powerless = Machine((*wire.prefix, "setpriv", "--bounding-set=-all", "--inh-caps=-all"))
    assert "sudo" in powerless.refusal(OK)


def test_where_namespaces_are_forbidden_the_demo_says_what_to_do():
    # A user who has no number may make none.
    confined = Machine(("unshare", "--user"))
    assert "sudo" in confined.refusal("demo")


def test_a_capture_never_overwrites(wire):
    Path("precious.pcap").write_text("data")
    assert "never overwritten" in wire.refusal("capture --port packet:far --out precious.pcap")
    assert Path("precious.pcap").read_text() == "data"


@pytest.mark.parametrize(
    "setup",
    [
        "ip route add default dev near",
        "ip -6 route add default dev near",
        "ip route add default dev near table 7",
        "ip link add br0 type bridge; ip link set near master br0; ip link set br0 up;"
        "ip route add default dev br0",
    ],
)
def test_the_interface_with_a_default_route_needs_force(wire, setup):
    wire.shell(setup)
    assert "default route" in wire.refusal(OK)
    assert "default route" in wire.refusal(f"{OK} --port dpdk:net_af_packet0,iface=near")
    assert wire.gaplab(f"{OK} --force", status=RAN)["sent"] == 1
    assert wire.gaplab(f"{OK} --port packet:far", status=RAN)["sent"] == 1


def test_the_interface_of_the_ssh_login_is_refused_even_under_sudo(wire):
    wire.shell("ip address add 198.18.0.2/24 dev near")
    login = os.environ | {"SSH_CONNECTION": "198.18.0.9 50000 198.18.0.2 22"}
    like_sudo = Machine((*wire.prefix, "sh", "-c", 'env -u SSH_CONNECTION "$@"; exit $?', "-"))
    assert "SSH login" in like_sudo.refusal(OK, env=login)


def test_doctor_finds_the_veth_lab_possible():
    checks = {check["name"]: check for check in HERE.gaplab("doctor")["checks"]}
    assert checks["veth lab"]["status"] == "ok"
    assert all(check["remedy"] for check in checks.values() if check["status"] != "ok")
