"""The tables that an experiment concludes. A column's unit is the end of its name."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, Self

from pydantic import model_validator

from ...schema.model import Record
from ...schema.quantities import show_bps, show_pps, show_time
from ...schema.source import Source
from ...schema.table import NO_VALUE

Row = dict[str, Any]

_SHOW_BY_UNIT: dict[str, Callable[[float], str]] = {
    "_ns": show_time,
    "_pps": lambda pps: show_pps(pps, 5),
    "_bps": show_bps,
    "_ns2": lambda value: f"{value:.3g} ns²",
    "_percent": lambda value: f"{value:.4g} %",
}
# The columns that a row's `is_lower_bound` is about.
_BOUNDED = {"throughput_pps", "layer_1_bps", "frames"}
# A search that fails at its lowest rate has only the second.
_THROUGHPUT_COLUMNS = {"throughput_pps", "fails_at_pps"}
_KEYS_OF_FORMAT_1 = ("frame_size", "loss_goal")
_TESTER_LIMITS_OF_FORMAT_1 = ("the generator", "the receiver", "the trial's length")


class SummaryKind(StrEnum):
    RESULTS = "results"
    THROUGHPUT = "throughput"
    """Results with a throughput, which comparisons take."""
    REPEATS = "repeats"
    """The means across repeats, which gaplab adds to any experiment."""


class Plot(Record):
    x: str | None
    """None: a bar for each row."""
    y: str
    series: list[str] = []


class Summary(Record):
    """What an experiment concludes from its trials."""

    experiment: str
    title: str
    source: Source
    rows: list[Row]
    remarks: list[str]
    plot: Plot | None = None
    kind: SummaryKind = SummaryKind.RESULTS
    key_columns: list[str] = []
    """Those that name a row, by which a comparison pairs it."""

    @model_validator(mode="after")
    def _note_throughput(self) -> Self:
        has_throughput = any(_THROUGHPUT_COLUMNS & row.keys() for row in self.rows)
        if self.kind == SummaryKind.RESULTS and has_throughput:
            self.kind = SummaryKind.THROUGHPUT
        return self


def summary_from(stored: dict[str, Any]) -> Summary:
    """Run format 1 has only words for a summary's kind, and for a lower bound."""
    summary = Summary.model_validate(stored)
    if "kind" not in stored:
        if summary.title == "Across repeats":
            summary.kind = SummaryKind.REPEATS
        if summary.experiment == "throughput" and summary.kind == SummaryKind.THROUGHPUT:
            summary.key_columns = [name for name in summary.rows[0] if name in _KEYS_OF_FORMAT_1]
        for row in summary.rows:
            if "limited_by" in row:
                by_tester = [name in str(row["limited_by"]) for name in _TESTER_LIMITS_OF_FORMAT_1]
                row.setdefault("is_lower_bound", any(by_tester))
    return summary


def is_lower_bound(row: Row, column: str = "throughput_pps") -> bool:
    """Whether the tester was the limit, so that the device may do more."""
    return column in _BOUNDED and bool(row.get("is_lower_bound"))


def unit_suffix(column: str) -> str:
    """Such as `_ns`, or nothing."""
    return next((suffix for suffix in _SHOW_BY_UNIT if column.endswith(suffix)), "")


def heading(column: str) -> str:
    return (
        column.removesuffix(unit_suffix(column))
        .replace("_per_s", " a second")
        .replace("_", " ")
        .replace("iotlb", "IOTLB")
        .replace("iommu", "IOMMU")
    )


def cell(column: str, value: Any) -> str:
    if value is None:
        return NO_VALUE
    if isinstance(value, dict) and value.keys() == {"value", "uncertainty"}:
        rounded = float(f"{value['uncertainty']:.2g}")
        return f"{cell(column, value['value'])} ± {cell(column, rounded)}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return str(value)
    if suffix := unit_suffix(column):
        return _SHOW_BY_UNIT[suffix](value)
    if value % 1 == 0:
        return f"{value:.6g}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
