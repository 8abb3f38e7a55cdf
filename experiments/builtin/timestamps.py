"""The same loopback with each kind of timestamps, under rising background load."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np

from gaplab import Traffic
from gaplab.experiments import (
    Axis,
    Band,
    Chart,
    Lab,
    Line,
    Panel,
    PathRole,
    Run,
    Section,
    Timestamping,
    TimestampSource,
    Trial,
    check_points,
    columns,
    drawable,
    histogram_panel,
    latency_survey,
    nth_marker,
    number_of,
    offset_conclusion,
    show_pps,
    stamps_name,
    sweep,
    trial_sections,
)

EXPERIMENT_KIND = "timestamps"
INTRODUCTION = (
    "The path is the same in every trial, so all that differs comes from the stamps. Calibration "
    "can remove an offset that holds steady under load, but not the spread."
)
_MAX_PACKETS = 500_000


def experiment(
    lab: Lab,
    methods: Annotated[
        Sequence[str] | None,
        "Each as for --stamps. Default: hardware, kernel and software, as far as the ports have them.",
    ] = None,
    rates: Annotated[Sequence[str] | None, "Default: the testbed's background rates."] = None,
    size: Annotated[int, "Of the frames, in bytes."] = 64,
    duration: Annotated[str, "Of each trial."] = "1s",
) -> None:
    check_points(methods, rates)
    loads = [
        Traffic(rate=rate, size=size, duration=duration, count=_MAX_PACKETS)
        for rate in rates or lab.testbed.background
    ]
    asked = map(Timestamping.parse, methods) if methods else [lab.timestamping]
    named = [str(timestamping) for timestamping in asked if timestamping]
    finish = partial(offset_conclusion, lab.run, lab.testbed.path(PathRole.LOOPBACK).cables)
    every_source = [TimestampSource.HARDWARE, TimestampSource.KERNEL, TimestampSource.SOFTWARE]
    for stamps in named or every_source:
        # Those that were named must work, or be refused with the reason.
        obstacle = None if named else lab.can_stamp(PathRole.LOOPBACK, loads[0], stamps)
        if obstacle:
            lab.progress.say(f"{obstacle}.")
            continue
        for load in sweep(lab, loads):
            lab.measure(PathRole.LOOPBACK, load, stamps=stamps, finish=finish)


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    by_method: dict[str, list[Trial]] = {}
    for trial in sorted(drawable(trials), key=lambda trial: trial.rate_pps or math.inf):
        by_method.setdefault(stamps_name(trial), []).append(trial)
    figures = [_against_load(run, by_method), _histograms(run, by_method)] if by_method else []
    title, shown = "The loopback with each kind of stamps", [columns.STAMPS, *columns.OFFSET]
    return trial_sections(title, trials, shown, INTRODUCTION, figures)


def _against_load(run: Run, by_method: dict[str, list[Trial]]) -> Chart:
    load = Axis("load [pps]", log=True)
    middle = Panel(
        load, Axis("raw latency [ns]", includes_zero=True), title="Median", legend="free"
    )
    spread = Panel(load, Axis("std [ns]", includes_zero=True), title="Noise")
    for color, (name, trials) in enumerate(by_method.items()):
        rates = [trial.achieved_rate_pps or trial.rate_pps or 0 for trial in trials]
        latencies = [latency_survey(run, trial).histogram("latency") for trial in trials]
        low, median, high = np.array(
            [[latency.quantile_ns(share) for latency in latencies] for share in (0.01, 0.5, 0.99)]
        )
        noise = [number_of(trial, "noise_ns") or 0 for trial in trials]
        middle.series += [
            Line(name, rates, median, color=color, marker=nth_marker(color)),
            Band(f"{name} p1", f"{name} p99", rates, low, high, color=color, opacity=0.2),
        ]
        spread.series.append(Line(name, rates, noise, color=color, marker=nth_marker(color)))
    caption = "Raw latency under rising load. The band spans the 1st to the 99th percentile."
    return Chart("timestamps", caption, run.source, [middle, spread], panel_inches=2.6)


def _histograms(run: Run, by_method: dict[str, list[Trial]]) -> Chart:
    panels = []
    for name, trials in by_method.items():
        for trial in (trials[0], trials[-1]):
            panel = histogram_panel(latency_survey(run, trial).histogram("latency"), "raw latency")
            panel.title = f"{name} at {show_pps(trial.rate_pps or 0)}"
            panels.append(panel)
    caption = "Raw latency at the lowest load and at the highest."
    return Chart("timestamps-spread", caption, run.source, panels, panel_inches=1.9)
