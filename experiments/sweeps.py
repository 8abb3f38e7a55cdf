"""Goes through an experiment's points: again and again if asked, and with the time that is left."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from random import Random
from typing import TypeVar

from ..analysis.statistics.intervals import student_t
from ..analysis.statistics.labels import labels_of
from ..analysis.statistics.measures import shared_uncertainty_ns
from ..analysis.statistics.names import contender, stamps_name
from ..analysis.statistics.percentiles import supported
from ..analysis.statistics.points import points_of, varying
from ..schema.trial import Trial
from .lab import Lab
from .parameters import MOST_POINTS, too_many_points

Point = TypeVar("Point")


@contextmanager
def once(lab: Lab) -> Iterator[None]:
    """For a step on the way, which is not repeated and leaves the sweep around it as it was."""
    around = (lab.repeats, lab.repeat, lab.progress.context)
    lab.repeats = 1
    try:
        yield
    finally:
        lab.repeats, lab.repeat, lab.progress.context = around


def sweep(lab: Lab, points: Iterable[Point]) -> Iterator[Point]:
    """Repeats are each in another order, so that a drift of the lab favours no point."""
    if len(points := list(islice(points, MOST_POINTS + 1))) > MOST_POINTS:
        raise too_many_points()
    around = (lab.repeat, lab.progress.context)
    try:
        yield from _repeated(lab, points)
    finally:
        lab.repeat, lab.progress.context = around


def _repeated(lab: Lab, points: Sequence[Point]) -> Iterator[Point]:
    total, took = lab.repeats * len(points), list[float]()
    for repeat in range(1, lab.repeats + 1):
        order = list(points)
        if lab.repeats > 1:
            Random(f"{lab.run.info.seed} order {repeat}").shuffle(order)
        for place, point in enumerate(order, (repeat - 1) * len(points)):
            left_s = (total - place) * sum(took) / len(took) if took else None
            left = "" if left_s is None else f", {left_s // 60:.0f}:{left_s % 60:02.0f} left"
            lab.repeat, lab.progress.context = repeat, f"[{place + 1}/{total}{left}] "
            start, trials = time.monotonic(), len(lab.run.trials)
            yield point
            # A point that a resumed run already has takes no time, and says nothing of the rest.
            if len(lab.run.trials) > trials:
                took.append(time.monotonic() - start)


_ACROSS_REPEATS: dict[str, Callable[[Trial], float | None]] = {
    "mean_latency_ns": lambda trial: supported(trial.latency_ns, "mean"),
    "p99_latency_ns": lambda trial: supported(trial.latency_ns, "p99"),
    "mse_ns2": lambda trial: trial.mse_ns2 if trial.precise is not None else None,
    "lost_percent": lambda trial: 100 * trial.packets.lost / max(1, trial.packets.sent),
}


def across(values: Sequence[float], shared: float = 0) -> dict[str, float] | float:
    """The mean of independent repeats, and from two on its 95 % interval.

    `shared` is an uncertainty that all have in common, such as their calibration's.
    """
    if len(values) == 1:
        return values[0]
    error = student_t(len(values) - 1) * statistics.stdev(values) / len(values) ** 0.5
    return {"value": statistics.fmean(values), "uncertainty": math.hypot(error, shared)}


def _repeats_row(repeats: Sequence[Trial], swept: set[str]) -> dict[str, object]:
    first = repeats[0]
    row: dict[str, object] = {"trials": " ".join(str(trial.number) for trial in repeats)}
    row |= first.model_dump(include={"pattern", "size", "rate_pps"}, exclude_none=True)
    others = {"method": contender(first), "path": first.path, "stamps": stamps_name(first)}
    row |= {name: value for name, value in others.items() if name in swept} | labels_of(repeats)
    for name, read in _ACROSS_REPEATS.items():
        if values := [value for trial in repeats if (value := read(trial)) is not None]:
            shared = shared_uncertainty_ns(repeats) if name.endswith("latency_ns") else 0
            row[name] = across(values, shared)
    return row


def _place(row: dict[str, object]) -> list[tuple[float, str]]:
    """By rate, and then by all else that was asked, with numbers in their order."""
    asked = [value for name, value in row.items() if name not in ("trials", *_ACROSS_REPEATS)]
    return [
        (value, "") if isinstance(value, int | float) else (0, str(value))
        for value in [row.get("rate_pps", 0), *asked]
    ]


def conclude_repeats(lab: Lab, experiment: str) -> None:
    trials = [
        trial
        for trial in lab.run.trials
        if trial.experiment == experiment and (trial.gaps_ns or trial.latency_ns)
    ]
    points = points_of(trials)
    swept = varying(points)
    rows = [
        _repeats_row(point.trials, swept)
        for point in points
        if len({trial.repeat for trial in point.trials}) > 1
    ]
    if not any(trial.packets.lost for point in points for trial in point.trials):
        for row in rows:
            del row["lost_percent"]
    if rows:
        lab.conclude(
            "Across repeats",
            sorted(rows, key=_place),
            "Each is a mean of the valid repeats, with its 95 % interval. A latency's includes the "
            "uncertainty of the stamps, and of any calibration.",
        )
