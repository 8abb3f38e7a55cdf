"""Every distinct value of a sample with its count: all that a figure or a fit needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Histogram:
    picoseconds: Integers
    """Ascending. Of over 262,144 distinct values, neighbours share the highest one's bin."""
    counts: Integers
    grid_ns: float | None = None
    """The timestamps' step, where the file says it."""

    @staticmethod
    def from_columns(columns: Sequence[ArrayLike], grid_ns: float | None = None) -> "Histogram":
        picoseconds, counts = (np.asarray(column, np.int64) for column in columns)
        return Histogram(picoseconds, counts, grid_ns)

    @property
    def values_ns(self) -> Floats:
        return self.picoseconds / 1e3

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def step_ns(self) -> float:
        """The grid on which the values lie, as far as they show it."""
        if self.grid_ns:
            return self.grid_ns
        values = self.values_ns
        # Floats cannot tell the picoseconds of an hour apart.
        if len(values) < 2 or not np.diff(values).all():
            return 1.0
        # Timestamps are rounded to nanoseconds, so one grid point may show as two neighbours.
        common = self.counts * 200 >= self.counts.max()
        values, counts = values[common], self.counts[common]
        point = np.concatenate([[0], np.cumsum(np.diff(values) > 1)])
        centres = np.bincount(point, values * counts) / np.bincount(point, counts)
        if len(centres) < 2 or np.bincount(point).max() > 3:
            return float(np.diff(self.values_ns).min())
        distances = np.diff(centres)
        return float(distances.sum() / np.round(distances / distances.min()).sum())

    def absolute(self) -> "Histogram":
        sizes, places = np.unique(np.abs(self.picoseconds), return_inverse=True)
        return Histogram(sizes, np.bincount(places, self.counts).astype(np.int64))

    def quantile_ns(self, share: float) -> float:
        """For choosing a figure's range; results come from `Distribution`."""
        return float(self.values_ns[np.searchsorted(self.counts.cumsum(), share * self.total)])

    def binned(self, low_ns: float, high_ns: float, bins: int = 120) -> tuple[Floats, Floats]:
        """Edges, and each bin's share of all values. Every bin spans as many grid points."""
        step = self.step_ns
        width = max(1, np.ceil((high_ns - low_ns) / bins / step)) * step
        anchor = self.quantile_ns(0.5) - step / 2 - (round(width / step) // 2) * step
        first, last = np.floor((low_ns - anchor) / width), np.floor((high_ns - anchor) / width)
        edges = anchor + width * np.arange(first, last + 2)
        counts, _ = np.histogram(self.values_ns, edges, weights=self.counts)
        return edges, counts / self.total

    def tail(self, points: int = 600) -> tuple[Floats, Floats]:
        """Values and the share at or above each, thinned evenly on a linear and a log scale."""
        at_or_above = self.counts[::-1].cumsum()
        ranks = [np.geomspace(1, self.total, points // 2), np.linspace(1, self.total, points // 2)]
        kept = np.unique(np.searchsorted(at_or_above, np.concatenate(ranks).round()))[::-1]
        return self.values_ns[::-1][kept], at_or_above[kept] / self.total

    def cumulative(self, points: int = 600) -> tuple[Floats, Floats]:
        """Values and the share at or below each, thinned evenly."""
        at_or_below = self.counts.cumsum()
        kept = np.unique(np.searchsorted(at_or_below, np.linspace(1, self.total, points).round()))
        return self.values_ns[kept], at_or_below[kept] / self.total

    def distance_from(self, reference_ns: Floats) -> float:
        """Kolmogorov–Smirnov. A difference within the timestamps' step does not count."""
        reference, values, step = np.sort(reference_ns), self.values_ns, self.step_ns
        after = self.counts.cumsum() / self.total
        before = after - self.counts / self.total
        at_most = np.searchsorted(reference, values + step, "right") / len(reference)
        below = np.searchsorted(reference, values - step, "left") / len(reference)
        return float(max(0, (after - at_most).max(), (below - before).max()))
