"""Draws a chart with matplotlib, in the one style."""

import io
from math import ceil
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.markers import CARETUPBASE
from matplotlib.text import Text
from matplotlib.ticker import AutoLocator, LogLocator, NullFormatter

from ...schema.text import printable, shortened
from ..store.charts import Band, Bars, Bins, Chart, Color, LegendPlace, Line, Panel, Rule

LOWER_BOUND = "lower bound"

_STYLE: list[str | Path] = ["default", Path(__file__).with_name("style.mplstyle")]
_WIDTH_INCHES = 7.0
_PANELS_IN_A_ROW = 2
_LONGEST_LABEL = 120
# A log axis that spans less than this factor has too few powers of ten for its labels.
_SHORT_LOG_SPAN = 100
_MARKERS = {
    None: "none",
    "circle": "o",
    "square": "s",
    "triangle-up": "^",
    "triangle-down": "v",
    "diamond": "D",
    "dot": ".",
}
_STEPS = {None: "default", "before": "steps-pre", "after": "steps-post"}
_LEGEND_PLACES: dict[LegendPlace, dict[str, Any]] = {
    "free": {"loc": "best"},
    "above": {"loc": "lower right", "bbox_to_anchor": (1, 0.97), "ncols": 2, "borderaxespad": 0},
    "beside": {"loc": "upper left", "bbox_to_anchor": (1, 1)},
}


def panel_name(index: int) -> str:
    return f"({ascii_lowercase[index] if index < len(ascii_lowercase) else index + 1})"


def _color(color: Color) -> str:
    return "0.25" if color == "grey" else f"C{color}"


def _label(name: str | None) -> str | None:
    """matplotlib would leave a label that starts with an underscore out of the legend."""
    return f"\N{ZERO WIDTH SPACE}{name}" if name and name.startswith("_") else name


def _plain(text: str) -> str:
    return "\n".join(shortened(printable(line), _LONGEST_LABEL) for line in text.split("\n"))


def _errors(errors: Any) -> Any:
    return None if errors is None else np.abs(errors)


def _mark_lower_bounds(axes: Axes, x: Any, y: Any, are_bounds: list[bool] | None) -> None:
    """A triangle stands on the value, and points to where the truth lies."""
    if not are_bounds or not any(are_bounds):
        return
    _, labels = axes.get_legend_handles_labels()
    axes.plot(
        np.compress(are_bounds, x),
        np.compress(are_bounds, y),
        label=None if LOWER_BOUND in labels else LOWER_BOUND,
        marker=CARETUPBASE,
        markersize=8,
        color="black",
        linestyle="none",
    )


def _draw_line(axes: Axes, line: Line) -> None:
    if not line.stroke and not line.marker:
        return
    style: dict[str, Any] = {
        "label": _label(line.name) if line.in_legend else None,
        "alpha": line.opacity,
        "linestyle": line.stroke or "none",
        "linewidth": line.width,
        "drawstyle": _STEPS[line.steps],
        "marker": _MARKERS[line.marker],
        "markersize": line.marker_size,
        "fillstyle": "none" if line.hollow else "full",
    }
    if line.color is not None:
        style["color"] = _color(line.color)
    if line.color == "grey":
        style["zorder"] = 1.9
    if line.marks_only_breaks:
        is_missing = np.pad(np.isnan(line.x), 1)
        style["markevery"] = np.flatnonzero(is_missing[:-2] | is_missing[2:]).tolist()
    if line.x_errors is None and line.y_errors is None:
        axes.plot(line.x, line.y, **style)
    else:
        axes.errorbar(line.x, line.y, _errors(line.y_errors), _errors(line.x_errors), **style)
    _mark_lower_bounds(axes, line.x, line.y, line.lower_bounds)


def _draw_band(axes: Axes, band: Band) -> None:
    style: dict[str, Any] = {
        "color": _color(band.color),
        "alpha": band.opacity,
        "label": _label(band.legend_name),
    }
    if band.filled:
        axes.fill_between(band.x, band.low, band.high, linewidth=band.outline, **style)
    else:
        axes.vlines(band.x, band.low, band.high, **style)


def _draw_bars(axes: Axes, groups: list[Bars]) -> None:
    categories = list(dict.fromkeys(name for bars in groups for name in bars.categories))
    width = 0.8 / len(groups)
    for index, bars in enumerate(groups):
        shift = (index - (len(groups) - 1) / 2) * width
        x = [categories.index(name) + shift for name in bars.categories]
        axes.bar(x, bars.y, 0.92 * width, yerr=_errors(bars.y_errors), label=_label(bars.name))
        _mark_lower_bounds(axes, x, bars.y, bars.lower_bounds)
    axes.set_xticks(range(len(categories)), [*map(_plain, categories)], parse_math=False)
    axes.grid(axis="x", visible=False)


def _label_short_log_axis(axis: Axis) -> None:
    """matplotlib would label most minor ticks as powers, which run into each other."""
    low, high = axis.get_view_interval()
    if high < _SHORT_LOG_SPAN * low and high < 1e4:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _set_axes(axes: Axes, panel: Panel) -> None:
    """After the series, since an end that is not given follows from them."""
    x, y = panel.x, panel.y
    axes.set(xlabel=x.label, ylabel=y.label)
    # Setting a scale settles the limits, so this comes first.
    axes.update_datalim([(0, 0)], updatex=x.includes_zero, updatey=y.includes_zero)
    if x.log:
        axes.set_xscale("log", nonpositive="mask")
    if y.log:
        axes.set_yscale("log")
    if x.margin is not None:
        axes.set_xmargin(x.margin)
    if y.margin is not None:
        axes.set_ymargin(y.margin)
    if x.low is not None or x.high is not None:
        axes.set_xlim(x.low, x.high)
    if y.low is not None or y.high is not None:
        axes.set_ylim(y.low, y.high)
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":
            _label_short_log_axis(axis)


def _take_as_text(axes: Axes) -> None:
    """A name may hold dollar signs. The style cannot say so, since log axes need mathtext."""
    legend = axes.get_legend()
    titles = [child for child in axes.get_children() if isinstance(child, Text)]
    labels = [axes.xaxis.label, axes.yaxis.label, *(legend.get_texts() if legend else [])]
    for text in [*titles, *labels]:
        text.set(text=_plain(text.get_text()), parse_math=False)


def _draw_panel(axes: Axes, panel: Panel, title: str) -> None:
    for series in panel.series:
        match series:
            case Line():
                _draw_line(axes, series)
            case Band():
                _draw_band(axes, series)
            case Bins():
                axes.stairs(series.y, series.edges, fill=True, color="C0")
            case Rule():
                label = _label(series.legend_name)
                axes.axvline(series.x, ymax=0.85, color="C1", linewidth=series.width, label=label)
    if bars := [series for series in panel.series if isinstance(series, Bars)]:
        _draw_bars(axes, bars)
    _set_axes(axes, panel)
    axes.set_title(title)
    for note, x, side in [(panel.left_note, 0.02, "left"), (panel.right_note, 0.98, "right")]:
        if note:
            axes.text(x, 0.97, note, transform=axes.transAxes, ha=side, va="top", size=8)
    if panel.legend:
        place = _LEGEND_PLACES.get(panel.legend, {"loc": panel.legend})
        axes.legend(fontsize=7 if panel.small_legend else None, **place)
    _take_as_text(axes)


def draw(chart: Chart) -> matplotlib.figure.Figure:
    has_several = len(chart.panels) > 1
    columns = min(len(chart.panels), _PANELS_IN_A_ROW)
    rows = ceil(len(chart.panels) / columns)
    width = _WIDTH_INCHES / 2 if chart.narrow else _WIDTH_INCHES
    with matplotlib.style.context(_STYLE):
        size = (width, rows * chart.panel_inches + 0.2)
        drawing = matplotlib.figure.Figure(figsize=size, layout="constrained")
        drawing.supxlabel(f"gaplab, {chart.source}", x=0.995, ha="right", size=7, color="0.4")
        for index, panel in enumerate(chart.panels):
            axes = drawing.add_subplot(rows, columns, index + 1)
            title = f"{panel_name(index)} {panel.title}" if has_several else panel.title
            _draw_panel(axes, panel, title)
            # matplotlib allows for labels of three digits, and times often have six.
            is_tight = chart.narrow or has_several
            if is_tight and isinstance(axes.xaxis.get_major_locator(), AutoLocator):
                axes.locator_params(axis="x", nbins=4 if chart.narrow else 5)
    return drawing


def render(drawing: matplotlib.figure.Figure, format: str, **options: Any) -> bytes:
    with matplotlib.style.context(_STYLE), io.BytesIO() as out:
        # With a layout engine in place, even an idle one, each saving draws twice.
        if engine := drawing.get_layout_engine():
            engine.execute(drawing)
            drawing.set_layout_engine(None)
        drawing.savefig(out, format=format, **options)
        return out.getvalue()
