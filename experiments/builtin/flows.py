"""Each flow's counts and latency, for any traffic on any path."""

from pathlib import Path
from typing import Annotated, Any

from gaplab import Traffic
from gaplab.experiments import (
    Lab,
    PathRole,
    Run,
    Section,
    Trial,
    columns,
    flow_row,
    sweep,
    trial_sections,
)

EXPERIMENT_KIND = "flows"
_AS_FOR_SEND = "As for `send`. It changes the traffic."


def experiment(
    lab: Lab,
    traffic: Annotated[Any, "A TOML file, or in Python a Traffic."] = None,
    rate: Annotated[str | float | None, _AS_FOR_SEND] = None,
    duration: Annotated[str | None, "Default: the traffic's, or else 3s."] = None,
    count: Annotated[str | None, _AS_FOR_SEND] = None,
    template: Annotated[str | None, _AS_FOR_SEND] = None,
    size: Annotated[str | None, _AS_FOR_SEND] = None,
    pattern: Annotated[str | None, _AS_FOR_SEND] = None,
    script: Annotated[str | Path | None, _AS_FOR_SEND] = None,
    gateway: Annotated[str | None, "The router's address on the sending side."] = None,
    far_gateway: Annotated[str | None, "The router's address on the receiving side."] = None,
    both_ways: Annotated[bool | None, "Also send each flow in the other direction."] = None,
    queues: Annotated[int | None, _AS_FOR_SEND] = None,
    path: Annotated[str, "One of the testbed's."] = PathRole.DEVICE,
    rate_control: Annotated[str, "As for `send`."] = "software",
) -> None:
    if traffic is not None and not isinstance(traffic, Traffic):
        traffic = str(traffic)
    if not (duration or traffic or count):
        duration = "3s"
    load = Traffic.of(
        traffic,
        rate=rate,
        duration=duration,
        count=count,
        template=template,
        size=size,
        pattern=pattern,
        script=script,
        gateway=gateway,
        far_gateway=far_gateway,
        both_ways=both_ways,
        queues=queues,
    )
    for _ in sweep(lab, [load]):
        trial = lab.measure(path, load, rate_control=rate_control, by_flow=True)
        title = f"Each flow of trial {trial.number}"
        lab.conclude(
            title if trial.valid else f"{title}, which is NOT VALID",
            [
                {"flow": flow.name, "rate_pps": flow.rate_pps} | flow_row(flow)
                for flow in trial.flows
            ],
            "A packet is reordered only if a later one of its own flow came first.",
            f"Stamps: {trial.stamps}.",
            *map(str, [*trial.reasons, *trial.notes]),
        )


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    return trial_sections("flows", trials, [*columns.LOAD, *columns.LATENCY])
