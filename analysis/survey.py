"""One pass of the native code over a capture or a trial's samples."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..schema.errors import InputError
from ..schema.model import Record
from ..schema.patterns import Pattern
from ..schema.quantities import wire_bits
from ..schema.source import Source
from ..schema.trial import Distribution
from . import _native

if TYPE_CHECKING:
    from .histogram import Floats, Histogram


@dataclass(frozen=True)
class Expected:
    """What the sender meant to do."""

    pattern: Pattern
    rate: float
    rate_unit: str = "pps"
    seed: int | None = None
    link_bps: int | None = None
    size: int | None = None

    def gaps(self, mean_ns: float, count: int = 200_000, seed: int = 0) -> "Floats":
        """A draw from the pattern, in order, with frames that would overlap queued."""
        import numpy as np

        wire_ns = wire_bits(self.size) / self.link_bps * 1e9 if self.size and self.link_bps else 0
        load = json.dumps(self.pattern.load(1e9 / mean_ns, seed))
        return np.frombuffer(_native.intended_gaps(load, wire_ns, count))


class Counts(Record):
    received: int
    duplicates: int
    reordered: int
    stale: int


class Fit(Record):
    mse_ns2: float
    micro_bursts: int
    gap_error_ns: Distribution


class Series(Record):
    packets: int
    source: Source | None
    counts: Counts | None
    missing: int
    rate_pps: float | None
    rate_error: float | None
    mean_intended_gap_ns: float | None
    gaps_ns: Distribution | None
    gaps_left_out: int
    negative_gaps: int
    latency_ns: Distribution | None
    has_departures: bool
    negative_latencies: int
    fit: Fit | None


class Survey(Record):
    format: str
    resolution_ns: float
    cut_short: bool
    packets: int
    untimed: int
    fillers: int
    warm_up: int
    interfaces: int
    trials: int
    interface: int | None
    series: Series | None
    pairs: dict[str, bytes]

    def histogram(self, name: str) -> "Histogram":
        """Of `gaps`, `latency` or `gap_errors`."""
        # Importing numpy takes longer than analysing a small file.
        from .histogram import Histogram

        return Histogram.from_pairs(self.pairs[name])

    def distance_from(self, expected: Expected) -> float | None:
        """Kolmogorov–Smirnov, between the gaps and a large draw from a random pattern."""
        mean_ns = self.series and self.series.gaps_ns and self.series.mean_intended_gap_ns
        if not mean_ns or not expected.pattern.is_random:
            return None
        return self.histogram("gaps").distance_from(expected.gaps(mean_ns))


def survey(
    path: Path,
    expected: Expected | None = None,
    *,
    offset_ns: float = 0,
    interface: int | None = None,
    ignore_probes: bool = False,
    on_bytes: Callable[[int], None] = lambda _: None,
) -> Survey:
    question = {
        "interface": interface,
        "ignore_probes": ignore_probes,
        "offset_ns": offset_ns,
        "expected": expected
        and {
            "load": expected.pattern.load(expected.rate, expected.seed or 0),
            "rate_unit": expected.rate_unit,
            "seed_known": expected.seed is not None,
            "link_bps": expected.link_bps,
            "size": expected.size,
        },
    }
    try:
        answer, pairs = _native.survey(path, json.dumps(question), on_bytes)
    except ValueError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error}.") from None
    names = ["gaps", "latency", "gap_errors"]
    return Survey(**json.loads(answer), pairs=dict(zip(names, pairs, strict=False)))
