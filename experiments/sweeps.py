"""Goes through an experiment's points: again and again if asked, and with the time that is left."""

import time
from collections.abc import Iterable, Iterator
from random import Random
from typing import TypeVar

from .lab import Lab

Point = TypeVar("Point")


def sweep(lab: Lab, points: Iterable[Point]) -> Iterator[Point]:
    """Repeats are each in another order, so that a drift of the lab favours no point."""
    points = list(points)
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
