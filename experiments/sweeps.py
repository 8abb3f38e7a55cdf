"""Goes through an experiment's points: again and again if asked, and with the time that is left."""

import math
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from random import Random
from typing import TypeVar

from ..analysis.statistics.intervals import student_t
from .parameters import MOST_POINTS, too_many_points
from .trials.pipeline import TrialRunner

Point = TypeVar("Point")


@contextmanager
def once(lab: TrialRunner) -> Iterator[None]:
    """For a step on the way, which is not repeated and leaves the sweep around it as it was."""
    around = (lab.repeats, lab.repeat, lab.progress.context)
    lab.repeats = 1
    try:
        yield
    finally:
        lab.repeats, lab.repeat, lab.progress.context = around


def sweep(lab: TrialRunner, points: Iterable[Point]) -> Iterator[Point]:
    """Repeats are each in another order, so that a drift of the lab favours no point."""
    points = list(islice(points, MOST_POINTS + 1))
    if len(points) > MOST_POINTS:
        raise too_many_points()
    around = (lab.repeat, lab.progress.context)
    try:
        yield from _repeated(lab, points)
    finally:
        lab.repeat, lab.progress.context = around


def _progress_text(done: int, total: int, durations_s: Sequence[float]) -> str:
    if not durations_s:
        return f"[{done + 1}/{total}] "
    minutes, seconds = divmod(round((total - done) * statistics.fmean(durations_s)), 60)
    return f"[{done + 1}/{total}, {minutes}:{seconds:02} left] "


def _repeated(lab: TrialRunner, points: Sequence[Point]) -> Iterator[Point]:
    total = lab.repeats * len(points)
    durations_s: list[float] = []
    for repeat in range(1, lab.repeats + 1):
        order = list(points)
        if lab.repeats > 1:
            Random(f"{lab.run.info.seed} order {repeat}").shuffle(order)
        for done, point in enumerate(order, (repeat - 1) * len(points)):
            lab.repeat, lab.progress.context = repeat, _progress_text(done, total, durations_s)
            start, trials_before = time.monotonic(), len(lab.run.trials)
            yield point
            # A point that a resumed run already has takes no time, and says nothing of the rest.
            if len(lab.run.trials) > trials_before:
                durations_s.append(time.monotonic() - start)


def across(values: Sequence[float], shared: float = 0) -> dict[str, float] | float:
    """The mean of independent repeats, and from two on its 95 % interval.

    `shared` is an uncertainty that all have in common, such as their calibration's.
    """
    if len(values) == 1:
        return values[0]
    error = student_t(len(values) - 1) * statistics.stdev(values) / len(values) ** 0.5
    return {"value": statistics.fmean(values), "uncertainty": math.hypot(error, shared)}
