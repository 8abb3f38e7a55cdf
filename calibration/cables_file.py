"""`gaplab calibrate cables`: the fit of a table of lengths and latencies."""

from pathlib import Path

import numpy as np

from .._native import Column
from ..analysis.statistics.histogram import Floats
from ..analysis.store.charts import Chart
from ..analysis.store.runs import Run, require_unused
from ..schema.enums import ReasonCode
from ..schema.errors import InputError
from ..schema.files import read_columns, reading_json
from ..schema.model import Record
from ..schema.quantities import LONGEST_M, METRES, TIME_UNITS, parse_time
from ..schema.source import Source
from ..schema.statistics import Estimate
from ..schema.table import Table, show_estimate
from ..schema.verdict import Judged, Reason
from .cables import CableFit, fit_cables
from .cables_chart import cables_chart
from .record import Calibration

_LENGTH, _LATENCY = ["length", "distance"], ["latency", "delay"]
_MAX_NANOSECONDS, _MAX_CABLES = 1e12, 1_000
# Real fibre and copper lie between 0.6 and 0.85.
_SLOWEST = 0.4


class Reading(Record):
    length_m: float
    latency_ns: Estimate


class CablesResult(Judged):
    source: Source
    offset_ns: Estimate
    velocity_factor: Estimate
    cables: list[Reading]
    calibration: Calibration | None = None
    file: Path | None = None
    """Where experiments will find it. Only a measurement knows the set-up that it holds for."""

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def chart(self) -> Chart:
        readings = [(cable.length_m, cable.latency_ns) for cable in self.cables]
        return cables_chart(readings, self.offset_ns.value, self.velocity_factor.value, self.source)

    def table(self) -> Table:
        rows = [[f"{cable.length_m:g} m", show_estimate(cable.latency_ns)] for cable in self.cables]
        speed = self.velocity_factor
        remarks = [
            f"offset {show_estimate(self.offset_ns)}",
            f"velocity {speed.value:.3f} ± {speed.uncertainty:.3f} c",
            *map(str, [*self.reasons, *self.notes]),
        ]
        title = f"Cable calibration, with 95 % intervals ({self.source})"
        return Table(title, ["length", "latency"], rows, remarks)


def stored_cable_fit(run: Run) -> CablesResult | None:
    """None if the run ended before its fit."""
    file = run.path / "cables.json"
    if not file.exists():
        return None
    with reading_json(file) as stored:
        return CablesResult.model_validate(stored)


def _choose(columns: list[Column], words: list[str], units: dict[str, float]) -> list[Column]:
    """Those that a word in the header marks, or else a unit."""
    named = [column for column in columns if any(word in column.name for word in words)]
    return named or [column for column in columns if column.has_unit_in(units)]


def read_cables(path: Path) -> tuple[Floats, Floats]:
    columns = read_columns(path, at_least=2, wanted=_LENGTH + _LATENCY)
    lengths = _choose(columns, _LENGTH, METRES)
    latencies = _choose(columns, _LATENCY, TIME_UNITS)
    if len(columns) == 2:
        lengths = lengths or [column for column in columns if column not in latencies][:1]
        latencies = latencies or [column for column in columns if column not in lengths]
    if len(lengths) != 1 or len(latencies) != 1 or lengths == latencies:
        raise InputError(f"The columns of {path} are unclear: head two length_m and latency_ns.")
    metres = np.array(lengths[0].scaled(METRES))
    nanoseconds = np.array(latencies[0].scaled(TIME_UNITS))
    if metres.min() < 0 or metres.max() > LONGEST_M or abs(nanoseconds).max() > _MAX_NANOSECONDS:
        raise InputError(f"{path} has an impossible length or latency: correct that row.")
    if len(np.unique(metres)) > _MAX_CABLES:
        raise InputError(f"{path} has over {_MAX_CABLES:,} lengths: check its columns.")
    return metres, nanoseconds


def result_of(fit: CableFit, source: Source) -> CablesResult:
    speed, cables = fit.velocity_factor, zip(fit.lengths_m, fit.latencies_ns, strict=True)
    result = CablesResult(
        source=source,
        offset_ns=fit.offset_ns,
        velocity_factor=speed,
        cables=[Reading(length_m=length, latency_ns=latency) for length, latency in cables],
    )
    if not _SLOWEST - speed.uncertainty <= speed.value <= 1 + speed.uncertainty:
        problem = f"No cable carries a signal at {speed.value:.3g} times the speed of light"
        remedy = "check the columns and their units, and that the lengths are of the whole path"
        result.reasons.append(Reason(code=ReasonCode.VELOCITY, problem=problem, remedy=remedy))
    if len(result.cables) == 2:
        result.notes.append("Two lengths cannot show whether the points lie on a line.")
    return result


def check_errors(granularity: str, tolerance: float) -> float:
    """Returns the granularity in ns."""
    if not 0 <= tolerance <= 0.5:
        raise InputError(f"The tolerance {tolerance} is no small share: write 0.01 for 1 %.")
    granularity_ns = parse_time(granularity)
    if granularity_ns < 0:
        raise InputError("The granularity is negative: give the timestamps' step, such as 6.4ns.")
    return granularity_ns


def fit_file(
    file: Path, granularity: str, tolerance: float, out: str | Path | None
) -> CablesResult:
    granularity_ns = check_errors(granularity, tolerance)
    result = result_of(fit_cables(*read_cables(file), granularity_ns, tolerance), Source.MEASURED)
    if out is not None:
        from ..analysis.report.page import write_page
        from ..analysis.store.presentations import Section

        require_unused(out)
        section = Section(result.table(), figures=[result.chart()])
        write_page(Path(out), file.name, [[section]])
    return result
