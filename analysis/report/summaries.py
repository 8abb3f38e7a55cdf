"""An experiment's summary as a table, and as a chart of one of its columns against another."""

from typing import Any

import numpy as np

from ...schema.table import Table
from ..statistics.histogram import Floats
from ..store.charts import Axis, Bars, Chart, Line, Marker, Panel, Series
from ..store.presentations import Section
from ..store.summaries import Plot, Row, Summary, cell, heading, is_lower_bound, unit_suffix

_UNITS = {"_pps": "pps", "_ns": "ns", "_percent": "%", "_bps": "bit/s", "_ns2": "ns²"}
# Numbers that span such a factor get a log axis.
_LOG_SPAN = 30
# Triangles would be taken for lower bounds.
_MARKERS: list[Marker] = ["circle", "square", "diamond", "triangle-down"]


def _row_cell(row: Row, column: str) -> str:
    value = row.get(column)
    is_bound = value is not None and is_lower_bound(row, column)
    return f"≥ {cell(column, value)}" if is_bound else cell(column, value)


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
    remarks = [f"({number}) {reason}" for number, reason in enumerate(reasons, 1)]
    return Table(f"{summary.title} ({summary.source})", header, rows, remarks + summary.remarks)


def _value(entry: Any) -> Any:
    return entry.get("value") if isinstance(entry, dict) else entry


def _uncertainty(entry: Any) -> Any:
    return entry.get("uncertainty") if isinstance(entry, dict) else 0


def _is_number(entry: Any) -> bool:
    parts = [_value(entry), _uncertainty(entry)]
    return all(isinstance(part, int | float) and abs(part) < 1e100 for part in parts)


def _axis_label(column: str, unit: str | None = None) -> str:
    unit = unit or _UNITS.get(unit_suffix(column))
    return f"{heading(column)} [{unit}]" if unit else heading(column)


def _scale(column: str, rows: list[Row]) -> tuple[float, str | None]:
    match unit_suffix(column):
        case "_pps" if max(_value(row[column]) for row in rows) < 1e6:
            return 1e3, "kpps"
        case "_pps":
            return 1e6, "Mpps"
        case "_ns":
            return 1e3, "µs"
    return 1, None


def _with_errors(rows: list[Row], column: str, scale: float = 1) -> tuple[Floats, Floats | None]:
    values = np.array([_value(row[column]) for row in rows], dtype=float)
    errors = np.array([_uncertainty(row[column]) for row in rows], dtype=float)
    return values / scale, abs(errors) / scale if errors.any() else None


def _curves(
    groups: dict[str, list[Row]], x_column: str, y_column: str, scale: float
) -> tuple[Axis, list[Series]]:
    lines: list[Series] = []
    for index, (name, rows) in enumerate(groups.items()):
        rows = sorted(rows, key=lambda row: _value(row[x_column]))
        x, x_errors = _with_errors(rows, x_column)
        y, y_errors = _with_errors(rows, y_column, scale)
        line = Line(
            name,
            x,
            y,
            x_errors=x_errors,
            y_errors=y_errors,
            lower_bounds=[is_lower_bound(row, y_column) for row in rows],
            marker=_MARKERS[index % len(_MARKERS)],
            stroke="solid" if len(set(x)) == len(x) else None,
        )
        lines.append(line)
    places = {_value(row[x_column]) for rows in groups.values() for row in rows}
    is_wide = len(places) > 2 and 0 < _LOG_SPAN * min(places) <= max(places)
    return Axis(_axis_label(x_column), log=is_wide), lines


def _bars(groups: dict[str, list[Row]], plot: Plot, scale: float) -> tuple[Axis, list[Series]]:
    """With no column for x, a bar is named by the whole numbers of its row."""
    first_row = next(iter(groups.values()))[0]
    labels = [
        name
        for name, value in first_row.items()
        if isinstance(value, int) and name != "is_lower_bound"
    ]

    def category(row: Row) -> str:
        if plot.x:
            return cell(plot.x, row.get(plot.x))
        return "\n".join(str(row.get(name)) for name in labels)

    bars: list[Series] = []
    for name, rows in groups.items():
        y, y_errors = _with_errors(rows, plot.y, scale)
        bounds = [is_lower_bound(row, plot.y) for row in rows]
        bars.append(Bars(name, [*map(category, rows)], y, y_errors=y_errors, lower_bounds=bounds))
    return Axis(heading(plot.x) if plot.x else f"{', '.join(labels)}, from the top"), bars


def _charts(summary: Summary, plot: Plot) -> list[Chart]:
    rows = [row for row in summary.rows if _is_number(row.get(plot.y))]
    if not rows:
        return []
    groups: dict[str, list[Row]] = {}
    for row in rows:
        parts = [f"{heading(column)} {cell(column, row.get(column))}" for column in plot.series]
        groups.setdefault(", ".join(parts) or heading(plot.y), []).append(row)
    scale, unit = _scale(plot.y, rows)
    y_axis = Axis(_axis_label(plot.y, unit))
    places = [row.get(plot.x or "") for row in rows]
    if plot.x and all(_is_number(place) and not isinstance(place, bool) for place in places):
        x_axis, series = _curves(groups, plot.x, plot.y, scale)
        y_axis.includes_zero, y_axis.margin = True, 0.1
    else:
        x_axis, series = _bars(groups, plot, scale)
    has_bounds = any(is_lower_bound(row, plot.y) for row in rows)
    panel = Panel(x_axis, y_axis, series, small_legend=True)
    if len(groups) > 1 or has_bounds:
        panel.legend = "beside"
    caption = f"{summary.title}."
    if any(_uncertainty(row[plot.y]) for row in rows):
        caption += " Error bars are 95 % intervals."
    if has_bounds:
        caption += " A triangle marks a lower bound, where the tester was the limit."
    return [Chart(summary.title.lower(), caption, summary.source, [panel], panel_inches=2.8)]


def summary_section(summary: Summary) -> Section:
    charts = _charts(summary, summary.plot) if summary.plot else []
    return Section(summary_table(summary), figures=charts)
