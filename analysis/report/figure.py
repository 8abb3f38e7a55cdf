"""A chart as pictures, and the numbers behind it as CSV."""

import csv
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import isnan
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes

from ...schema.errors import InputError
from ...schema.files import write_anew
from ...schema.text import printable
from ..store.charts import Band, Bars, Bins, Chart, Line, Series
from .drawing import LOWER_BOUND, draw, panel_name, render
from .folder import FIGURE_FORMATS, figure_files

_CSV_HEADER = ["panel", "series", "x", "y", "x_axis", "y_axis"]


@dataclass(eq=False)
class Figure:
    """It is drawn when it is first needed."""

    chart: Chart = field(repr=False)

    def __repr__(self) -> str:
        return f"<Figure {self.name}: {self.caption}>"

    @property
    def name(self) -> str:
        return self.chart.name

    @property
    def caption(self) -> str:
        return self.chart.caption

    @cached_property
    def drawing(self) -> matplotlib.figure.Figure:
        return draw(self.chart)

    @property
    def panels(self) -> list[Axes]:
        return self.drawing.axes

    def as_svg(self) -> bytes:
        return render(self.drawing, "svg", metadata={"Date": None})

    def _repr_png_(self) -> bytes:
        return render(self.drawing, "png", dpi=120)

    def save(self, stem: str | Path) -> None:
        """Writes the figure as PNG, PDF and SVG, and its points as CSV.

        It replaces a figure that was saved under this name, and no other file.
        """
        if Path(stem).suffix.lower()[1:] in FIGURE_FORMATS:
            stem = Path(stem).with_suffix("")
        if not _holds_points(Path(f"{stem}.csv")):
            for file in filter(os.path.lexists, figure_files(stem)):
                raise InputError(f"{file} exists, and is never overwritten: give another name.")
        self.write(stem)

    def write(self, stem: str | Path) -> None:
        """As `save`, for a caller who knows that the name is free."""
        pdf = render(self.drawing, "pdf", metadata={"CreationDate": None})
        write_anew(Path(f"{stem}.png"), render(self.drawing, "png"))
        write_anew(Path(f"{stem}.pdf"), pdf)
        write_anew(Path(f"{stem}.svg"), self.as_svg())
        write_anew(Path(f"{stem}.csv"), _as_csv(self.chart).encode())


class _Points(NamedTuple):
    name: str
    x: Any
    y: Any
    y_errors: Any = None


def _points_of(series: Series) -> Iterator[_Points]:
    match series:
        case Band():
            yield _Points(series.low_name, series.x, series.low)
            yield _Points(series.high_name, series.x, series.high)
        case Bins():
            edges = np.asarray(series.edges)
            yield _Points(series.name, (edges[:-1] + edges[1:]) / 2, series.y)
        case Line() | Bars():
            x: Any = series.x if isinstance(series, Line) else series.categories
            yield _Points(series.name, x, series.y, series.y_errors)
            if bounds := series.lower_bounds:
                name = f"{series.name}, {LOWER_BOUND}"
                yield _Points(name, np.compress(bounds, x), np.compress(bounds, series.y))


def _as_csv(chart: Chart) -> str:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow([*_CSV_HEADER, "y_uncertainty"])
    for index, panel in enumerate(chart.panels):
        axes = [_cell(panel.x.label), _cell(panel.y.label)]
        for points in (points for series in panel.series for points in _points_of(series)):
            start = [panel_name(index), _cell(points.name)]
            errors = [None] * len(points.y) if points.y_errors is None else points.y_errors
            columns = (np.asarray(column).tolist() for column in (points.x, points.y, errors))
            for x, y, error in zip(*columns, strict=True):
                if isinstance(x, str):
                    table.writerow([*start, _cell(x.replace("\n", ", ")), y, *axes, error])
                elif not isnan(x):
                    table.writerow([*start, x, y, *axes, error])
    return text.getvalue()


def _holds_points(file: Path) -> bool:
    if not file.is_file():
        return False
    header = ",".join(_CSV_HEADER).encode()
    with file.open("rb") as opened:
        return opened.read(len(header)) == header


def _cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    is_like_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{printable(text)}" if is_like_formula else printable(text)
