"""`gaplab ports`, `bind` and `unbind`."""

import os
import pwd
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..schema.errors import InputError
from ..schema.model import Record
from .hosts import LOCAL, Host
from .process import Engine
from .protocol import BindRequest, Nic, PciFacts


class Nics(Record):
    nics: list[Nic]


def ports(*, host: Host = LOCAL) -> Nics:
    """The machine's NICs, then its other Ethernet interfaces."""
    with Engine(host) as engine:
        return Nics(nics=engine.list_nics())


def _user_id(user: str | int | None) -> int | None:
    name = str(os.environ.get("SUDO_UID", "") if user is None else user)
    try:
        return int(name) if name.isdecimal() else pwd.getpwnam(name).pw_uid if name else None
    except KeyError:
        raise InputError(f"There is no user '{name}': give a name or number from `id`.") from None


def bind(
    nic: str,
    *,
    user: str | int | None = None,
    no_iommu: bool = False,
    force: bool = False,
    host: Host = LOCAL,
) -> PciFacts:
    """Gives a NIC, named by PCI address or interface, to VFIO. Needs root.

    Afterwards `user` may use it without root; by default that is whoever called sudo.
    """
    request = BindRequest(nic=nic, owner=_user_id(user), force=force, no_iommu=no_iommu)
    with Engine(host) as engine:
        return engine.bind(request)


def unbind(nic: str, *, host: Host = LOCAL) -> PciFacts:
    """Gives a NIC back to the kernel, with its name, MTU, addresses and routes. Needs root."""
    with Engine(host) as engine:
        return engine.unbind(nic)


@contextmanager
def borrowed(address: str, host: Host, no_iommu: bool) -> Iterator[None]:
    """Binds a NIC for the block, and gives it back however we end. One that was bound stays so."""
    request = BindRequest(nic=address, owner=_user_id(None), force=False, no_iommu=no_iommu)
    with Engine(host) as keeper:
        keeper.borrow(request)
        try:
            yield
        finally:
            keeper.give_back()


def node_of(names: Sequence[str], engine: Engine) -> dict[str, int | None]:
    """The NUMA node of each port's NIC. One with no PCI device has none."""
    nics = [nic.pci for nic in engine.list_nics() if nic.pci]
    # The kernel gives no node where there is only one.
    known = {name: pci.numa_node or 0 for pci in nics for name in (pci.address, *pci.interfaces)}
    devices = {name: name.partition(":")[2].partition(",")[0] for name in names}
    return {name: known.get(nic, known.get(f"0000:{nic}")) for name, nic in devices.items()}
