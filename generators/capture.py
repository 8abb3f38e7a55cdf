"""`gaplab capture`."""

from collections.abc import Iterable
from pathlib import Path

from ..schema.errors import InputError, Interrupted
from ..schema.fields import as_text
from ..schema.progress import Progress
from ..schema.quantities import parse_count, parse_duration
from ..schema.source import Source
from ..schema.traffic import MAX_SIZE, parse_size
from ..schema.verdict import Judged
from .judge import batched_stamps, receiver_reasons
from .neighbours import answered
from .plan import DEFAULT_DURATION_S, Cpus, limit, one_cpu
from .process import Engine
from .stamps import Stamps


class CaptureResult(Judged):
    source: Source
    port: str
    file: Path
    packets: int
    dropped: int
    """By our own receiver or for lack of disk speed."""
    stamps: str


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
    job = {
        "port": 0,
        "cpu": one_cpu(cpu),
        "answer": (addresses := answered(as_text(answer))),
        "keep": {"what": "frames", "path": str(path), "snap": min(snap, 65_535)},
        "limit": limit(
            None if count is None else parse_count(count),
            None if duration is None else parse_duration(duration),
        ),
        "quiet_ns": DEFAULT_DURATION_S * 1e9 if duration is None else None,
    }
    options: dict[str, object] = {"max_size": parse_size(max_size), "force": force}
    options |= {"tx_queues": int(bool(addresses)), "neighbours": bool(addresses)}
    options["all_frames"] = True
    if asked := Stamps.parse(stamps):
        options["rx_stamps"] = asked.into
    with Engine() as engine, Progress(quiet) as progress:
        progress.begin(f"Opening {port}")
        (info,) = engine.open([{"name": port, "options": options}])
        done = engine.run({"receive": job}, progress, f"Capturing on {info.name}")
    received, counters = done.receive, done.counters[0]
    assert received
    reasons = list(receiver_reasons(received, done, counters))
    notes = [str(batched)] if (batched := batched_stamps(received)) else []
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
        stamps=info.rx_stamps,
    )
    if done.interrupted:
        raise Interrupted(result)
    return result
