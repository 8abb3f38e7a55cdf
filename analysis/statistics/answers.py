"""Asks the native code about files, and holds what all of its answers have in common."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ...schema.model import Record
from ...schema.progress import Progress
from ...schema.quantities import show_time
from ...schema.statistics import Distribution, Interval

if TYPE_CHECKING:
    from .histogram import Floats, Histogram

OnPackets = Callable[[int], None]


class Periodic(Record):
    """A disturbance that comes back at a fixed period."""

    period_ns: float
    size_ns: float
    events: int


class Quantity(Record):
    distribution: Distribution
    negative: int
    is_in_microseconds: bool
    intervals: dict[str, Interval] | None
    periodic: Periodic | None


class FileFacts(Record):
    format: str
    resolution_ns: float
    cut_short: bool
    dropped: int
    stamps: str | None
    remarks: list[str]
    wrap_ns: float | None
    likely_id: str | None

    def notes(self) -> Iterator[str]:
        if self.cut_short:
            yield "The file ends in the middle of a packet; all before that is analysed."
        if self.dropped:
            yield (
                f"The file says that its capture dropped {self.dropped:,} packets, which pass for "
                "loss or for long gaps."
            )
        if self.wrap_ns:
            yield f"Its times wrap every {show_time(self.wrap_ns)}, so a longer pause looks shorter."
        yield from self.remarks


class Answer(Record):
    files: list[FileFacts]
    interrupted: bool
    arrays: dict[str, list[Any]]
    """Tables, with an `array.array` for each column."""

    @property
    def resolution_ns(self) -> float:
        return max(file.resolution_ns for file in self.files)

    def set_resolution(self, step_ns: float | None) -> None:
        for file in self.files:
            file.resolution_ns = step_ns or file.resolution_ns

    def histogram(self, name: str) -> "Histogram":
        """Of `gaps`, `gap_errors`, `latency` or `ipdv`."""
        # Importing numpy takes longer than analysing a small file.
        from .histogram import Histogram

        # A file in nanoseconds may hide a coarser grid, and errors from a schedule lie on none.
        grid_ns = self.resolution_ns if self.resolution_ns > 1 and name != "gap_errors" else None
        return Histogram.from_columns(self.arrays.get(f"{name}.histogram", [[], []]), grid_ns)

    def _columns(self, key: str, count: int) -> "Floats":
        import numpy as np

        return np.array(self.arrays[key]) if key in self.arrays else np.empty((count, 0))

    def course(self, name: str) -> "Floats":
        """The start, count, minimum, mean and maximum of up to 2,048 consecutive stretches."""
        return self._columns(f"{name}.course", 5)

    def samples(self, name: str) -> "Floats":
        """The times and the values, if they were asked for."""
        return self._columns(f"{name}.samples", 2)


A = TypeVar("A", bound=Answer)


def ask(
    function: Callable[[list[Path], Mapping[str, object], OnPackets], dict[str, Any]],
    paths: list[Path],
    question: Mapping[str, object],
    kind: type[A],
    on_packets: OnPackets | None,
) -> A:
    answer = kind(**function(paths, question, on_packets or (lambda _: None)))
    if answer.interrupted and not on_packets:
        raise KeyboardInterrupt
    return answer


@contextmanager
def watching(name: str, quiet: bool) -> Iterator[OnPackets]:
    """Shows progress, from the first report on, so that small files show none."""
    with Progress(quiet) as progress:
        begun = False

        def show(packets: int) -> None:
            nonlocal begun
            progress.begin("" if begun else f"Reading {name}")
            progress.update(f"{packets:,} packets")
            begun = True

        yield show
