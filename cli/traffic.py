"""The commands that work on one port."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import gaplab

from ..schema.quantities import show_bps, show_pps, show_time
from .options import Count, Cpu, Duration, Force, Json, MaxSize, Port, Quiet, Seed
from .output import conclude, print_verdict

if TYPE_CHECKING:
    from ..generators.capture import CaptureResult
    from ..generators.forward import ForwardResult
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
    seed: Seed = None,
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
    batch: Annotated[int, Option(metavar="N", help="Frames in one call, at --rate max.")] = 128,
    record: Annotated[
        Path | None, Option(metavar="FILE", help="Write a sim: port's wire, FCS and all.")
    ] = None,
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
            batch=batch,
            record=record,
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
    max_size: MaxSize = 1518,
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


def _show_forwarded(result: "ForwardResult") -> None:
    print(
        f"Forwarded {result.sent:,} of {result.received:,} frames in "
        f"{show_time(result.duration_s * 1e9)}, {show_pps(result.rate_pps)} ({result.source})"
    )
    print(
        f"  {result.dropped:,} dropped, {result.missed:,} missed, {result.interrupts:,} interrupts"
    )
    print_verdict(result)


def forward(
    ports: Annotated[list[str], Argument(metavar="PORT [PORT]")],
    duration: Duration = "10s",
    count: Count = None,
    batch: Annotated[int, Option(metavar="N", help="Frames in one call to a port.")] = 32,
    max_size: MaxSize = 1518,
    cpu: Cpu = None,
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Forward between two ports, or reflect on one: the reference device under test."""
    conclude(
        lambda: gaplab.forward(
            *ports,
            duration=duration or "",
            count=count,
            batch=batch,
            max_size=max_size,
            cpu=cpu,
            force=force,
            quiet=quiet,
        ),
        _show_forwarded,
        as_json,
    )
