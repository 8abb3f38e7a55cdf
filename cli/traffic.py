"""The commands that work on one port."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import gaplab

from ..schema.quantities import parse_number, show_bps, show_pps, show_time
from ..schema.text import printable
from .options import Count, Cpu, Duration, Force, Json, MaxSize, Port, Quiet, Seed
from .output import conclude, print_verdict

if TYPE_CHECKING:
    from ..generators.capture import CaptureResult
    from ..generators.forward import ForwardResult
    from ..generators.send import SendResult

_FLOWS_SHOWN = 16
_PATTERNS = (
    "cbr, poisson, poisson-idle, burst:32, on-off:1ms:4ms, uniform, normal, gamma:2, weibull:2, "
    "pareto:2.5, self-similar:0.8 or file:GAPS.csv."
)


def _show_sent(result: "SendResult") -> None:
    size = f"{result.mean_size:.5g} bytes"
    if result.mean_size != result.size:
        size += " on average"
    print(
        f"Sent {result.sent:,} frames of {size} on {result.port} in "
        f"{show_time(result.duration_s * 1e9)} ({result.source})"
    )
    asked = show_pps(result.asked_rate_pps) if result.asked_rate_pps else "max"
    print(f"  asked     {asked}, {result.pattern}, seed {result.seed}")
    if result.rate_pps and result.rate_bps:
        print(f"  achieved  {show_pps(result.rate_pps, 7)}, {show_bps(result.rate_bps)} on layer 1")
    if result.burst_rate_pps:
        print(f"  in bursts {show_pps(result.burst_rate_pps, 4)}")
    if result.offered_distance is not None:
        print(f"  gaps      at a distance of {result.offered_distance:.3f} from the schedule's")
    if result.line_rate_pps:
        print(f"  line rate {show_pps(result.line_rate_pps)}, as the port reports it")
    how = [f"{result.rate_control} on CPU {','.join(map(str, result.cpus))}"]
    if result.fillers:
        how.append(f"{result.fillers:,} fillers")
    elif result.max_lateness_ns is not None:
        how.append(f"{result.late:,} late, by {show_time(result.max_lateness_ns)} at most")
        how.append(f"{result.stalls:,} stalls")
    print(f"  pacing    {'; '.join(how)}")
    for flow in result.flows[:_FLOWS_SHOWN] if len(result.flows) > 1 else []:
        print(f"  flow      {printable(flow.name)}: {flow.sent:,} frames, {flow.bytes:,} bytes")
    if len(result.flows) > _FLOWS_SHOWN:
        print(f"  --json has all {len(result.flows):,} flows.")
    print_verdict(result)


def _send_by(function: "Callable[..., SendResult]", as_json: bool, **options: object) -> None:
    """A command's options have the names of its function's."""
    conclude(lambda: function(**options), _show_sent, as_json)


Rate = Annotated[str | None, Option("--rate", metavar="RATE", help="1Mpps, 2.5Gbps, 40% or max.")]
Pattern = Annotated[str | None, Option(metavar="NAME", help=_PATTERNS)]
Cpus = Annotated[
    str | None,
    Option(metavar="N[,N]", help="The core and a standby for its stalls, or one for each queue."),
]
RateControl = Annotated[
    str, Option(metavar="METHOD", help="auto, software, hardware, crc-gap or launch-time.")
]
Filler = Annotated[str, Option(metavar="KIND", help="For crc-gap: bad-fcs, pause or foreign-mac.")]
MinFiller = Annotated[int, Option(metavar="BYTES", help="The shortest filler, from 17.")]
CatchUp = Annotated[
    float | None,
    Option(
        metavar="SHARE", parser=parse_number, help="How much of a gap a delay may take, up to 1."
    ),
]
Log = Annotated[Path | None, Option(metavar="FILE", help="Write each stall and late frame as CSV.")]
Batch = Annotated[
    int | None, Option(metavar="N", help="Let so many overdue frames go in one call.")
]
Record = Annotated[
    Path | None, Option(metavar="FILE", help="Write a sim: port's wire, FCS and all.")
]


def send(
    port: Port,
    traffic: Annotated[
        Path | None, Option(metavar="FILE", help="Traffic in TOML, which the options change.")
    ] = None,
    rate: Rate = None,
    duration: Duration = None,
    count: Count = None,
    size: Annotated[
        str | None,
        Option(
            metavar="BYTES",
            help="With the FCS: 64, 64-1518, random:64-1518, imix or 64:7,1518:1. "
            "Default: the smallest.",
        ),
    ] = None,
    pattern: Pattern = None,
    seed: Seed = None,
    template: Annotated[
        str | None,
        Option(metavar="HEADERS", help="udp, tcp, icmp, vxlan, vlan/ipv6/udp, or hex:BYTES."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(
            "--vary",
            "--set",
            metavar="FIELD=VALUES",
            help="Such as ip.src=198.18.0.0/24, udp.dst=random:1-99 or eth.dst=MAC. Repeatable.",
        ),
    ] = None,
    probe: Annotated[
        bool | None, Option(help="Frames with no probe can be smaller, but not counted.")
    ] = None,
    udp_checksum: Annotated[bool | None, Option(help="Over IPv4, where it is optional.")] = None,
    flows: Annotated[
        list[str] | None,
        Option(
            "--flow", metavar="'KEY=VALUE ...'", help="Such as 'rate=1Mpps ip.dscp=46'. Repeatable."
        ),
    ] = None,
    script: Annotated[
        Path | None, Option(metavar="FILE", help="Lua, to shape each packet.")
    ] = None,
    gateway: Annotated[
        str | None, Option(metavar="ADDRESS", help="Ask this router for its MAC, and send to that.")
    ] = None,
    queues: Annotated[int | None, Option(metavar="N", help="Send from so many cores.")] = None,
    cpu: Cpus = None,
    rate_control: RateControl = "auto",
    filler: Filler = "bad-fcs",
    min_filler: MinFiller = 64,
    catch_up: CatchUp = None,
    log: Log = None,
    batch: Batch = None,
    record: Record = None,
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Send frames with known timing."""
    _send_by(gaplab.send, **locals())


def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="pcap, pcapng or ERF, perhaps packed.")],
    port: Port,
    speed: Annotated[
        float | None,
        Option(
            metavar="FACTOR", parser=parse_number, help="2 is twice as fast as it was captured."
        ),
    ] = None,
    rate: Rate = None,
    pattern: Pattern = None,
    seed: Seed = None,
    loop: Annotated[str | None, Option(metavar="N", help="So many times, or forever.")] = None,
    duration: Duration = None,
    count: Count = None,
    interface: Annotated[
        int | None, Option(metavar="N", help="Only the frames captured on this one.")
    ] = None,
    max_size: Annotated[
        int | None, Option(metavar="BYTES", help="Leave larger frames out.")
    ] = None,
    vary: Annotated[
        list[str] | None, Option("--set", metavar="FIELD=MAC", help="eth.dst or eth.src.")
    ] = None,
    cpu: Cpus = None,
    rate_control: RateControl = "auto",
    filler: Filler = "bad-fcs",
    min_filler: MinFiller = 64,
    catch_up: CatchUp = None,
    log: Log = None,
    batch: Batch = None,
    record: Record = None,
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Send a capture's frames, at their own times unless told otherwise."""
    _send_by(gaplab.replay, **locals())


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
    stamps: Annotated[str, Option(metavar="KIND", help="hardware, kernel or software.")] = "auto",
    answer: Annotated[
        str, Option(metavar="ADDRESSES", help="Answer ARP and neighbour discovery for these.")
    ] = "",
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
            stamps=stamps,
            answer=answer,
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
