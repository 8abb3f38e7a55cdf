"""An experiment's summary as a table. A column's unit is the end of its name."""

from typing import Any

from ...schema.table import Table
from ..store.summaries import Summary, cell, heading, is_lower_bound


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
