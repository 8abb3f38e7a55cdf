"""The loopback with one cable after another: the tester's offset, and the cables' speed."""

from collections.abc import Sequence
from typing import Annotated

from gaplab.experiments import (
    Column,
    Lab,
    Run,
    Section,
    Trial,
    columns,
    measure_cables,
    number_of,
    show_estimate,
    stored_cable_fit,
    trial_sections,
)

EXPERIMENT_KIND = "cables"
INTRODUCTION = (
    "The loopback's latency with one cable after another. What does not grow with the length is the "
    "tester's own offset."
)
COLUMNS = [
    Column("length", lambda trial: f"{number_of(trial, 'cable_m') or 0:g} m"),
    *columns.RATE,
    Column("latency (95 %)", lambda trial: show_estimate(trial.offset_ns)),
    columns.NOISE,
    columns.YIELD,
]


def experiment(
    lab: Lab,
    lengths: Annotated[Sequence[str] | None, "Such as 2m,10m,50m. Default: ask for each."] = None,
    size: Annotated[int, "Of the frames, in bytes."] = 64,
    duration: Annotated[str, "For each cable."] = "2s",
    rate_control: Annotated[str, "The method that later trials will use."] = "software",
    granularity: Annotated[str | None, "The timestamps' step. Default: as measured."] = None,
    tolerance: Annotated[float, "Of each cable's length, as a share."] = 0.01,
) -> None:
    measure_cables(lab, lengths, size, duration, rate_control, granularity, tolerance)


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    fit = stored_cable_fit(run)
    figures = [fit.chart()] if fit else []
    sections = trial_sections(
        "The loopback with each cable", trials, COLUMNS, INTRODUCTION, figures
    )
    return [*sections, Section(fit.table())] if fit else sections
