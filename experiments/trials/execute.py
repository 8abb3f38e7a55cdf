"""Sends a planned trial, and fetches the files that its engines have written."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import to_jsonable_python

from ...analysis.store.runs import Run, Setup
from ...schema.progress import Progress
from ...schema.quantities import show_pps
from .endpoints import Reports
from .plan import JobFiles, TrialPlan, probes_job, traffic_job

STALL_LOGS = ["stalls.csv", "stalls-back.csv"]
"""For each direction."""


@dataclass(frozen=True)
class Execution:
    reports: Reports
    observed: dict[str, float]
    """By how much each of the device's counters rose."""

    @property
    def sender_cpu(self) -> int:
        return self.reports.engines[0].cpus[0]


def _setup(plan: TrialPlan) -> Setup:
    spec, send = plan.spec, plan.send
    asked = {
        "traffic": send.traffic,
        "headers": send.headers,
        "rate_control": send.settled_control,
        "stamps": str(plan.timestamping),
        "thresholds": spec.thresholds,
        "cpus": spec.cpus,
        "warm_up_s": send.warm_up_s,
        "drain": plan.drain,
    }
    ports = [port.to_dict() for port in plan.open_path.ports]
    return Setup(ports=ports, asked=to_jsonable_python(asked), pattern=send.pattern.shape)


def _title(plan: TrialPlan) -> str:
    send = plan.send
    rate = show_pps(send.rate_pps) if send.rate_pps else "full rate"
    what = f"{send.pattern_names} at {rate}, {send.traffic.size} B, {send.method}"
    return f"{plan.spec.experiment}: {what}"


def _run_job(plan: TrialPlan, run: Run, progress: Progress, receiver_log: Path) -> Reports:
    send, endpoints, folder = plan.send, plan.open_path.endpoints, run.folder(plan.number)
    directions = len(send.directions)
    parts = run.sample_parts(plan.number, send.traffic.queues) if plan.keeps_samples else []
    with ExitStack() as fetched_at_the_end:

        def at_sender(name: str) -> str:
            return fetched_at_the_end.enter_context(endpoints.sender.host.writing(folder / name))

        def at_receiver(file: Path) -> str:
            return fetched_at_the_end.enter_context(endpoints.receiver.host.writing(file))

        has_own_engine = endpoints.receiver is not endpoints.sender
        # Nothing that a forwarder's feeder does is judged by its stalls.
        logs = [] if plan.spec.may_overrun_receiver else STALL_LOGS[:directions]
        files = JobFiles(
            samples=[[at_receiver(file) for file in files] for files in parts[:directions]],
            logs=[at_sender(name) for name in logs],
            receiver_log=at_receiver(receiver_log) if has_own_engine and logs else None,
        )
        probes = None
        if plan.has_probes:
            probes = probes_job(plan.timestamping, send.probe_spacing, at_sender("probes.csv"))
        job = traffic_job(send, plan.open_path, plan.drain, probes, files)
        return endpoints.run(job, progress, _title(plan), send.forecast)


def execute(plan: TrialPlan, run: Run, progress: Progress) -> Execution:
    run.begin_trial(plan.number, _setup(plan))
    folder = run.folder(plan.number)
    receiver_log = folder / "stalls-receiver.csv"
    observe = plan.testbed.device.observe if plan.send.through_device else dict[str, float]
    before = observe()
    reports = _run_job(plan, run, progress, receiver_log)
    after = observe()
    if receiver_log.exists():
        _, _, rows = receiver_log.read_bytes().partition(b"\n")
        with (folder / STALL_LOGS[0]).open("ab") as log:
            log.write(rows)
        receiver_log.unlink()
    return Execution(reports, {name: after[name] - before[name] for name in after})
