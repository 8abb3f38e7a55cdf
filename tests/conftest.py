import pytest
from links import Guest
from support import Machine, require

from gaplab.experiments.testbeds.guest import start_guest
from gaplab.experiments.testbeds.namespaces import namespace


@pytest.fixture
def wire():
    """A namespace of its own, in which `near` and `far` are the silent ends of a veth pair."""
    require("ip")
    with namespace() as space:
        machine = Machine(space.enter)
        machine.shell(
            """
            ip link add near mtu 9000 type veth peer name far mtu 9000
            for end in near far; do
                ip link set $end addrgenmode none || true
                ip link set $end up
            done
            """
        )
        yield machine


@pytest.fixture(scope="session")
def guest():
    require("qemu-system-x86_64")
    with start_guest() as host:
        yield Guest(host)


@pytest.fixture
def dpdk():
    require("pkg-config", "cc")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Calibrations are kept there.
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


_REAL_TIME_FILES = {
    "conformance",
    "demo",
    "dpdk",
    "faults",
    "flows",
    "guest",
    "stalls",
    "stamps",
    "testbeds",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The others run two at a time."""
    for item in items:
        is_listed = item.path.stem.removeprefix("test_") in _REAL_TIME_FILES
        if is_listed or {"wire", "guest", "dpdk"} & set(item.fixturenames):
            item.add_marker("real_time")
