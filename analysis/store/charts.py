"""A figure as data: what it shows, in the units of its axes, and not how it is drawn."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainSerializer, PlainValidator

from ...schema.source import Source

_LARGEST = 1e100


def _as_array(numbers: Any) -> NDArray[np.float64]:
    array = np.array(numbers, dtype=float)
    if array.ndim != 1:
        raise ValueError("a list of numbers is needed")
    return np.where(abs(array) < _LARGEST, array, np.nan)


def _as_list(numbers: Any) -> list[float | None]:
    array = _as_array(numbers)
    return [*np.where(np.isnan(array), np.array(None), array).tolist()]


Numbers = Annotated[
    Sequence[float] | NDArray[np.float64], PlainValidator(_as_array), PlainSerializer(_as_list)
]
"""NaN is a missing value, and is stored as null. No line is drawn to it or from it."""
Position = Annotated[float, Field(gt=-_LARGEST, lt=_LARGEST)]
Share = Annotated[float, Field(ge=0, le=1)]
Points = Annotated[float, Field(ge=0, le=100)]
"""Typographic points."""
Color = Annotated[int, Field(ge=0)] | Literal["grey"]
"""An index into the palette. Grey is for theory, and lies behind all else."""
Marker = Literal["circle", "square", "triangle-up", "triangle-down", "diamond", "dot"]
LegendPlace = Literal[
    "free", "upper left", "upper right", "center right", "lower right", "above", "beside"
]

_MARKERS: list[Marker] = ["square", "circle", "triangle-up", "triangle-down", "diamond"]


def nth_marker(index: int) -> Marker:
    return _MARKERS[index % len(_MARKERS)]


def time_unit(nanoseconds: float) -> tuple[float, str]:
    """The unit in which such a time reads best: its size in nanoseconds, and its name."""
    for size, name in [(1e9, "s"), (1e6, "ms"), (1e3, "µs")]:
        if nanoseconds >= size:
            return size, name
    return 1, "ns"


def _require_one_length(name: str, *lists: Any) -> None:
    if len({len(values) for values in lists if values is not None}) > 1:
        raise ValueError(f"The lists of values of '{name}' differ in length.")


@dataclass(frozen=True)
class Line:
    """With no stroke and no marker, its points are only listed in the figure's CSV file."""

    name: str
    x: Numbers
    y: Numbers
    _: KW_ONLY
    x_errors: Numbers | None = None
    y_errors: Numbers | None = None
    lower_bounds: list[bool] | None = None
    """For each point, whether the true value may be higher."""
    color: Color | None = None
    """None: the panel's next."""
    opacity: Share = 1
    stroke: Literal["solid", "dashed", "dotted"] | None = "solid"
    width: Points | None = None
    steps: Literal["before", "after"] | None = None
    """A staircase, on which each y holds before or after its x."""
    marker: Marker | None = None
    marker_size: Points | None = None
    hollow: bool = False
    marks_only_breaks: bool = False
    """Markers stand only beside missing values."""
    in_legend: bool = True
    kind: Literal["line"] = "line"

    def __post_init__(self) -> None:
        lists = [self.x, self.y, self.x_errors, self.y_errors, self.lower_bounds]
        _require_one_length(self.name, *lists)


@dataclass(frozen=True)
class Band:
    """The range from `low` to `high` at each x."""

    low_name: str
    high_name: str
    x: Numbers
    low: Numbers
    high: Numbers
    _: KW_ONLY
    color: Color = 0
    opacity: Share = 1
    outline: Points = 0
    filled: bool = True
    """Or else a vertical line at each x."""
    legend_name: str | None = None
    kind: Literal["band"] = "band"

    def __post_init__(self) -> None:
        _require_one_length(self.low_name, self.x, self.low, self.high)


@dataclass(frozen=True)
class Bins:
    """A histogram. It has one edge more than it has heights."""

    name: str
    edges: Numbers
    y: Numbers
    _: KW_ONLY
    kind: Literal["bins"] = "bins"

    def __post_init__(self) -> None:
        _require_one_length(self.name, self.edges, [*self.y, None])


@dataclass(frozen=True)
class Bars:
    """The bars of a panel that have the same category stand side by side."""

    name: str
    categories: list[str]
    y: Numbers
    _: KW_ONLY
    y_errors: Numbers | None = None
    lower_bounds: list[bool] | None = None
    kind: Literal["bars"] = "bars"

    def __post_init__(self) -> None:
        _require_one_length(self.name, self.categories, self.y, self.y_errors, self.lower_bounds)


@dataclass(frozen=True)
class Rule:
    """A vertical line that marks a value."""

    x: Position
    _: KW_ONLY
    legend_name: str | None = None
    width: Points | None = None
    kind: Literal["rule"] = "rule"


Series = Annotated[Line | Band | Bins | Bars | Rule, Field(discriminator="kind")]


@dataclass
class Axis:
    label: str
    _: KW_ONLY
    log: bool = False
    low: Position | None = None
    high: Position | None = None
    """An end that is None follows from the values."""
    includes_zero: bool = False
    margin: Share | None = None
    """The room beyond the values, as a share of their range."""


@dataclass
class Panel:
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)
    _: KW_ONLY
    title: str = ""
    legend: LegendPlace | None = None
    small_legend: bool = False
    left_note: str = ""
    right_note: str = ""
    """Short texts in the upper corners."""


@dataclass(frozen=True)
class Chart:
    name: str
    """Its files are named after it."""
    caption: str
    source: Source
    panels: Annotated[list[Panel], Field(min_length=1)]
    _: KW_ONLY
    panel_inches: Annotated[float, Field(ge=1, le=10)] = 2.3
    """The height of each panel."""
    narrow: bool = False
    """For one column of a paper, in place of two."""
