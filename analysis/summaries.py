"""An experiment's summary as a table. A column's unit is the end of its name."""

from collections.abc import Callable
from typing import Any

from ..schema.quantities import show_bps, show_pps, show_time
from .runs import Summary
from .tables import Table

_UNITS: dict[str, Callable[[float], str]] = {
    "_ns": show_time,
    "_pps": lambda pps: show_pps(pps, 5),
    "_bps": show_bps,
    "_ns2": lambda value: f"{value:.3g} ns²",
    "_percent": lambda value: f"{value:.4g} %",
}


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


def summary_table(summary: Summary) -> Table:
    """Rows that could not be done share a numbered reason below."""
    columns = list(
        dict.fromkeys(name for row in summary.rows for name in row if name != "not_done")
    )
    reasons = list(dict.fromkeys(row["not_done"] for row in summary.rows if "not_done" in row))
    rows = [
        [cell(name, row.get(name)) for name in columns]
        + [f"({reasons.index(row['not_done']) + 1})" if "not_done" in row else ""] * bool(reasons)
        for row in summary.rows
    ]
    header = [*map(heading, columns), *["not done"] * bool(reasons)]
    remarks = [
        *(f"({place}) {reason}" for place, reason in enumerate(reasons, 1)),
        *summary.remarks,
    ]
    return Table(f"{summary.title} ({summary.source})", header, rows, remarks)
