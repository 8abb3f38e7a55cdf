"""Results as rows of text, for the terminal and the report alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ..schema.quantities import show_pps, show_time
from ..schema.trial import Distribution, Estimate, Trial

_NONE = "–"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    remarks: list[str]

    def _repr_html_(self) -> str:
        from .report import as_html

        return as_html(self)


def show_estimate(estimate: Estimate | None) -> str:
    """To the second significant digit of its uncertainty."""
    if not estimate:
        return _NONE
    scale, unit = (1e3, "µs") if abs(estimate.value) >= 1e4 else (1, "ns")
    value, uncertainty = estimate.value / scale, estimate.uncertainty / scale
    decimals = min(6, max(0, 1 - int(f"{uncertainty:.1e}".partition("e")[2])))
    return f"{value:.{decimals}f} ± {uncertainty:.{decimals}f} {unit}"


def _time(nanoseconds: float | None) -> str:
    return _NONE if nanoseconds is None else show_time(nanoseconds)


def _of(distribution: Distribution | None, field: str) -> str:
    return _time(getattr(distribution, field, None))


def _ppm(error: float | None) -> str:
    return _NONE if error is None else f"{error * 1e6:+.1f} ppm"


def _share(count: int | None, among: Distribution | None) -> str:
    return _NONE if count is None or not among else f"{100 * count / among.count:.2f} %"


def contender(trial: Trial) -> str:
    return trial.rate_control if trial.generator == "gaplab" else trial.generator


def stamps_name(trial: Trial) -> str:
    """As `--stamps` takes them."""
    return "/".join(dict.fromkeys(trial.stamps.split()[::2]))


def show_mse(mse: float | None) -> str:
    return _NONE if mse is None else f"{mse:,.0f} ns²" if 100 <= mse < 1e7 else f"{mse:.3g} ns²"


Columns = dict[str, Callable[[Trial], str]]
_LOAD: Columns = {
    "pattern": lambda trial: trial.pattern,
    "rate": lambda trial: show_pps(trial.rate_pps) if trial.rate_pps else "max",
}
_YIELD: Columns = {
    "yield": lambda trial: (
        _NONE if trial.stamp_yield is None else f"{100 * trial.stamp_yield:.1f} %"
    )
}
_LATENCY: Columns = {
    "raw mean": lambda trial: _of(trial.raw_latency_ns, "mean"),
    "mean latency": lambda trial: show_estimate(trial.mean_latency_ns),
    "p99": lambda trial: _of(trial.latency_ns, "p99"),
    **_YIELD,
    "lost": lambda trial: f"{trial.packets.lost:,}",
}
_COUNTS: Columns = {
    "size": lambda trial: f"{trial.size} B",
    "rate": _LOAD["rate"],
    "sent": lambda trial: f"{trial.packets.sent:,}",
    "lost": _LATENCY["lost"],
}
_FLOOR: Columns = {
    "rate": _LOAD["rate"],
    "offset (95 %)": lambda trial: show_estimate(trial.offset_ns),
    "noise (std)": lambda trial: _time(trial.noise_ns),
    "step": lambda trial: _time(trial.granularity_ns),
    "raw p99.9": lambda trial: _of(trial.raw_latency_ns, "p99_9"),
    **_YIELD,
}
_EXPERIMENTS: dict[str, tuple[str, Columns]] = {
    "loopback": ("Loopback calibration", {"size": lambda trial: f"{trial.size} B"} | _FLOOR),
    "cables": (
        "The loopback with each cable",
        {
            "length": lambda trial: f"{trial.cable_m or 0:g} m",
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
            "distance": lambda trial: _NONE if trial.distance is None else f"{trial.distance:.3f}",
        },
    ),
    "validate": (
        "The trials",
        {"method": contender} | _LOAD | {"MSE": lambda trial: show_mse(trial.mse_ns2)},
    ),
    **dict.fromkeys(["throughput", "driver", "pages", "numa"], ("The trials", _COUNTS)),
    "patterns": (
        "Latency of the device",
        {"load": lambda trial: f"{trial.load or 0:g}", "pattern": _LOAD["pattern"]}
        | {"theory": lambda trial: _time(trial.theory_ns)}
        | _LATENCY,
    ),
}


def by_experiment(trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    names = dict.fromkeys(trial.experiment for trial in trials)
    return {name: [trial for trial in trials if trial.experiment == name] for name in names}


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
        [str(trial.number), _share(tail.touched, trial.latency_ns)]
        + [
            _of(one, field)
            for field in ("p99_9", "max")
            for one in (trial.latency_ns, tail.untouched_ns)
        ]
        + [f"{tail.slowest_touched} of {tail.slowest}", tail.origin]
        for trial in trials
        if (tail := trial.tail)
    ]
    header = ["#", "touched", "p99.9", "without", "max", "without", "of the slowest", "origin"]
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


def _trial_table(trials: Sequence[Trial]) -> Table:
    title, columns = _EXPERIMENTS.get(
        trials[0].experiment, (trials[0].experiment, _LOAD | _LATENCY)
    )
    columns = (
        {"#": lambda trial: str(trial.number)}
        | columns
        | {f"{name}/s": partial(_observed, name) for name in trials[0].observed}
        | {"verdict": lambda trial: "valid" if trial.valid else "NOT VALID"}
    )
    sources = ", ".join(dict.fromkeys(trial.source for trial in trials))
    remarks = [f"Trial {trial.number}: {reason}" for trial in trials for reason in trial.reasons]
    remarks += dict.fromkeys(remark for trial in trials for remark in _method_remarks(trial))
    rows = [[show(trial) for show in columns.values()] for trial in trials]
    return Table(f"{title} ({sources})", list(columns), rows, remarks)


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
    counts = [trial.packets.to_dict() for trial in trials]
    header = ["#", "experiment", "seed", *(name.partition("_")[0] for name in counts[0]), "late"]
    rows = [
        [str(trial.number), trial.experiment, str(trial.seed)]
        + [f"{count:,}" for count in [*packets.values(), trial.late]]
        for trial, packets in zip(trials, counts, strict=True)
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
