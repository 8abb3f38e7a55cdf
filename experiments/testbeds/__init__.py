"""The built-in testbeds. Each is built when it is opened, and gone when it is closed."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from ...schema.errors import unknown
from .qemu import qemu_testbed
from .sim import sim_testbed
from .testbed import Testbed
from .veth import veth_testbed

TESTBEDS: dict[str, Callable[[], AbstractContextManager[Testbed]]] = {
    "veth": veth_testbed,
    "sim": sim_testbed,
    "qemu": qemu_testbed,
}


def open_testbed(name: str) -> AbstractContextManager[Testbed]:
    if name.lower() not in TESTBEDS:
        raise unknown("testbed", name, TESTBEDS)
    return TESTBEDS[name.lower()]()
