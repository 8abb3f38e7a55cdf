"""`gaplab ports`, `bind` and `unbind`."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager

from ..schema.errors import InputError
from ..schema.host import PciFacts
from ..schema.model import Record
from .hosts import LOCAL, Host
from .process import Engine


class Nic(Record):
    ports: list[str]
    """The names under which it can be used as it is now."""
    pci: PciFacts | None
    driver: str | None
    up: bool | None
    link_bps: int | None
    chip: str | None
    """Set if one of gaplab's own drivers knows it."""
    features: list[str]
    """Of that driver."""
    protected: bool
    """It carries a default route or the SSH login."""


class Nics(Record):
    nics: list[Nic]


def ports(*, host: Host = LOCAL) -> Nics:
    """The machine's NICs, then its other Ethernet interfaces."""
    with Engine(host) as engine:
        return Nics.model_validate(engine.ask("listed", "list"))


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
    request = {"nic": nic, "owner": _user_id(user), "force": force, "no_iommu": no_iommu}
    with Engine(host) as engine:
        return PciFacts.model_validate(engine.ask("moved", "bind", request=request))


def unbind(nic: str, *, host: Host = LOCAL) -> PciFacts:
    """Gives a NIC back to the kernel, with its name, MTU, addresses and routes. Needs root."""
    with Engine(host) as engine:
        return PciFacts.model_validate(engine.ask("moved", "unbind", nic=nic))


@contextmanager
def borrowed(address: str, host: Host, no_iommu: bool) -> Iterator[None]:
    """Binds a NIC for the block, and gives it back however we end. One that was bound stays so."""
    request = {"nic": address, "owner": _user_id(None), "force": False, "no_iommu": no_iommu}
    with Engine(host) as keeper:
        keeper.ask("moved", "borrow", request=request)
        try:
            yield
        finally:
            keeper.ask("returned", "return")


def node_of(names: list[str], engine: Engine) -> dict[str, int | None]:
    """The NUMA node of each port's NIC. One with no PCI device has none."""
    nics = [nic.pci for nic in Nics.model_validate(engine.ask("listed", "list")).nics if nic.pci]
    # The kernel gives no node where there is only one.
    known = {name: pci.numa_node or 0 for pci in nics for name in (pci.address, *pci.interfaces)}
    devices = {name: name.partition(":")[2].partition(",")[0] for name in names}
    return {name: known.get(one, known.get(f"0000:{one}")) for name, one in devices.items()}
