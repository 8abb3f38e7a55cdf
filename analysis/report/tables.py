"""Results as rows of text, for the terminal and the report alike."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ...schema.quantities import show_pps, show_time
from ...schema.statistics import Distribution
from ...schema.table import Table, show_estimate, show_mse
from ...schema.trial import Accounting, Trial
from ..statistics.labels import labels_of
from ..statistics.names import contender, stamps_name
from ..statistics.percentiles import supported

_NONE = "–"
_SAME_RATE, _MOST_CHANCE = 0.001, 0.03
_WIDEST = 100
# A silence of so many times the longest gap is worth a remark.
_LONG_SILENCE = 10


def _time(nanoseconds: float | None) -> str:
    return _NONE if nanoseconds is None else show_time(nanoseconds)


def _of(distribution: Distribution | None, field: str) -> str:
    return _time(supported(distribution, field))


def _ppm(error: float | None) -> str:
    return _NONE if error is None else f"{error * 1e6:+.1f} ppm"


def _share(count: int | None, among: Distribution | None) -> str:
    return _NONE if count is None or not among else f"{100 * count / among.count:.2f} %"


def _rate(pps: float | None) -> str:
    return _NONE if pps is None else show_pps(pps, 4)


def _offered(trial: Trial) -> str:
    return _rate(trial.achieved_rate_pps)


def _asked(trial: Trial) -> str:
    return _rate(trial.rate_pps) if trial.rate_pps else "max"


def _is_as_asked(trial: Trial) -> bool:
    """To the verdict's tolerance, or for uneven gaps to what chance does to their mean."""
    if not trial.rate_pps or not trial.achieved_rate_pps:
        return False
    chance = (
        0 if trial.pattern == "cbr" else min(_MOST_CHANCE, 3 / (trial.packets.sent or 1) ** 0.5)
    )
    return abs(trial.achieved_rate_pps / trial.rate_pps - 1) <= max(_SAME_RATE, chance)


def _distance(distance: float | None) -> str:
    return _NONE if distance is None else f"{distance:.3f}"


def _yield(trial: Trial) -> str:
    """Of all that were sent, so that it falls with a device that dies."""
    share = trial.stamp_yield
    if trial.latency_ns and trial.packets.sent and not trial.probes:
        share = trial.latency_ns.count / trial.packets.sent
    if share is None:
        return _NONE
    return _ALL if share >= 1 else f"{min(99.9, 100 * share):.1f} %"


def _mean_latency(trial: Trial) -> str:
    """Few samples have a mean, but no interval."""
    mean = trial.mean_latency_ns
    return show_estimate(mean) if mean else _of(trial.latency_ns, "mean")


def _label(name: str, trial: Trial) -> str:
    value = labels_of([trial]).get(name, _NONE)
    return f"{value:g}" if isinstance(value, float) else str(value)


Columns = dict[str, Callable[[Trial], str]]
_ALL = "100 %"
_RATE: Columns = {"asked": _asked, "offered": _offered}
_PATTERN: Columns = {"pattern": lambda trial: trial.pattern}
_LOAD: Columns = {
    **_PATTERN,
    **_RATE,
    "in bursts": lambda trial: _rate(trial.burst_rate_pps),
    "KS": lambda trial: _distance(trial.offered_distance),
}
_SIZE: Columns = {"size": lambda trial: f"{trial.size} B"}
_YIELD: Columns = {"yield": _yield}
_LOST: Columns = {"lost": lambda trial: f"{trial.packets.lost:,}"}
_LATENCY: Columns = {
    "raw mean": lambda trial: _of(trial.raw_latency_ns, "mean"),
    "mean latency": _mean_latency,
    "p99": lambda trial: _of(trial.latency_ns, "p99"),
    **_YIELD,
    **_LOST,
}
_COUNTS: Columns = _SIZE | _RATE | {"sent": lambda trial: f"{trial.packets.sent:,}"} | _LOST
_FLOOR: Columns = {
    **_RATE,
    "offset (95 %)": lambda trial: show_estimate(trial.offset_ns),
    "noise (std)": lambda trial: _time(trial.noise_ns),
    "step": lambda trial: _time(trial.granularity_ns),
    "raw p99.9": lambda trial: _of(trial.raw_latency_ns, "p99.9"),
    **_YIELD,
}
# A column is left out if this is all that it has to say.
_UNREMARKABLE = {
    **dict.fromkeys(["load", "in bursts", "KS", "theory"], frozenset([_NONE])),
    "yield": frozenset([_NONE, _ALL]),
    "corrupt": frozenset(["0"]),
}
_LEGENDS = {
    "in bursts": "'in bursts' is the rate that was offered within each burst.",
    "KS": "KS is the Kolmogorov–Smirnov distance of the offered gaps from the schedule's.",
    "yield": "The yield is the share of the packets or probes sent that have a latency.",
}
_EXPERIMENTS: dict[str, tuple[str, Columns]] = {
    "loopback": ("Loopback calibration", _SIZE | _FLOOR),
    "cables": (
        "The loopback with each cable",
        {
            "length": lambda trial: f"{trial.cable_m or 0:g} m",
            **_RATE,
            "latency (95 %)": _FLOOR["offset (95 %)"],
            "noise (std)": _FLOOR["noise (std)"],
            **_YIELD,
        },
    ),
    "timestamps": ("The loopback with each kind of stamps", {"stamps": stamps_name} | _FLOOR),
    "precision": (
        "The generator's gaps at the far end",
        {"generator": lambda trial: contender(trial)}
        | _LOAD
        | {
            "rate error": lambda trial: _ppm(trial.rate_error),
            "median error": lambda trial: _of(trial.gap_error_ns, "p50"),
            "MSE": lambda trial: show_mse(trial.mse_ns2),
            "micro-bursts": lambda trial: _share(trial.micro_bursts, trial.gaps_ns),
            "distance": lambda trial: _distance(trial.distance),
        },
    ),
    "validate": (
        "The trials",
        {"method": contender} | _LOAD | {"MSE": lambda trial: show_mse(trial.mse_ns2)},
    ),
    **dict.fromkeys(["throughput", "driver", "pages", "numa"], ("The trials", _COUNTS)),
    "patterns": (
        "Latency of the device",
        {"load": partial(_label, "load")}
        | _LOAD
        | {"theory": lambda trial: _time(trial.theory_ns)}
        | _LATENCY,
    ),
}


def trial_tables(trials: Sequence[Trial]) -> list[Table]:
    """For trials of one experiment."""
    tables = [_trial_table([trial for trial in trials if not trial.searching] or trials)]
    if trials[0].experiment == "precision" and any(trial.searching for trial in trials):
        tables.append(_ceiling_table(trials))
    if trials[0].experiment != "precision" and any(
        trial.tail and trial.tail.touched for trial in trials
    ):
        tables.append(_tail_table(trials))
    return tables


def _tail_table(trials: Sequence[Trial]) -> Table:
    rows = [
        [str(trial.number), _offered(trial), _share(tail.touched, trial.latency_ns)]
        + [
            _of(one, field)
            for field in ("p99.9", "max")
            for one in (trial.latency_ns, tail.untouched_ns)
        ]
        + [f"{tail.slowest_touched} of {tail.slowest}", tail.origin]
        for trial in trials
        if (tail := trial.tail)
    ]
    header = [
        "#",
        "offered",
        "touched",
        "p99.9",
        "without",
        "max",
        "without",
        "of the slowest",
        "origin",
    ]
    legend = "A sample is touched if a stall of the tester could have moved one of its stamps."
    return Table(f"Whose tail it is ({trials[0].source})", header, rows, [legend])


def _ceiling_table(trials: Sequence[Trial]) -> Table:
    highest = dict.fromkeys(map(contender, trials), 0.0)
    for trial in trials:
        if trial.precise and trial.pattern == "cbr":
            highest[contender(trial)] = max(highest[contender(trial)], trial.rate_pps or 0)
    rows = [[name, show_pps(pps, 4) if pps else "none tried"] for name, pps in highest.items()]
    meaning = "Precise means valid, on rate at the far end, and with under 1 % micro-bursts."
    title = f"The highest CBR that is still precise ({trials[0].source})"
    return Table(title, ["generator", "rate"], rows, [meaning])


def _observed(name: str, trial: Trial) -> str:
    return f"{trial.observed[name]:,.0f}" if name in trial.observed else _NONE


def _own_columns(trials: Sequence[Trial]) -> Columns:
    """For an experiment without columns of its own: what tells its trials apart, and the latency."""
    names = dict.fromkeys(name for trial in trials for name in labels_of([trial]))
    labels: Columns = {name.replace("_", " "): partial(_label, name) for name in names}
    swept = {name: show for name, show in (labels | _SIZE).items() if len({*map(show, trials)}) > 1}
    return swept | _LOAD | _LATENCY


def _worth_showing(cells: dict[str, list[str]], trials: Sequence[Trial]) -> dict[str, list[str]]:
    cells = {
        name: own for name, own in cells.items() if not set(own) <= _UNREMARKABLE.get(name, set())
    }
    if all(map(_is_as_asked, trials)):
        del cells["asked"]
    # The raw mean follows from the corrected one, and from the remark on the offset.
    if sum(2 + max(map(len, [name, *own])) for name, own in cells.items()) > _WIDEST:
        cells.pop("raw mean", None)
    return cells


def _trial_table(trials: Sequence[Trial]) -> Table:
    experiment = trials[0].experiment
    title, columns = _EXPERIMENTS.get(experiment) or (experiment, _own_columns(trials))
    columns = (
        {"#": lambda trial: str(trial.number)}
        | columns
        | {"corrupt": lambda trial: f"{trial.packets.corrupt:,}"}
        | {f"{name}/s": partial(_observed, name) for name in trials[0].observed}
        | {"verdict": lambda trial: "valid" if trial.valid else "NOT VALID"}
    )
    cells = _worth_showing({name: [*map(show, trials)] for name, show in columns.items()}, trials)
    sources = ", ".join(dict.fromkeys(trial.source for trial in trials))
    remarks = [f"Trial {trial.number}: {reason}" for trial in trials for reason in trial.reasons]
    remarks += filter(None, map(_silence_remark, trials))
    remarks += (legend for name, legend in _LEGENDS.items() if name in cells)
    remarks += dict.fromkeys(remark for trial in trials for remark in _method_remarks(trial))
    rows = [list(row) for row in zip(*cells.values(), strict=True)]
    return Table(
        f"{title} ({sources})",
        list(cells),
        rows,
        remarks,
        [i for i, trial in enumerate(trials) if not trial.valid],
    )


def _silence_remark(trial: Trial) -> str | None:
    """Gaps are between consecutive packets, so they leave out a time in which all were lost."""
    silence_ns, gaps = trial.longest_silence_ns, trial.gaps_ns
    if not silence_ns or not gaps or silence_ns < _LONG_SILENCE * gaps.max:
        return None
    return (
        f"Trial {trial.number}: nothing arrived for {show_time(silence_ns)}, while the longest gap "
        f"without loss is {show_time(gaps.max)}."
    )


def _method_remarks(trial: Trial) -> Iterator[str]:
    if not trial.raw_latency_ns or trial.experiment == "precision":
        return
    if trial.experiment != "timestamps":
        yield f"Stamps: {trial.stamps}."
    if trial.probes:
        yield "Hardware stamps are on single probes, at random times."
        yield trial.probes.difference
    if trial.calibration and trial.offset_ns:
        yield f"Corrected by {show_estimate(trial.offset_ns)}, from {trial.calibration}."
    elif trial.calibration:
        yield f"No calibration applies, so the latency includes the tester's own: {trial.calibration}."


def accounting_table(trials: Sequence[Trial]) -> Table:
    names = list(Accounting.model_fields)
    header = ["#", "experiment", "seed", "offered", *(n.partition("_")[0] for n in names), "late"]
    rows = [
        [str(trial.number), trial.experiment, str(trial.seed), _offered(trial)]
        + [f"{count:,}" for count in [*(getattr(trial.packets, n) for n in names), trial.late]]
        for trial in trials
    ]
    notes = [f"Trial {trial.number}: {note}" for trial in trials for note in trial.notes]
    notes += [
        f"Trial {trial.number}'s probes: "
        + ", ".join(f"{count:,} {outcome}" for outcome, count in trial.probes.outcomes.items())
        for trial in trials
        if trial.probes
    ]
    legend = "Lost packets vanished on the path; dropped ones found no room in our own receiver."
    return Table("Every packet", header, rows, [legend, *notes])
