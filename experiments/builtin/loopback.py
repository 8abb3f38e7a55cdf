"""The latency that the tester reports with no device in the path."""

from collections.abc import Sequence
from typing import Annotated

from gaplab.experiments import (
    Calibration,
    Chart,
    Lab,
    Panel,
    Run,
    Section,
    Trial,
    check_points,
    columns,
    drawable,
    histogram_panel,
    latency_survey,
    number_of,
    show_estimate,
    show_pps,
    trial_sections,
)

EXPERIMENT_KIND = "loopback"
INTRODUCTION = (
    "With no device in the path, all latency but any cable's is the tester's own. Its mean is the "
    "offset that later latencies are corrected by, and its spread is the noise floor."
)


def experiment(
    lab: Lab,
    sizes: Annotated[Sequence[int] | None, "Default: 64, 1518 and the device's own."] = None,
    rate: Annotated[
        Sequence[str] | None, "Default: the first two of the testbed's background rates."
    ] = None,
    duration: Annotated[str, "Of each trial."] = "2s",
    cable: Annotated[str | None, "Its length, such as 2m. Default: as the testbed says."] = None,
    rate_control: Annotated[str, "The method that later trials will use."] = "software",
) -> Calibration | None:
    check_points(sizes, rate)
    return lab.measure_loopback(sizes, rate, duration, cable, rate_control)


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    shown = [columns.SIZE, *columns.OFFSET]
    figures = _figures(run, drawable(trials))
    return trial_sections("Loopback calibration", trials, shown, INTRODUCTION, figures)


def _figures(run: Run, trials: list[Trial]) -> list[Chart]:
    if not trials:
        return []
    has_cable = any(number_of(trial, "cable_m") for trial in trials)
    caption = "Raw latency of the loopback. The offset is its mean without outliers"
    caption += ", less the time in the cable." if has_cable else "."
    return [Chart("loopback", caption, run.source, [_panel(run, trial) for trial in trials])]


def _panel(run: Run, trial: Trial) -> Panel:
    offset = trial.offset_ns
    # Behind a cable, the offset lies outside the histogram.
    mark_ns = offset.value if offset and not number_of(trial, "cable_m") else None
    panel = histogram_panel(latency_survey(run, trial).histogram("latency"), "raw latency", mark_ns)
    panel.title = f"{trial.size}-byte frames at {show_pps(trial.rate_pps or 0)}"
    if offset:
        panel.right_note = f"offset {show_estimate(offset)}"
    return panel
