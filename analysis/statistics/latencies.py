"""The native code's passes over the latencies of a stored trial, in constant memory."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ...schema.errors import GaplabError, InputError
from ...schema.model import Record
from ...schema.statistics import Distribution, Estimate
from .. import _native
from .histogram import Histogram

_MOVED_BY_AN_OFFSET = ("min", "p50", "p90", "p99", "p99_9", "p99_99", "p99_999", "max")


class FlowLatencies(Record):
    measured: Distribution
    least: Distribution
    """Of each latency less the most that the tester could have added to it."""


class Latencies(FlowLatencies):
    """Of one direction, with no offset taken off."""

    untouched: Distribution | None
    mean: Estimate | None
    negative: int
    """Once the offset is taken off."""
    slowest: int
    slowest_touched: int
    flows: list[FlowLatencies | None]
    """Empty for fewer than two."""
    step_ns: float


@contextmanager
def native_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise GaplabError(f"{error}.") from None


def analyse_latencies(file: Path, options: Mapping[str, object]) -> Latencies | None:
    """None if no sample has a latency."""
    with native_errors():
        found = _native.trial_latencies(file, json.dumps(options))
    if not found:
        return None
    figures, histogram = found
    return Latencies(**json.loads(figures), step_ns=Histogram.from_pairs(histogram).step_ns)


def less_offset(latencies: Distribution, offset: Estimate | None) -> Distribution:
    """The offset counts in whole picoseconds, as the samples do."""
    if not offset:
        return latencies
    offset_ns = round(offset.value, 3)
    moved = {name: round(getattr(latencies, name) - offset_ns, 3) for name in _MOVED_BY_AN_OFFSET}
    return latencies.model_copy(update=moved | {"mean": latencies.mean - offset_ns})
