"""Goes through an experiment's points: again and again if asked, and with the time that is left."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from random import Random
from typing import TypeVar

from ..analysis.intervals import student_t
from ..schema.trial import Trial
from .lab import Lab
from .parameters import MOST_POINTS, too_many_points

Point = TypeVar("Point")


@contextmanager
def once(lab: Lab) -> Iterator[None]:
    """For a step on the way, which is not repeated and leaves the sweep around it as it was."""
    around = (lab.repeats, lab.repeat, lab.progress.context)
    lab.repeats = 1
    yield
    lab.repeats, lab.repeat, lab.progress.context = around


def sweep(lab: Lab, points: Iterable[Point]) -> Iterator[Point]:
    """Repeats are each in another order, so that a drift of the lab favours no point."""
    if len(points := list(islice(points, MOST_POINTS + 1))) > MOST_POINTS:
        raise too_many_points()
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
    lab.repeat, lab.progress.context = 1, ""


_ACROSS_REPEATS: dict[str, Callable[[Trial], float | None]] = {
    "mean_latency_ns": lambda trial: getattr(trial.latency_ns, "mean", None),
    "p99_latency_ns": lambda trial: getattr(trial.latency_ns, "p99", None),
    "mse_ns2": lambda trial: trial.mse_ns2 if trial.precise is not None else None,
}


def across(values: Sequence[float]) -> dict[str, float] | float:
    """The mean of independent repeats, and from two on its 95 % interval."""
    if len(values) == 1:
        return values[0]
    error = student_t(len(values) - 1) * statistics.stdev(values) / len(values) ** 0.5
    return {"value": statistics.fmean(values), "uncertainty": float(error)}


def conclude_repeats(lab: Lab, experiment: str) -> None:
    groups: dict[str, dict[int, Trial]] = {}
    for trial in lab.run.trials:
        if trial.valid and trial.experiment == experiment and trial.gaps_ns and not trial.searching:
            groups.setdefault(trial.key, {})[trial.repeat] = trial
    rows = []
    for repeats in (list(group.values()) for group in groups.values() if len(group) > 1):
        first = repeats[0]
        row: dict[str, object] = {"trials": " ".join(str(trial.number) for trial in repeats)}
        row |= first.model_dump(include={"pattern", "size", "rate_pps", "load"}, exclude_none=True)
        for name, read in _ACROSS_REPEATS.items():
            if values := [value for trial in repeats if (value := read(trial)) is not None]:
                row[name] = across(values)
        rows.append(row)
    if rows:
        rows.sort(key=lambda row: (row.get("rate_pps", 0), row["pattern"]))
        lab.conclude(
            "Across repeats", rows, "Each is a mean of the valid repeats, with its 95 % interval."
        )
