"""The Rust code of `analysis/native`. It raises `InputError` and `GaplabError`."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

BATCHES: int

# Captures and tables to analyse. `progress` gets the number of packets so far.
def survey(
    paths: list[Path], question: Mapping[str, object], progress: Callable[[int], None]
) -> dict[str, Any]: ...
def match_files(
    paths: list[Path], question: Mapping[str, object], progress: Callable[[int], None]
) -> dict[str, Any]: ...
def intended_gaps(load: Mapping[str, object], wire_ns: float, count: int) -> array[float]: ...
def uncertainty_of_mean(batch_means: list[float]) -> float: ...

# A trial's stored samples.
def trial_latencies(
    path: Path, options: Mapping[str, object]
) -> tuple[dict[str, Any], list[array[int]]] | None: ...
def attribute_each(path: Path, options: Mapping[str, object]) -> tuple[array[int], array[int]]: ...
def estimate_loopback(path: Path, step_ns: float) -> dict[str, Any]: ...
def merge_by_arrival(parts: list[Path], whole: Path) -> None: ...
def forget_departures(path: Path) -> None: ...

# Small tables, which are read whole.
class Column:
    @property
    def name(self) -> str:
        """In lower case; empty if the table has no header."""
    def counts_rows(self) -> bool:
        """Whether its values are 1, 2, 3 and so on."""
    def has_unit_in(self, scales: dict[str, float]) -> bool: ...
    def scaled(self, scales: dict[str, float]) -> list[float]:
        """Each value times the scale of its unit: its cell's, or the header's, or else 1."""

def read_columns(path: Path, text: str, at_least: int, wanted: Sequence[str]) -> list[Column]: ...
def time_units() -> dict[str, float]:
    """The nanoseconds of each unit from picoseconds to seconds, by each of its names."""
