"""A figure in the one style, with its source label, its caption and the numbers behind it."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil, isnan
from pathlib import Path
from typing import Any

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.ticker import AutoLocator
from numpy.typing import ArrayLike

from ...schema.errors import InputError
from ...schema.files import write_anew
from ...schema.source import Source
from ...schema.text import printable, shortened
from ..statistics.histogram import Floats, Histogram
from .folder import FIGURE_FORMATS, figure_files

_STYLE: list[str | Path] = ["default", Path(__file__).with_name("style.mplstyle")]
_WIDTH_INCHES = 7.0
_PANELS_IN_A_ROW = 2
_LONGEST_LABEL = 120
_CSV_HEADER = ["panel", "series", "x", "y", "x_axis", "y_axis"]
_HIDDEN = "\N{ZERO WIDTH SPACE}"


@dataclass
class Figure:
    name: str
    caption: str
    drawing: matplotlib.figure.Figure
    panels: list[Axes]
    is_narrow: bool = False
    _rows: list[tuple[int, str, float | str, float, float | None]] = field(
        default_factory=list, repr=False
    )

    def keep(
        self, panel: Axes, series: str, x: ArrayLike, y: ArrayLike, errors: Floats | None = None
    ) -> None:
        """Notes drawn points for the CSV file. An `x` that is NaN only breaks a line."""
        place, count = self.panels.index(panel), np.size(y)
        uncertainties = [None] * count if errors is None else errors.tolist()
        for at, value, error in zip(
            np.ravel(x).tolist(), np.ravel(y).tolist(), uncertainties, strict=True
        ):
            if isinstance(at, str) or not isnan(at):
                self._rows.append(
                    (place, series, _cell(at) if isinstance(at, str) else at, value, error)
                )

    def line(self, panel: Axes, label: str, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        """A label that starts with an underscore stays out of the legend."""
        self.keep(panel, label.lstrip("_").lstrip(_HIDDEN), x, y)
        panel.plot(x, y, label=label, **style)

    def histogram(
        self, panel: Axes, values: Histogram, low_ns: float, high_ns: float, quantity: str
    ) -> tuple[float, Floats]:
        """Returns the nanoseconds in a unit of the axis, and the edges of the bins."""
        edges, shares = values.binned(low_ns, high_ns)
        scale, unit = time_unit(max(abs(low_ns), abs(high_ns)) / 10)
        self.keep(panel, quantity, (edges[:-1] + edges[1:]) / 2 / scale, 100 * shares)
        panel.stairs(100 * shares, edges / scale, fill=True, color="C0")
        panel.set(xlabel=f"{quantity} [{unit}]", ylabel="packets [%]")
        if (outside := 1 - shares.sum()) > 1e-9:
            note(panel, f"{100 * outside:.2g} % outside", left=True)
        return scale, edges

    def _drawn(self, format: str, **options: Any) -> bytes:
        with matplotlib.style.context(_STYLE), io.BytesIO() as out:
            # With a layout engine in place, even an idle one, each saving draws twice.
            if engine := self.drawing.get_layout_engine():
                engine.execute(self.drawing)
                self.drawing.set_layout_engine(None)
            self.drawing.savefig(out, format=format, **options)
            return out.getvalue()

    def as_svg(self) -> bytes:
        return self._drawn("svg", metadata={"Date": None})

    def _repr_png_(self) -> bytes:
        return self._drawn("png", dpi=120)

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
        write_anew(Path(f"{stem}.png"), self._drawn("png"))
        write_anew(Path(f"{stem}.pdf"), self._drawn("pdf", metadata={"CreationDate": None}))
        write_anew(Path(f"{stem}.svg"), self.as_svg())
        write_anew(Path(f"{stem}.csv"), self._as_csv().encode())

    def _as_csv(self) -> str:
        table = csv.writer(text := io.StringIO())
        table.writerow([*_CSV_HEADER, "y_uncertainty"])
        axes = [(_cell(panel.get_xlabel()), _cell(panel.get_ylabel())) for panel in self.panels]
        names = {name: _cell(name) for name in {row[1] for row in self._rows}}
        table.writerows(
            [f"({chr(97 + p)})", names[name], x, y, *axes[p], error]
            for p, name, x, y, error in self._rows
        )
        return text.getvalue()


def _holds_points(file: Path) -> bool:
    if not file.is_file():
        return False
    header = ",".join(_CSV_HEADER).encode()
    with file.open("rb") as opened:
        return opened.read(len(header)) == header


def _cell(name: str) -> str:
    """A spreadsheet would run it as a formula, but for the apostrophe."""
    return "'" * name.lstrip().startswith(tuple("=+-@")) + printable(name)


def as_label(name: str) -> str:
    """matplotlib leaves a label out of the legend if it starts with an underscore."""
    return _HIDDEN * name.startswith("_") + name


def plain(text: str) -> str:
    return "\n".join(shortened(printable(line), _LONGEST_LABEL) for line in text.split("\n"))


def _take_as_text(panel: Axes) -> None:
    """A name may hold dollar signs. The style cannot say so, since log axes need mathtext."""
    legend = panel.get_legend()
    titles = [child for child in panel.get_children() if isinstance(child, Text)]
    labels = [panel.xaxis.label, panel.yaxis.label, *(legend.get_texts() if legend else [])]
    for text in [*titles, *labels]:
        text.set(text=plain(text.get_text()), parse_math=False)


@contextmanager
def new_figure(
    name: str,
    caption: str,
    source: Source,
    panels: int = 1,
    panel_height: float = 2.3,
    narrow: bool = False,
) -> Iterator[Figure]:
    """A `narrow` one fits one column of a paper, and any other two."""
    columns = min(panels, _PANELS_IN_A_ROW)
    rows = ceil(panels / columns)
    with matplotlib.style.context(_STYLE):
        size = (_WIDTH_INCHES / (2 if narrow else 1), rows * panel_height + 0.2)
        drawing = matplotlib.figure.Figure(figsize=size, layout="constrained")
        axes = [drawing.add_subplot(rows, columns, place + 1) for place in range(panels)]
        drawing.supxlabel(f"gaplab, {source}", x=0.995, ha="right", size=7, color="0.4")
        yield Figure(name, caption, drawing, axes, narrow)
        for panel in axes:
            # matplotlib allows for labels of three digits, and times often have six.
            if (narrow or panels > 1) and isinstance(panel.xaxis.get_major_locator(), AutoLocator):
                panel.locator_params(axis="x", nbins=4 if narrow else 5)
        if panels > 1:
            for place, panel in enumerate(axes):
                panel.set_title(f"({chr(97 + place)}) {panel.get_title('left')}")
        for panel in axes:
            _take_as_text(panel)


def time_unit(nanoseconds: float) -> tuple[float, str]:
    """The unit in which such a time reads best, and its size in nanoseconds."""
    units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")]
    return next((unit for unit in units if nanoseconds >= unit[0]), (1, "ns"))


def note(panel: Axes, text: str, left: bool = False) -> None:
    x, side = (0.02, "left") if left else (0.98, "right")
    panel.text(x, 0.97, text, transform=panel.transAxes, ha=side, va="top", size=8)
