"""Generators and rate control methods, compared by their gaps at the far end."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

from gaplab import InputError, Traffic
from gaplab.experiments import (
    METHODS,
    NO_VALUE,
    Chart,
    Column,
    Conclusion,
    Lab,
    PathRole,
    RateControl,
    ReasonCode,
    Run,
    Section,
    Table,
    Trial,
    check_points,
    columns,
    contender,
    drawable,
    find_generator,
    gap_survey,
    gaps_panel,
    histogram_panel,
    measure_outside,
    show_distance,
    show_mse,
    show_pps,
    show_share,
    show_statistic,
    sweep,
    tail_panel,
    trial_sections,
    wire_bits,
)

EXPERIMENT_KIND = "precision"
INTRODUCTION = (
    "Each gap between two arrivals is compared with the gap that the schedule intended. The median "
    "error shows the usual precision; the mean squared error (MSE) is ruled by the rare stalls."
)
COLUMNS = [
    Column("generator", contender),
    *columns.LOAD,
    Column("rate error", lambda trial: _show_ppm(trial.rate_error)),
    Column("median error", lambda trial: show_statistic(trial.gap_error_ns, "p50")),
    columns.MSE,
    Column("micro-bursts", lambda trial: show_share(trial.micro_bursts, trial.gaps_ns)),
    Column("distance", lambda trial: show_distance(trial.distance)),
]
# The generator is what is measured here, so its faults are results, and are drawn.
EXCUSED = {
    ReasonCode.RATE,
    ReasonCode.LATE,
    ReasonCode.DRY,
    ReasonCode.PATTERN,
    ReasonCode.BURST,
    ReasonCode.STALL,
    ReasonCode.RECEIVER_DROPPED,
}
_MAX_PACKETS = 300_000
_SEARCH_DURATION = "0.3s"
_BISECTIONS = 3
# Precise means valid, on rate, and with under this share of gaps less than half what they should be.
_MICRO_BURSTS = 0.01

Measure = Callable[..., Trial]


def experiment(
    lab: Lab,
    rates: Annotated[Sequence[str] | None, "Default: the testbed's."] = None,
    patterns: Annotated[Sequence[str], "Each as for `send --pattern`."] = ("cbr", "poisson"),
    methods: Annotated[
        Sequence[str] | None, "Of gaplab's rate control. Default: all that the port allows."
    ] = None,
    generators: Annotated[
        Sequence[str], "Any of gaplab, osnt, sockperf, tcpreplay, trafgen, iperf3 and d-itg."
    ] = ("gaplab",),
    command: Annotated[str | None, "The template of another generator's command line."] = None,
    size: Annotated[int, "Of the frames, in bytes."] = 64,
    duration: Annotated[str, "Of each trial."] = "1.5s",
    filler: Annotated[str, "For crc-gap: bad-fcs, pause or foreign-mac."] = "bad-fcs",
    min_filler: Annotated[int, "For crc-gap: the shortest filler, in bytes."] = 64,
    search: Annotated[bool, "Also find the highest CBR that is still precise."] = True,
) -> None:
    check_points(rates, patterns, methods, generators)
    path = PathRole.MONITOR if PathRole.MONITOR in lab.testbed.paths else PathRole.LOOPBACK
    loads = [
        Traffic(rate=rate, pattern=pattern, size=size, duration=duration, count=_MAX_PACKETS)
        for pattern in patterns
        for rate in rates or lab.testbed.rates
    ]
    cbr_loads = [load for load in loads if load.pattern.name == "cbr"]
    names = [name.lower() for name in generators]
    others = [find_generator(name) for name in names if name not in ("gaplab", "osnt")]
    if command:
        others.append(find_generator("command", command))
    if others and not cbr_loads:
        raise InputError("Outside generators are measured on cbr: add it to --patterns.")
    own_methods = (methods or METHODS) if "gaplab" in names else []
    controls = [
        RateControl(method=method, filler=filler, min_filler=min_filler) for method in own_methods
    ]
    finish = partial(_judge_precision, lab)

    def compete(measure: Measure, possible: list[Traffic]) -> None:
        trials = [measure(load) for load in sweep(lab, possible)]
        precise = [trial for trial in trials if trial.pattern == "cbr" and _is_precise(trial)]
        if search and precise:
            _search(measure, max(precise, key=lambda trial: trial.rate_pps or 0))

    if "osnt" in names:
        for load in sweep(lab, cbr_loads):
            lab.measure(PathRole.REFERENCE, load, needs_gaps=True, finish=finish, generator="osnt")
    for control in controls:
        # A method that was named must work, or be refused with the reason.
        possible = [load for load in loads if methods or not lab.obstacle(path, load, control)]
        compete(
            partial(lab.measure, path, control=control, needs_gaps=True, finish=finish), possible
        )
    for generator in others:
        compete(partial(measure_outside, lab, generator, finish=finish), cbr_loads)


def _judge_precision(lab: Lab, trial: Trial) -> Conclusion:
    error, gaps = trial.rate_error, trial.gaps_ns
    is_on_rate = error is not None and abs(error) <= lab.thresholds.rate_error
    is_smooth = gaps is not None and (trial.micro_bursts or 0) < _MICRO_BURSTS * gaps.count
    return Conclusion(results={"precise": trial.valid and is_on_rate and is_smooth})


def _is_precise(trial: Trial) -> bool:
    return bool(trial.results.get("precise"))


def _search(measure: Measure, start: Trial) -> None:
    """Doubles the rate until it is no longer precise, and then narrows that down."""
    line_pps = (start.link_bps or 10**11) / wire_bits(start.size)

    def is_precise_at(pps: float) -> bool:
        load = Traffic(rate=pps, size=start.size, duration=_SEARCH_DURATION, count=_MAX_PACKETS)
        return _is_precise(measure(load, searching=True))

    good = start.rate_pps or line_pps
    while good < line_pps:
        bad = min(2 * good, line_pps)
        if not is_precise_at(bad):
            break
        good = bad
    else:
        return
    for _ in range(_BISECTIONS):
        middle = float(f"{math.sqrt(good * bad):.3g}")
        if is_precise_at(middle):
            good = middle
        else:
            bad = middle


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    title, figures = "The generator's gaps at the far end", _figures(run, drawable(trials, EXCUSED))
    sections = trial_sections(title, trials, COLUMNS, INTRODUCTION, figures, about_latency=False)
    if any(trial.searching for trial in trials):
        sections.append(Section(_highest_rates(trials)))
    return sections


def _show_ppm(error: float | None) -> str:
    return NO_VALUE if error is None else f"{error * 1e6:+.1f} ppm"


def _highest_rates(trials: list[Trial]) -> Table:
    highest = dict.fromkeys(map(contender, trials), 0.0)
    for trial in trials:
        if _is_precise(trial) and trial.pattern == "cbr":
            highest[contender(trial)] = max(highest[contender(trial)], trial.rate_pps or 0)
    rows = [[name, show_pps(pps, 4) if pps else "none tried"] for name, pps in highest.items()]
    meaning = "Precise means valid, on rate at the far end, and with under 1 % micro-bursts."
    title = f"The highest CBR that is still precise ({trials[0].source})"
    return Table(title, ["generator", "rate"], rows, [meaning])


def _load_name(trial: Trial) -> str:
    return f"{trial.pattern}, {show_pps(trial.rate_pps) if trial.rate_pps else 'max'}"


def _contender_name(trial: Trial) -> str:
    return contender(trial) if trial.valid else f"{contender(trial)} (not valid)"


def _figures(run: Run, trials: list[Trial]) -> list[Chart]:
    # Of several attempts, the last one stays.
    by_load: dict[str, dict[str, Trial]] = {}
    for trial in trials:
        if trial.gaps_ns and not trial.searching:
            by_load.setdefault(_load_name(trial), {})[contender(trial)] = trial
    shown = [trial for by_contender in by_load.values() for trial in by_contender.values()]
    if not shown:
        return []
    contenders = list(dict.fromkeys(contender(trial) for trial in shown if trial.gap_error_ns))
    histograms, tails, quantities = [], [], set()
    for load, by_contender in by_load.items():
        errors, colors = {}, []
        for trial in by_contender.values():
            survey, expected = gap_survey(run, trial), run.expected(trial)
            if trial.pattern == "cbr" and expected:
                panel = histogram_panel(survey.histogram("gap_errors"), "gap error")
                quantities.add("their error for CBR")
            else:
                panel = gaps_panel(survey, expected)
                quantities.add("the gaps themselves")
            panel.title = f"{_contender_name(trial)}: {load}"
            panel.right_note = f"MSE {show_mse(trial.mse_ns2)}"
            histograms.append(panel)
            if trial.gap_error_ns:
                errors[_contender_name(trial)] = survey.histogram("gap_errors").absolute()
                colors.append(contenders.index(contender(trial)))
        if errors:
            panel = tail_panel(errors, "|gap error|", log_x=True, colors=colors)
            panel.title = load
            tails.append(panel)
    caption = f"Gaps at the far end: {', and else '.join(sorted(quantities, reverse=True))}."
    charts = [Chart("precision", caption, run.source, histograms, panel_inches=2)]
    if tails:
        caption = "How often a gap is wrong by at least a given time, outliers included."
        charts.append(Chart("precision-tail", caption, run.source, tails))
    return charts
