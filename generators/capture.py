"""`gaplab capture`."""

from collections.abc import Iterable
from pathlib import Path

from ..schema.constants import MAX_SIZE
from ..schema.enums import TimestampSource
from ..schema.errors import InputError, Interrupted
from ..schema.fields import as_text
from ..schema.progress import Progress
from ..schema.quantities import parse_count, parse_duration
from ..schema.sizes import parse_size
from ..schema.source import Source
from ..schema.timestamps import Timestamping
from ..schema.verdict import Judged
from . import judge
from .cpus import Cpus, one_cpu
from .neighbours import answered
from .plan import DEFAULT_DURATION_S, limit, one_way
from .process import Engine
from .protocol import KeepFrames, PortOptions, PortRequest, ReceiveJob
from .reports import receiving_of
from .timestamps import rx_origin, source_of


class CaptureResult(Judged):
    source: Source
    port: str
    file: Path
    packets: int
    dropped: int
    """By our own receiver or for lack of disk speed."""
    stamps: TimestampSource


def capture(
    port: str,
    out: str | Path,
    *,
    duration: str | float | None = None,
    count: str | int | None = None,
    snap: int = MAX_SIZE,
    max_size: int = 1518,
    stamps: str = "auto",
    answer: str | Iterable[str] = "",
    cpu: Cpus = None,
    force: bool = False,
    quiet: bool = False,
) -> CaptureResult:
    """Writes all that arrives on `port` to a nanosecond pcap, or pcapng if `out` ends so.

    It runs for ten seconds unless told otherwise. With only a `count`, it also ends after ten
    seconds without a packet. It answers ARP and neighbour discovery for the addresses in `answer`.
    """
    if snap < 1:
        raise InputError(f"A snap length of {snap} keeps nothing: give 1 or more.")
    if duration is None and count is None:
        duration = DEFAULT_DURATION_S
    path = Path(out).absolute()
    addresses, asked = answered(as_text(answer)), Timestamping.parse(stamps)
    job = ReceiveJob(
        port=0,
        cpu=one_cpu(cpu),
        answer=addresses,
        keep=KeepFrames(path=str(path), snap=min(snap, 65_535)),
        limit=limit(
            None if count is None else parse_count(count),
            None if duration is None else parse_duration(duration),
        ),
        quiet_ns=DEFAULT_DURATION_S * 1e9 if duration is None else None,
    )
    options = PortOptions(
        max_size=parse_size(max_size),
        force=force,
        tx_queues=1 if addresses else 0,
        neighbours=bool(addresses),
        all_frames=True,
        rx_stamps=rx_origin(asked) if asked else None,
    )
    with Engine() as engine, Progress(quiet) as progress:
        progress.begin(f"Opening {port}")
        (info,) = engine.open([PortRequest(name=port, options=options)])
        done = engine.run(one_way(receive=job), progress, f"Capturing on {info.name}")
    receiving = receiving_of(done)
    received, counters = receiving.report, receiving.counters
    reasons = [
        *judge.silence_reasons(done),
        *judge.receiver_reasons(receiving),
        *judge.step_reasons(done),
    ]
    notes = [str(reason) for reason in judge.batched_stamp_reasons(received)]
    if not received.received:
        notes.append("Nothing arrived: check the port, and start the load after the capture.")
    result = CaptureResult(
        reasons=reasons,
        notes=notes,
        source=info.source,
        port=info.name,
        file=path,
        packets=received.received - received.unrecorded - received.unstamped,
        dropped=counters.missed + received.unrecorded,
        stamps=source_of(info.rx_stamps),
    )
    if done.interrupted:
        raise Interrupted(result)
    return result
