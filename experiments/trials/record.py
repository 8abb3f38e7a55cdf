"""Turns the engines' reports into a trial's raw data, which is stored in a format of its own."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from ...generators import judge as engine_judge
from ...generators import protocol
from ...generators.plan import SendPlan
from ...generators.reports import Receiving, arrival_pps, offered_pps, span_ns
from ...generators.timestamps import probe_difference
from ...schema.source import Source
from ...schema.spec import TrialSpec
from ...schema.trial import Accounting, FlowResult, MissingRun, Probes, RawTrial, Trial
from .correction import Correction
from .endpoints import DirectionReport
from .execute import Execution
from .judge import judge_execution
from .plan import TrialPlan
from .ports import OpenPath

_STEADY_MARGIN = 0.1
# A device that is busy for this share of the time makes one frame in a hundred wait.
_OFTEN_BUSY = 0.01

Counts = protocol.Counts | protocol.ReceiveReport


def _missing(sent: int, counts: Counts) -> int:
    return max(0, sent - counts.received - counts.corrupt)


def account(sent: int, counts: Counts, missed: int, foreign: int = 0) -> Accounting:
    """`missed` is how many frames our own receiver had no room for."""
    dropped = min(_missing(sent, counts), missed)
    counted = counts.model_dump(include=set(protocol.Counts.model_fields))
    # A corrupt frame that has lost its number is a duplicate, if no packet is left for it to be.
    surplus = min(counts.corrupt, max(0, counts.received + counts.corrupt - sent))
    counted |= {"corrupt": counts.corrupt - surplus, "duplicates": counts.duplicates + surplus}
    return Accounting(
        sent=sent,
        lost=_missing(sent, counts) - dropped,
        dropped_by_receiver=dropped,
        foreign=foreign,
        **counted,
    )


def _account_flows(direction: DirectionReport) -> Iterator[Accounting]:
    """A port does not say whose frames it dropped, so the flows share them by what each lacks."""
    flows = list(zip(direction.sending.report.flows, direction.receiving.report.flows, strict=True))
    unplaced = sum(_missing(flow.sent, counts) for flow, counts in flows)
    missed = min(direction.receiving.counters.missed, unplaced)
    for flow, counts in flows:
        missing = _missing(flow.sent, counts)
        own = round(missed * missing / unplaced) if missing else 0
        yield account(flow.sent, counts, own)
        missed, unplaced = missed - own, unplaced - missing


def _flows(
    plan: SendPlan, direction: DirectionReport, correction: Callable[[float], Correction]
) -> Iterator[FlowResult]:
    """A calibration is for one direction, so the way back stays as it was measured."""
    sent = direction.sending.report.flows
    for stream, pps, flow, packets in zip(
        plan.streams, plan.rates_pps, sent, _account_flows(direction), strict=True
    ):
        yield FlowResult(
            name=stream.name,
            reverse=stream.reverse,
            rate_pps=pps if plan.rate_pps else None,
            sent_bytes=flow.bytes,
            packets=packets,
            offset_ns=None if plan.reverse else correction(stream.sizes.mean).offset_ns,
        )


def identity(spec: TrialSpec, number: int, key: str) -> dict[str, Any]:
    """The keys of a trial that say which one it is."""
    return {
        "number": number,
        "key": key,
        "experiment": spec.experiment,
        "path": spec.path,
        "purpose": spec.purpose,
        "is_calibration": spec.is_calibration,
        "repeat": spec.repeat,
        "labels": to_jsonable_python(dict(spec.labels), fallback=str, inf_nan_mode="strings"),
        "generator": spec.generator,
        "searching": spec.searching,
        "traffic_key": spec.traffic_key,
        "size": spec.traffic.size,
        "queues": spec.traffic.queues,
    }


def arrivals(
    spec: TrialSpec, open_path: OpenPath, source: Source, receiving: Receiving, sent: int
) -> dict[str, Any]:
    """The keys of a trial that its ports and its receiver give."""
    received, counters = receiving.report, receiving.counters
    keys: dict[str, Any] = {
        "source": open_path.source(source),
        "link_bps": open_path.tx.link_bps,
        "tx_stamps": open_path.tx_stamps,
        "rx_stamps": open_path.rx_stamps,
        "packets": account(sent, received, counters.missed, received.foreign),
        "bad_frames": counters.crc_errors,
        "epoch_ns": received.epoch_ns,
    }
    # With several queues, the pace is only the first receiver's.
    if spec.traffic.queues == 1 and received.received > 1:
        keys["arrival_rate_pps"] = arrival_pps(received.pace)
        keys["steady_arrival_rate_pps"] = arrival_pps(received.pace, _STEADY_MARGIN)
        keys["longest_silence_ns"] = received.pace.longest_silence_ns
    return keys


def _departures(plan: TrialPlan, execution: Execution) -> dict[str, Any]:
    """The keys of a trial that its sender gives."""
    send, directions = plan.send, execution.reports.directions
    sending = directions[0].sending
    sent = sending.report
    loaded_s = send.warm_up_s + span_ns(sent) / 1e9 or 1
    return {
        "rate_control": send.method,
        "pattern": send.pattern_names,
        "seed": send.traffic.seed,
        "rate_pps": send.rate_pps,
        "has_known_gaps": send.is_simple,
        "achieved_rate_pps": offered_pps(sent),
        "offered_distance": sent.distance,
        "burst_rate_pps": engine_judge.burst_rate_pps(send, sent),
        "device_cpu": plan.testbed.device.cpu if send.through_device else None,
        "late": sent.pacing.late if sent.pacing else 0,
        "max_lateness_ns": sent.pacing.max_lateness_ns if sent.pacing else 0,
        "stalls": sent.stalls,
        "longest_stall_ns": max(part.sending.report.longest_stall_ns for part in directions),
        "fillers": sent.fillers,
        "pauses": sending.counters.pauses_received,
        "observed": {name: rise / loaded_s for name, rise in execution.observed.items()},
        "notes": list(engine_judge.sender_notes(send, sending)),
    }


def _probes(plan: TrialPlan, report: protocol.ProbesReport) -> Probes:
    form = plan.timestamping.ptp_form
    smallest = min(stream.sizes.smallest for stream in plan.send.streams)
    return Probes(outcomes=report.outcomes, form=form, difference=probe_difference(form, smallest))


def _missing_runs(direction: DirectionReport) -> list[MissingRun] | None:
    runs = direction.receiving.report.missing
    return None if runs is None else [MissingRun(**dict(run)) for run in runs]


def _send_call_ns(plan: TrialPlan, execution: Execution) -> float | None:
    """The mean time to hand a frame over, where the device may have done its work in that call."""
    send, device = plan.send, plan.testbed.device
    sent, sender_cpu = execution.reports.directions[0].sending.report, execution.sender_cpu
    is_apart = device.is_program or device.cpu not in (None, sender_cpu)
    if send.through_device and send.port.driver == "veth" and not is_apart and sent.sent:
        return sent.in_send_calls_ns / sent.sent
    return None


def _frames_ahead(plan: SendPlan, send_call_ns: float) -> int:
    """How many frames one in a hundred finds in a device that takes as long as the send call."""
    longest_burst = max(stream.pattern.burst_frames for stream in plan.streams)
    is_often_busy = send_call_ns / 1e9 * (plan.rate_pps or 0) > _OFTEN_BUSY
    return max(longest_burst - 1, 1 if plan.is_random and is_often_busy else 0)


def raw_trial(
    plan: TrialPlan, execution: Execution, key: str, correction: Callable[[float], Correction]
) -> RawTrial:
    """`correction` gives what a calibration takes off the latency of frames of a mean size."""
    spec, send, directions = plan.spec, plan.send, execution.reports.directions
    there, *back = directions
    probed = there.receiving.report.probes if plan.has_probes else None
    flows: list[FlowResult] = []
    if spec.lists_flows or back or len(send.streams) > 1:
        for own_plan, direction in zip(send.directions, directions, strict=True):
            flows += _flows(own_plan, direction, correction)
    sent = there.sending.report.sent
    trial = Trial(
        **identity(spec, plan.number, key),
        **_departures(plan, execution),
        **arrivals(spec, plan.open_path, plan.testbed.source, there.receiving, sent),
        flows=flows,
        probes=_probes(plan, probed) if probed else None,
        calibration=correction(send.mean_size).origin,
        reasons=judge_execution(plan, execution.reports),
    )
    send_call_ns = _send_call_ns(plan, execution)
    return RawTrial(
        trial=trial,
        correction_ns=correction(send.mean_size).offset_ns,
        shares_clock=plan.open_path.endpoints.shares_clock,
        clocks=[clock.readings for clock in probed.clocks] if probed else None,
        missing=_missing_runs(there),
        missing_back=_missing_runs(back[0]) if back else None,
        send_call_ns=send_call_ns,
        frames_ahead=_frames_ahead(send, send_call_ns) if send_call_ns else 0,
    )
