"""One pass of the native code over a capture or a trial's samples."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..schema.errors import InputError
from ..schema.model import Record
from ..schema.patterns import Pattern
from ..schema.source import Source
from ..schema.trial import Distribution
from . import _native

if TYPE_CHECKING:
    from .histogram import Histogram


@dataclass(frozen=True)
class Expected:
    """What the sender meant to do."""

    pattern: Pattern
    rate: float
    rate_unit: str = "pps"
    seed: int | None = None
    link_bps: int | None = None
    size: int | None = None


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
    negative_latencies: int
    fit: Fit | None


class Survey(Record):
    format: str
    resolution_ns: float
    cut_short: bool
    packets: int
    untimed: int
    bad_fcs: int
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
