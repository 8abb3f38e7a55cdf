"""The QEMU testbed: our igb driver on two emulated 82576 cards, behind an emulated IOMMU."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...generators.nics import bind
from ...schema.source import Source
from .guest import IGB_PAIR, start_guest
from .testbed import Path, Testbed


@contextmanager
def qemu_testbed() -> Iterator[Testbed]:
    with start_guest() as host:
        tx, rx = (f"vfio:{bind(address, host=host).address}" for address in IGB_PAIR)
        paths = {"loopback": Path(tx, rx)}
        yield Testbed("qemu", Source.EMULATED, host, paths, ["500pps"], ["500pps", "2kpps"])
