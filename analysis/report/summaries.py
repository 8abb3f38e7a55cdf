"""An experiment's summary as a table. A column's unit is the end of its name."""

from collections.abc import Callable
from typing import Any

from ...schema.quantities import show_bps, show_pps, show_time
from ..store.runs import Summary
from .tables import Table

_UNITS: dict[str, Callable[[float], str]] = {
    "_ns": show_time,
    "_pps": lambda pps: show_pps(pps, 5),
    "_bps": show_bps,
    "_ns2": lambda value: f"{value:.3g} ns²",
    "_percent": lambda value: f"{value:.4g} %",
}
_BOUNDED = {"throughput_pps", "layer_1_bps", "frames"}
# What `limited_by` says of the tester, in rows that have no `is_lower_bound`.
_TESTER_LIMITS = ("the generator", "the receiver", "the trial's length")


def is_lower_bound(row: dict[str, Any], column: str = "throughput_pps") -> bool:
    """Whether the tester was the limit, so that the device may do more."""
    by_tester = any(limit in str(row.get("limited_by")) for limit in _TESTER_LIMITS)
    return column in _BOUNDED and bool(row.get("is_lower_bound", by_tester))


def heading(column: str) -> str:
    unit = next((unit for unit in _UNITS if column.endswith(unit)), "")
    return (
        column.removesuffix(unit)
        .replace("_per_s", " a second")
        .replace("_", " ")
        .replace("iotlb", "IOTLB")
        .replace("iommu", "IOMMU")
    )


def cell(column: str, value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"value", "uncertainty"}:
        rounded = float(f"{value['uncertainty']:.2g}")
        return f"{cell(column, value['value'])} ± {cell(column, rounded)}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return "–" if value is None else str(value)
    show = next((show for unit, show in _UNITS.items() if column.endswith(unit)), None)
    return (
        show(value)
        if show
        else f"{value:,.0f}"
        if abs(value) >= 1000 and value % 1
        else f"{value:.6g}"
        if value % 1 == 0
        else f"{value:.3g}"
    )


def _row_cell(row: dict[str, Any], column: str) -> str:
    text = cell(column, value := row.get(column))
    return f"≥ {text}" if value is not None and is_lower_bound(row, column) else text


def summary_table(summary: Summary) -> Table:
    """Rows that could not be done share a numbered reason below."""
    names = dict.fromkeys(name for row in summary.rows for name in row)
    columns = [name for name in names if name not in ("not_done", "is_lower_bound")]
    reasons = list(dict.fromkeys(row["not_done"] for row in summary.rows if "not_done" in row))
    header = [*map(heading, columns)]
    rows = [[_row_cell(row, name) for name in columns] for row in summary.rows]
    if reasons:
        header.append("not done")
        for cells, row in zip(rows, summary.rows, strict=True):
            cells.append(f"({reasons.index(row['not_done']) + 1})" if "not_done" in row else "")
    remarks = [
        *(f"({place}) {reason}" for place, reason in enumerate(reasons, 1)),
        *summary.remarks,
    ]
    return Table(f"{summary.title} ({summary.source})", header, rows, remarks)
