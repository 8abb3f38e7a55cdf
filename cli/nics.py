"""The commands that list NICs and move them between drivers."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import gaplab

from ..schema.quantities import show_bps
from .options import Force, Json
from .output import conclude, print_table

if TYPE_CHECKING:
    from ..generators.nics import Nics
    from ..generators.protocol import Nic, PciFacts

Card = Annotated[str, Argument(metavar="NIC", help="A PCI address, or an interface's name.")]


def _row(nic: "Nic") -> list[str]:
    pci, link = nic.pci, {None: "", False: "down", True: "up"}[nic.up]
    cells = [
        " ".join(nic.ports) + (" (protected)" if nic.protected else ""),
        pci and f"{pci.address} {pci.vendor:04x}:{pci.device:04x}",
        nic.driver,
        show_bps(nic.link_bps) if nic.link_bps and nic.up else link,
        pci and pci.numa_node,
        pci and pci.iommu_group,
        nic.chip and f"{nic.chip}: {', '.join(nic.features)}",
    ]
    return ["–" if cell in (None, "") else str(cell) for cell in cells]


def _show_nics(found: "Nics") -> None:
    from ..schema.table import Table

    header = ["port", "PCI", "driver", "link", "node", "group", "with our own driver"]
    remarks = ["sim:1G, sim:10G and sim:100G are always there."]
    if any(nic.protected for nic in found.nics):
        remarks.append("A protected port carries a default route or your login.")
    print_table(Table("Ports", header, [_row(nic) for nic in found.nics], remarks), left=True)


def ports(as_json: Json = False) -> None:
    """List the NICs with their driver, NUMA node, IOMMU group and capabilities."""
    conclude(gaplab.ports, _show_nics, as_json)


def _show_move(pci: "PciFacts") -> None:
    names = f", as {' and '.join(pci.interfaces)}" if pci.interfaces else ""
    print(f"{pci.address} is with {pci.kernel_driver or 'no driver'}{names}.")


def bind(
    nic: Card,
    user: Annotated[
        str | None, Option(metavar="NAME", help="Who may use it. Default: who called sudo.")
    ] = None,
    no_iommu: Annotated[
        bool, Option("--no-iommu", help="Accept that no IOMMU guards its DMA.")
    ] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Take a NIC from the kernel, for vfio: and dpdk: ports. Needs root."""
    conclude(
        lambda: gaplab.bind(nic, user=user, no_iommu=no_iommu, force=force), _show_move, as_json
    )


def unbind(nic: Card, as_json: Json = False) -> None:
    """Give a NIC back to the kernel as it was. Needs root."""
    conclude(lambda: gaplab.unbind(nic), _show_move, as_json)
