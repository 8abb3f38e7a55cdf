"""Saves figures on all cores. matplotlib holds Python's lock as it draws, so that takes processes."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from .figure import Figure

_Task = tuple[Path, Figure]


def _save_in_child(unclaimed: Iterator[_Task]) -> int:
    """A pool's workers would outlive a killed parent. This one ends with the figure at hand."""
    parent = os.getpid()
    if child := os.fork():
        return child
    try:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for stem, figure in unclaimed:
            figure.write(stem)
            if os.getppid() != parent:
                break
        os._exit(0)
    finally:
        os._exit(1)


def _has_succeeded(child: int) -> bool:
    try:
        return os.waitpid(child, 0)[1] == 0
    except ChildProcessError:
        # A program that ignores SIGCHLD is never told.
        return False


def save_all(figures: dict[Path, Figure]) -> None:
    # A lock that another thread holds, as in a notebook, would stay held in a child.
    cores = len(os.sched_getaffinity(0)) if threading.active_count() == 1 else 1
    stems = sorted(figures, key=lambda stem: len(figures[stem].chart.panels), reverse=True)
    tasks = [(stem, figures[stem]) for stem in stems]
    children: list[int] = []
    # The processes share their place in this file, so each ticket is read once.
    with tempfile.TemporaryFile(buffering=0) as tickets:
        tickets.write(b"".join(place.to_bytes(4) for place in range(len(tasks))))
        tickets.seek(0)
        unclaimed = (tasks[int.from_bytes(ticket)] for ticket in iter(lambda: tickets.read(4), b""))
        try:
            children.extend(_save_in_child(unclaimed) for _ in range(min(cores, len(tasks)) - 1))
            for stem, figure in unclaimed:
                figure.write(stem)
        finally:
            tickets.seek(0, os.SEEK_END)
            successes = [_has_succeeded(child) for child in children]
    if not all(successes):
        # A child's error is lost, so all is saved again here, where it is raised.
        for stem, figure in tasks:
            figure.write(stem)
