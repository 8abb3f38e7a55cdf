"""The figure of an experiment's summary: one of its columns against another."""

import re
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.markers import CARETUPBASE
from numpy.typing import NDArray

from ..statistics.histogram import Floats
from ..store.summaries import Plot, Summary, cell, heading, is_lower_bound
from .figure import Figure, as_label, new_figure, plain

_UNITS = {"_pps": "pps", "_ns": "ns", "_percent": "%", "_bps": "bit/s", "_ns2": "ns²"}
_SCALES = {"_pps": (1e6, "Mpps"), "_ns": (1e3, "µs")}
# Numbers that span such a factor get a log axis.
_LOG_SPAN = 30
_LOWER_BOUND = "lower bound"

Row = dict[str, Any]


def _parts(value: Any) -> tuple[float, float]:
    return (value["value"], value["uncertainty"]) if isinstance(value, dict) else (value, 0)


def _is_number(value: Any) -> bool:
    parts = map(value.get, ["value", "uncertainty"]) if isinstance(value, dict) else [value]
    return all(isinstance(part, int | float) and abs(part) < 1e100 for part in parts)


def _axis_label(column: str, unit: str | None = None) -> str:
    unit = unit or next((unit for end, unit in _UNITS.items() if column.endswith(end)), None)
    return f"{heading(column)} [{unit}]" if unit else heading(column)


def _scale(column: str, rows: list[Row]) -> tuple[float, str | None]:
    if column.endswith("_pps") and max(_parts(row[column])[0] for row in rows) < 1e6:
        return 1e3, "kpps"
    return next((scale for end, scale in _SCALES.items() if column.endswith(end)), (1, None))


def _values(rows: list[Row], column: str, scale: float) -> tuple[Floats, Floats | None]:
    values, errors = np.array([_parts(row[column]) for row in rows], dtype=float).T / scale
    return values, abs(errors) if errors.any() else None


def _mark_bounds(
    figure: Figure, name: str, places: NDArray[Any], x: Floats, y: Floats, are_bounds: list[bool]
) -> None:
    """`places` are for the CSV file what `x` is for the drawing."""
    (panel,) = figure.panels
    if any(are_bounds):
        figure.keep(panel, f"{name}, {_LOWER_BOUND}", places[are_bounds], y[are_bounds])
        is_named = _LOWER_BOUND in panel.get_legend_handles_labels()[1]
        # A triangle that stands on the value, and points to where the truth lies.
        style: dict[str, Any] = {
            "marker": CARETUPBASE,
            "markersize": 8,
            "color": "black",
            "linestyle": "none",
        }
        panel.plot(x[are_bounds], y[are_bounds], label=None if is_named else _LOWER_BOUND, **style)


def _curves(
    figure: Figure, series: dict[str, list[Row]], across: str, up: str, scale: float
) -> None:
    (panel,) = figure.panels
    for (name, rows), marker in zip(series.items(), cycle("osDv")):
        rows = sorted(rows, key=lambda row: _parts(row[across]))
        (x, x_errors), (y, errors) = _values(rows, across, 1), _values(rows, up, scale)
        line = "-" if len(set(x)) == len(x) else ""
        panel.errorbar(x, y, errors, x_errors, fmt=marker + line, label=as_label(name))
        figure.keep(panel, name, x, y, errors)
        _mark_bounds(figure, name, x, x, y, [is_lower_bound(row, up) for row in rows])
    places = {_parts(row[across])[0] for rows in series.values() for row in rows}
    if len(places) > 2 and 0 < _LOG_SPAN * min(places) <= max(places):
        panel.set_xscale("log")
    panel.set_xlabel(_axis_label(across))
    panel.update_datalim([(min(places), 0)])
    panel.margins(y=0.1)


def _bars(figure: Figure, series: dict[str, list[Row]], plot: Plot, scale: float) -> None:
    (panel,), first = figure.panels, next(iter(series.values()))[0]
    labels = [
        name for name, value in first.items() if isinstance(value, int) and name != "is_lower_bound"
    ]

    def place(row: Row) -> str:
        if plot.x:
            return cell(plot.x, row.get(plot.x))
        return "\n".join(str(row.get(name)) for name in labels)

    places = list(dict.fromkeys(place(row) for rows in series.values() for row in rows))
    width = 0.8 / len(series)
    for number, (name, rows) in enumerate(series.items()):
        shift = (number - (len(series) - 1) / 2) * width
        x = np.array([places.index(place(row)) for row in rows]) + shift
        y, errors = _values(rows, plot.y, scale)
        panel.bar(x, y, 0.92 * width, yerr=errors, label=as_label(name))
        names = np.array([place(row).replace("\n", ", ") for row in rows])
        figure.keep(panel, name, names, y, errors)
        _mark_bounds(figure, name, names, x, y, [is_lower_bound(row, plot.y) for row in rows])
    panel.set_xticks(range(len(places)), [*map(plain, places)], parse_math=False)
    panel.set_xlabel(heading(plot.x) if plot.x else ", ".join(labels) + ", from the top")
    panel.grid(axis="x", visible=False)


def figures(summary: Summary) -> list[Figure]:
    if not (plot := summary.plot) or not (
        rows := [row for row in summary.rows if _is_number(row.get(plot.y))]
    ):
        return []
    series: dict[str, list[Row]] = {}
    for row in rows:
        name = ", ".join(f"{heading(one)} {cell(one, row.get(one))}" for one in plot.series)
        series.setdefault(name or heading(plot.y), []).append(row)
    places = [row.get(plot.x or "") for row in rows]
    is_numeric = all(_is_number(place) and not isinstance(place, bool) for place in places)
    scale, unit = _scale(plot.y, rows)
    caption = f"{summary.title}."
    if any(_parts(row[plot.y])[1] for row in rows):
        caption += " Error bars are 95 % intervals."
    if has_bounds := any(is_lower_bound(row, plot.y) for row in rows):
        caption += " A triangle marks a lower bound, where the tester was the limit."
    stem = re.sub(r"\W+", "-", summary.title.lower(), flags=re.A)[:60].lstrip("-") or "summary"
    with new_figure(stem, caption, summary.source, panel_height=2.8) as figure:
        if plot.x and is_numeric:
            _curves(figure, series, plot.x, plot.y, scale)
        else:
            _bars(figure, series, plot, scale)
        figure.panels[0].set_ylabel(_axis_label(plot.y, unit))
        if len(series) > 1 or has_bounds:
            figure.panels[0].legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=7)
    return [figure]
