"""`gaplab send`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import SupportsBytes

from ..schema.enums import Method
from ..schema.errors import InputError, Interrupted
from ..schema.flow import Flow
from ..schema.model import Record
from ..schema.progress import Progress
from ..schema.quantities import wire_bits
from ..schema.rate_control import RateControl
from ..schema.source import Source
from ..schema.traffic import Traffic, settings_of
from ..schema.verdict import Judged, Thresholds
from . import judge
from .cpus import Cpus, parse_cpus
from .methods import with_method_options
from .neighbours import ASKING, resolve
from .plan import SendPlan, one_way
from .process import Engine
from .protocol import PortOptions, PortRequest
from .reports import offered_pps, sending_of, sent_bytes, span_ns

# A simulation harms nobody, so it may have a default. This makes a recording of 12 MB at 10 Gbit/s.
_SIMULATED_DURATION = "10ms"


class SentFlow(Record):
    name: str
    sent: int
    bytes: int
    """With each frame's FCS."""
    asked_rate_pps: float | None


class SendResult(Judged):
    source: Source
    port: str
    rate_control: Method
    sent: int
    rate_pps: float | None
    """Achieved. One packet has no rate."""
    rate_bps: float | None
    """Achieved, on layer 1."""
    offered_distance: float | None
    """Kolmogorov–Smirnov, between a random pattern's gaps as they were sent and as they were due."""
    burst_rate_pps: float | None
    """Achieved inside bursts."""
    asked_rate_pps: float | None
    line_rate_pps: float | None
    duration_s: float
    size: int
    """The largest that was asked for."""
    mean_size: float
    """Of the frames that were sent."""
    flows: list[SentFlow]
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
    pauses: int | None
    """Pause frames that the far end sent, if the port counts them."""


def send(
    port: str,
    traffic: Traffic | str | Path | None = None,
    *,
    rate: str | float | None = None,
    duration: str | float | None = None,
    count: str | int | None = None,
    size: str | int | Iterable[int] | None = None,
    pattern: str | Iterable[float] | None = None,
    seed: int | None = None,
    vary: Mapping[str, object] | Iterable[str] | None = None,
    template: str | bytes | SupportsBytes | None = None,
    probe: bool | None = None,
    udp_checksum: bool | None = None,
    flows: Sequence[Flow | Mapping[str, object] | str] | None = None,
    script: str | Path | None = None,
    gateway: str | Iterable[str] | None = None,
    queues: int | None = None,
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
    """Sends exactly the asked frames on `port`, and says how well it kept to their schedule.

    `traffic` is a model or its TOML file, and the keywords up to `queues` change it.
    """
    settings = settings_of(
        traffic,
        rate=rate,
        duration=duration,
        count=count,
        size=size,
        pattern=pattern,
        seed=seed,
        vary=vary,
        template=template,
        probe=probe,
        udp_checksum=udp_checksum,
        flows=flows or None,
        script=script,
        gateway=gateway,
        queues=queues,
    )
    has_end = any(settings.get(key) is not None for key in ("duration", "count"))
    if not has_end and port.lower().startswith("sim:"):
        settings["duration"] = _SIMULATED_DURATION
    streams = (traffic := Traffic(**settings)).streams()
    if any(stream.reverse for stream in streams):
        raise InputError("The other direction needs a second port: use `gaplab run flows`.")
    control = RateControl(
        method=rate_control, filler=filler.lower(), min_filler=min_filler, catch_up=catch_up
    )
    cpus, asks = tuple(parse_cpus(cpu)), any(stream.gateways[0] for stream in streams)
    request = sending_port(port, traffic, control, cpus, force, asks)
    with Engine() as engine, Progress(quiet) as progress:
        (info,) = engine.open([request], {"seed": traffic.seed})
        plan = SendPlan(
            traffic,
            info,
            thresholds or Thresholds(),
            control,
            cpus=cpus,
            batch=batch,
            record=None if record is None else Path(record),
            gateways=resolve(streams, 0, port, lambda job: engine.run(job, progress, ASKING)),
        )
        return carry_out(plan, engine, progress, log)


def sending_port(
    name: str,
    traffic: Traffic,
    control: RateControl,
    cpus: Sequence[int],
    force: bool,
    asks_for_gateways: bool = False,
) -> PortRequest:
    options = PortOptions(
        # A second CPU is a standby, with a queue of its own.
        tx_queues=max(traffic.queues, min(2, len(cpus))),
        rx_queues=1 if asks_for_gateways else 0,
        neighbours=asks_for_gateways,
        max_size=traffic.size,
        force=force,
    )
    return PortRequest(name=name, options=with_method_options(options, control))


def carry_out(
    plan: SendPlan,
    engine: Engine,
    progress: Progress,
    log: str | Path | None,
    notes: Iterable[str] = (),
) -> SendResult:
    job = one_way(plan.job(None if log is None else str(Path(log).absolute())))
    info, traffic = plan.port, plan.traffic
    done = engine.run(job, progress, f"Sending on {info.name}", plan.forecast)
    sending = sending_of(done)
    sent = sending.report
    mean_size, rate_pps = sent_bytes(sent) / max(1, sent.sent), offered_pps(sent)
    flows = [
        SentFlow(name=stream.name, asked_rate_pps=plan.rate_pps and pps, **flow.model_dump())
        for stream, pps, flow in zip(plan.streams, plan.rates_pps, sent.flows, strict=True)
    ]
    result = SendResult(
        reasons=[
            *judge.silence_reasons(done),
            *judge.sender_reasons(plan, sending, done.fell_silent),
            *judge.drift_reasons(done.clock),
        ],
        notes=[*notes, *judge.sender_notes(plan, sending)],
        fillers=sent.fillers,
        pauses=sending.counters.pauses_received,
        stalls=sent.stalls,
        longest_stall_ns=sent.longest_stall_ns,
        covered=sent.covered,
        source=info.source,
        port=info.name,
        rate_control=plan.method,
        sent=sent.sent,
        rate_pps=rate_pps,
        rate_bps=rate_pps and rate_pps * wire_bits(mean_size),
        offered_distance=sent.distance,
        burst_rate_pps=judge.burst_rate_pps(plan, sent),
        asked_rate_pps=plan.rate_pps,
        line_rate_pps=plan.line_rate_pps,
        duration_s=span_ns(sent) / 1e9,
        size=traffic.size,
        mean_size=mean_size,
        flows=flows,
        pattern=plan.pattern_names,
        seed=traffic.seed,
        cpus=done.cpus,
        late=sent.pacing.late if sent.pacing else None,
        caught_up=sent.pacing.caught_up if sent.pacing else None,
        max_lateness_ns=sent.pacing.max_lateness_ns if sent.pacing else None,
    )
    if done.interrupted:
        raise Interrupted(result)
    return result
