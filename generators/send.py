"""`gaplab send`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ..schema.errors import Interrupted
from ..schema.progress import Progress
from ..schema.quantities import wire_bits
from ..schema.source import Source
from ..schema.traffic import Traffic
from ..schema.verdict import Judged, Thresholds
from .judge import sender_notes, sender_reasons
from .methods import RateControl
from .plan import Cpus, SendPlan, parse_cpus
from .process import Engine

# A simulation harms nobody, so it may have a default. This makes a recording of 12 MB at 10 Gbit/s.
_SIMULATED_DURATION = "10ms"


class SendResult(Judged):
    source: Source
    port: str
    rate_control: str
    sent: int
    rate_pps: float | None
    """Achieved. One packet has no rate."""
    rate_bps: float | None
    """Achieved, on layer 1."""
    asked_rate_pps: float | None
    line_rate_pps: float | None
    duration_s: float
    size: int
    pattern: str
    seed: int
    cpus: list[int]
    late: int | None
    caught_up: int | None
    max_lateness_ns: float | None
    stalls: int
    longest_stall_ns: float
    covered: int
    """Frames that the standby core sent."""
    fillers: int


def send(
    port: str,
    *,
    rate: str | float | None = None,
    duration: str | float | None = None,
    count: str | int | None = None,
    size: str | int = 64,
    pattern: str | Iterable[float] = "cbr",
    seed: int | None = None,
    vary: Mapping[str, object] | Iterable[str] | None = None,
    cpu: Cpus = None,
    rate_control: str = "auto",
    filler: str = "bad-fcs",
    min_filler: int = 64,
    catch_up: float | None = None,
    log: str | Path | None = None,
    batch: int | None = None,
    record: str | Path | None = None,
    thresholds: Thresholds | None = None,
    force: bool = False,
    quiet: bool = False,
) -> SendResult:
    """Sends exactly the asked frames on `port`, and says how well it kept to their schedule."""
    if duration is None and count is None and port.lower().startswith("sim:"):
        duration = _SIMULATED_DURATION
    traffic = Traffic(
        rate=rate, duration=duration, count=count, size=size, pattern=pattern, seed=seed, vary=vary
    )
    control = RateControl(
        method=rate_control, filler=filler.lower(), min_filler=min_filler, catch_up=catch_up
    )
    queues = {"tx_queues": min(2, len(parse_cpus(cpu)) or 1), "rx_queues": 0}
    options = {**queues, **control.port_options(), "max_size": traffic.size, "force": force}
    with Engine() as engine, Progress(quiet) as progress:
        (info,) = engine.open([{"name": port, "options": options}], {"seed": traffic.seed})
        plan = SendPlan(
            traffic,
            info,
            thresholds or Thresholds(),
            control,
            cpu=cpu,
            batch=batch,
            record=None if record is None else Path(record),
        )
        job = {"send": plan.job(None if log is None else str(Path(log).absolute()))}
        done = engine.run(job, progress, f"Sending on {info.name}", plan.forecast)
    sent = done.send
    assert sent
    result = SendResult(
        reasons=list(sender_reasons(plan, done, done.counters[0])),
        notes=list(sender_notes(plan, sent)),
        fillers=sent.fillers,
        stalls=sent.stalls,
        longest_stall_ns=sent.longest_stall_ns,
        covered=sent.covered,
        source=info.source,
        port=info.name,
        rate_control=plan.method,
        sent=sent.sent,
        rate_pps=sent.rate_pps,
        rate_bps=sent.rate_pps and sent.rate_pps * wire_bits(traffic.size),
        asked_rate_pps=plan.rate_pps,
        line_rate_pps=plan.line_rate_pps,
        duration_s=sent.elapsed_ns / 1e9,
        size=traffic.size,
        pattern=str(traffic.pattern),
        seed=traffic.seed,
        cpus=done.cpus,
        late=sent.pacing.late if sent.pacing else None,
        caught_up=sent.pacing.caught_up if sent.pacing else None,
        max_lateness_ns=sent.pacing.max_lateness_ns if sent.pacing else None,
    )
    if done.interrupted:
        raise Interrupted(result)
    return result
