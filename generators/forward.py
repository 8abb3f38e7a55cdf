"""`gaplab forward`."""

from ..schema.errors import InputError, Interrupted
from ..schema.progress import Progress
from ..schema.quantities import parse_count, parse_duration
from ..schema.sizes import parse_size
from ..schema.source import Source
from ..schema.verdict import Judged
from .cpus import Cpus, one_cpu
from .judge import failure_reasons, silence_reasons
from .plan import DEFAULT_DURATION_S, check_batch, limit
from .process import Engine
from .protocol import ForwardJob, ForwardReport, PortOptions, PortRequest


class ForwardResult(Judged):
    source: Source
    ports: list[str]
    received: int
    sent: int
    dropped: int
    """Received, but the other port had no room."""
    missed: int
    """Never received, because the receive ring was full."""
    interrupts: int
    duration_s: float
    rate_pps: float
    """Of `sent`, over the whole duration."""


def forward(
    *ports: str,
    duration: str | float = DEFAULT_DURATION_S,
    count: str | int | None = None,
    batch: int = 32,
    max_size: int = 1518,
    cpu: Cpus = None,
    force: bool = False,
    quiet: bool = False,
) -> ForwardResult:
    """Forwards frames unchanged between two ports, or reflects them on one with swapped MACs."""
    if not 1 <= len(ports) <= 2 or len(set(ports)) < len(ports):
        raise InputError("Give two different ports to forward between, or one to reflect on.")
    job = ForwardJob(
        ports=list(range(len(ports))),
        cpu=one_cpu(cpu),
        batch=check_batch(batch),
        limit=limit(None if count is None else parse_count(count), parse_duration(duration)),
    )
    options = PortOptions(max_size=parse_size(max_size), force=force)
    with Engine() as engine, Progress(quiet) as progress:
        progress.begin(f"Opening {' and '.join(ports)}")
        infos = engine.open([PortRequest(name=port, options=options) for port in ports])
        done = engine.run(job, progress, "Forwarding")
    moved = done.outcome_as(ForwardReport)
    result = ForwardResult(
        reasons=[*failure_reasons(moved.failure), *silence_reasons(done)],
        source=Source.least_real(info.source for info in infos),
        ports=list(ports),
        received=moved.received,
        sent=moved.sent,
        dropped=moved.received - moved.sent,
        missed=sum(counters.missed for counters in done.counters),
        interrupts=sum(counters.interrupts for counters in done.counters),
        duration_s=moved.elapsed_ns / 1e9,
        rate_pps=moved.sent and moved.sent / moved.elapsed_ns * 1e9,
    )
    if done.interrupted:
        raise Interrupted(result)
    return result
