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


@pytest.fixture(scope="module")
def guest():
    """Each file has its own, since tests leave its NICs and its clock as they needed them."""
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


_REAL_PORTS = {"wire", "dpdk"}
_LONGEST_FIRST = [
    "one-guest",
    "containers",
    "experiments",
    "docs",
    "calibration",
    "faults",
    "install",
    "truth",
]


def _group_of(item):
    """Tests of one group run in one process, and so share their guest or their file's fixtures."""
    return "one-guest" if "guest" in item.fixturenames else item.path.stem.removeprefix("test_")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Adds the marks that follow from a test's fixtures, and starts the longest groups first."""
    for item in items:
        if _REAL_PORTS & set(item.fixturenames) and not item.get_closest_marker("any_load"):
            item.add_marker("real_time")
        # On a busy machine an emulated CPU stands still for seconds, and its NICs' drivers give up.
        if "guest" in item.fixturenames:
            item.add_marker("real_time")
            item.add_marker("slow")
        item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    places = {group: place for place, group in enumerate(_LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(_group_of(item), len(places)))
