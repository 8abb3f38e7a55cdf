"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

_PORTS = (
    "packet:IFACE, xdp:IFACE, vfio:PCI-ADDRESS, dpdk:PCI-ADDRESS, dpdk:net_null0[,ARGS] or sim:10G"
)

Port = Annotated[str, Option("--port", metavar="PORT", help=f"{_PORTS}.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Help = Annotated[bool, Option("--help", "-h", help="Show this message and exit.")]
"""For a command whose help depends on its other arguments."""
Force = Annotated[
    bool, Option("--force", help="Use the port even if it carries a default route or your login.")
]
Cpu = Annotated[str | None, Option(metavar="N", help="The core to run on. Default: a free one.")]
Duration = Annotated[str | None, Option(metavar="TIME", help="Such as 10s, 500ms or forever.")]
Count = Annotated[str | None, Option(metavar="N", help="Stop after this many packets.")]
Testbed = Annotated[
    str, Option(metavar="NAME", help="Where to run: veth, sim, qemu, docker or FILE.toml.")
]
RunFolder = Annotated[
    Path | None,
    Option(metavar="DIR", help="Gets the run and report.html. Default: new, in gaplab-runs."),
]
ReportFolder = Annotated[Path | None, Option(metavar="DIR", help="Gets report.html.")]
Seed = Annotated[int | None, Option(metavar="N", help="Default: a new one, which is kept.")]
MaxSize = Annotated[int, Option(metavar="BYTES", help="Raise it for jumbo frames.")]
Stamps = Annotated[
    str,
    Option(
        metavar="KIND", help="auto, hardware, kernel or software; or one for each end, as OUT/IN."
    ),
]
