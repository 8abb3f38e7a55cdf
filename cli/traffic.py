"""The commands that work on one port."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import gaplab

from ..schema.quantities import show_bps, show_pps, show_time
from .options import Count, Cpu, Duration, Force, Json, Port, Quiet
from .output import conclude, print_verdict

if TYPE_CHECKING:
    from ..generators.capture import CaptureResult
    from ..generators.send import SendResult


def _show_sent(result: "SendResult") -> None:
    print(
        f"Sent {result.sent:,} frames of {result.size} bytes on {result.port} in "
        f"{show_time(result.duration_s * 1e9)} ({result.source})"
    )
    asked = show_pps(result.asked_rate_pps) if result.asked_rate_pps else "max"
    print(f"  asked     {asked}, {result.pattern}, seed {result.seed}")
    if result.rate_pps and result.rate_bps:
        print(f"  achieved  {show_pps(result.rate_pps, 7)}, {show_bps(result.rate_bps)} on layer 1")
    if result.line_rate_pps:
        print(f"  line rate {show_pps(result.line_rate_pps)}, as the port reports it")
    if result.max_lateness_ns is not None:
        print(
            f"  pacing    {result.rate_control} on CPU {','.join(map(str, result.cpus))}; "
            f"{result.late:,} late, by {show_time(result.max_lateness_ns)} at most"
        )
    print_verdict(result)


def send(
    port: Port,
    rate: Annotated[str, Option("--rate", metavar="RATE", help="1Mpps, 2.5Gbps, 40% or max.")],
    duration: Duration = None,
    count: Count = None,
    size: Annotated[str, Option(metavar="BYTES", help="Frame size with the FCS.")] = "64",
    pattern: Annotated[str, Option(metavar="NAME", help="cbr or poisson.")] = "cbr",
    seed: Annotated[int | None, Option(metavar="N", help="Default: a new one, shown.")] = None,
    vary: Annotated[
        list[str] | None,
        Option(
            "--vary",
            "--set",
            metavar="FIELD=VALUES",
            help="Such as ip.src=198.18.0.0/24, udp.dst=random:1-99 or eth.dst=MAC. Repeatable.",
        ),
    ] = None,
    cpu: Cpu = None,
    rate_control: Annotated[str, Option(metavar="METHOD", help="auto or software.")] = "auto",
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Send UDP frames with known timing."""
    conclude(
        lambda: gaplab.send(
            port,
            rate=rate,
            duration=duration,
            count=count,
            size=size,
            pattern=pattern,
            seed=seed,
            vary=vary,
            cpu=cpu,
            rate_control=rate_control,
            force=force,
            quiet=quiet,
        ),
        _show_sent,
        as_json,
    )


def _show_captured(result: "CaptureResult") -> None:
    print(
        f"Captured {result.packets:,} packets on {result.port} to {result.file} ({result.source})"
    )
    print(f"  {result.stamps} stamps, {result.dropped:,} dropped")
    print_verdict(result)


def capture(
    port: Port,
    out: Annotated[Path, Option(metavar="FILE", help="A new .pcap or .pcapng file.")],
    duration: Duration = None,
    count: Count = None,
    snap: Annotated[int, Option(metavar="BYTES", help="Keep this much of each frame.")] = 9600,
    max_size: Annotated[int, Option(metavar="BYTES", help="Raise it for jumbo frames.")] = 1518,
    cpu: Cpu = None,
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Write all that arrives to a file, for ten seconds unless told otherwise."""
    conclude(
        lambda: gaplab.capture(
            port,
            out,
            duration=duration,
            count=count,
            snap=snap,
            max_size=max_size,
            cpu=cpu,
            force=force,
            quiet=quiet,
        ),
        _show_captured,
        as_json,
    )
