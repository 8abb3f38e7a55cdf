"""The figure of an experiment's summary: one of its columns against another."""

import re
from typing import Any

import numpy as np

from ..runs import Summary
from ..summaries import cell, heading
from .figure import Figure, new_figure, plain

_SCALES = {"_pps": (1e6, " [Mpps]"), "_ns": (1e3, " [µs]"), "_percent": (1, " [%]")}


def _parts(value: Any) -> tuple[float, float]:
    return (value["value"], value["uncertainty"]) if isinstance(value, dict) else (value, 0)


def _is_number(value: Any) -> bool:
    parts = map(value.get, ["value", "uncertainty"]) if isinstance(value, dict) else [value]
    return all(isinstance(part, int | float) and abs(part) < 1e100 for part in parts)


def figures(summary: Summary) -> list[Figure]:
    if not (plot := summary.plot) or not (
        rows := [row for row in summary.rows if _is_number(row.get(plot.y))]
    ):
        return []
    scale, unit = next((one for end, one in _SCALES.items() if plot.y.endswith(end)), (1, ""))
    labels = [name for name, value in rows[0].items() if isinstance(value, int)]

    def place(row: dict[str, Any]) -> str:
        return (
            cell(plot.x, row.get(plot.x))
            if plot.x
            else "\n".join(str(row.get(name)) for name in labels)
        )

    series: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        name = ", ".join(f"{heading(one)} {cell(one, row.get(one))}" for one in plot.series)
        series.setdefault(name or heading(plot.y), []).append(row)
    places = list(dict.fromkeys(map(place, rows)))
    stem = re.sub(r"\W+", "-", summary.title.lower(), flags=re.A)[:60].lstrip("-") or "summary"
    with new_figure(stem, f"{summary.title}.", summary.source, panel_height=2.8) as figure:
        (panel,) = figure.panels
        width = 0.8 / len(series)
        for number, (name, own) in enumerate(series.items()):
            x = np.array([places.index(place(row)) for row in own])
            y, errors = np.array([_parts(row[plot.y]) for row in own]).T / scale
            figure.keep(panel, name, x, y)
            shift = (number - (len(series) - 1) / 2) * width
            panel.bar(
                x + shift, y, 0.92 * width, yerr=abs(errors) if errors.any() else None, label=name
            )
        panel.set_xticks(range(len(places)), [*map(plain, places)], parse_math=False)
        xlabel = heading(plot.x) if plot.x else ", ".join(labels) + ", from the top"
        panel.set(xlabel=xlabel, ylabel=heading(plot.y) + unit)
        panel.grid(axis="x", visible=False)
        if len(series) > 1:
            panel.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=7)
    return [figure]
