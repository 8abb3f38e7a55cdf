"""The summary that `--repeats` adds to any experiment: each point's means across its repeats."""

from collections.abc import Callable, Sequence

from ..analysis.statistics.labels import labels_of
from ..analysis.statistics.measures import shared_uncertainty_ns
from ..analysis.statistics.names import contender, stamps_name
from ..analysis.statistics.percentiles import supported
from ..analysis.statistics.points import points_of, varying
from ..analysis.store.runs import Run
from ..analysis.store.summaries import Row, Summary, SummaryKind
from ..schema.enums import Purpose
from ..schema.trial import Trial
from .sweeps import across

_LATENCIES: dict[str, Callable[[Trial], float | None]] = {
    "mean_latency_ns": lambda trial: supported(trial.latency_ns, "mean"),
    "p99_latency_ns": lambda trial: supported(trial.latency_ns, "p99"),
}
_RESULTS: dict[str, Callable[[Trial], float | None]] = _LATENCIES | {
    "mse_ns2": lambda trial: trial.mse_ns2 if trial.purpose == Purpose.GAPS else None,
    "lost_percent": lambda trial: 100 * trial.packets.lost / max(1, trial.packets.sent),
}


def _row(repeats: Sequence[Trial], swept: set[str]) -> Row:
    first = repeats[0]
    numbers = " ".join(str(trial.number) for trial in repeats)
    row: Row = {"trials": numbers, "pattern": first.pattern, "size": first.size}
    if first.rate_pps is not None:
        row["rate_pps"] = first.rate_pps
    others = {"method": contender(first), "path": first.path, "stamps": stamps_name(first)}
    row |= {name: value for name, value in others.items() if name in swept}
    row |= labels_of(first)
    for name, result_of in _RESULTS.items():
        values = [value for value in map(result_of, repeats) if value is not None]
        if values:
            row[name] = across(values, shared_uncertainty_ns(repeats) if name in _LATENCIES else 0)
    return row


def _sort_key(row: Row) -> list[tuple[float, str]]:
    """By rate, and then by all else that was asked, with numbers in their order."""
    asked = [value for name, value in row.items() if name not in ("trials", *_RESULTS)]
    return [
        (value, "") if isinstance(value, int | float) else (0, str(value))
        for value in [row.get("rate_pps", 0), *asked]
    ]


def summary_of_repeats(run: Run, experiment: str) -> Summary | None:
    """None if no point has valid trials in two repeats."""
    points = points_of(
        trial
        for trial in run.trials
        if trial.experiment == experiment and (trial.gaps_ns or trial.latency_ns)
    )
    swept = varying(points)
    rows = [
        _row(point.trials, swept)
        for point in points
        if len({trial.repeat for trial in point.trials}) > 1
    ]
    if not rows:
        return None
    if not any(trial.packets.lost for point in points for trial in point.trials):
        for row in rows:
            del row["lost_percent"]
    remark = (
        "Each is a mean of the valid repeats, with its 95 % interval. A latency's includes the "
        "uncertainty of the stamps, and of any calibration."
    )
    return Summary(
        experiment=experiment,
        title="Across repeats",
        source=run.source,
        rows=sorted(rows, key=_sort_key),
        remarks=[remark],
        kind=SummaryKind.REPEATS,
    )
