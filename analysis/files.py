"""The public functions on files. Their results can also show themselves, through `report`.

That package is imported only when it is needed, since it takes longer than a small analysis.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..schema.errors import Interrupted
from .statistics import captures, taps
from .statistics.answers import watching
from .statistics.findings import Findings
from .statistics.offsets import Calibration, Offset, total_offset
from .statistics.options import (
    CaptureOptions,
    FileOptions,
    check_interface,
    parse_expected,
    parse_resolution,
    parse_values,
)

if TYPE_CHECKING:
    from ..schema.table import Table
    from .report.figure import Figure


class FileResult(Findings):
    """Findings that can show themselves."""

    def table(self) -> "Table":
        from .report.findings_table import findings_table

        return findings_table(self)

    def figures(self) -> "dict[str, Figure]":
        from .report.results import figures

        return figures(self)

    def _repr_html_(self) -> str:
        from .report.results import as_html

        return as_html(self)


class Analysis(captures.Analysis, FileResult):
    """What `analyze` finds."""


class TapLatency(taps.TapLatency, FileResult):
    """What `latency` finds."""


def analyze(
    file: str | Path,
    *,
    rate: str | float | None = None,
    pattern: str | None = None,
    seed: int | None = None,
    link_speed: str | None = None,
    stamps: str | None = None,
    id: str | None = None,
    offset: Offset | None = None,
    calibration: Calibration | None = None,
    cable: Sequence[str | float] | str | float = (),
    interface: int | None = None,
    all_packets: bool = False,
    values: str | None = None,
    unit: str | None = None,
    resolution: str | float | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
) -> Analysis:
    """Exact statistics of a capture, a column of times, a histogram or an OSNT log.

    With `rate`, also how well it kept to that. If the file holds gaplab's probes, they alone count,
    unless `all_packets` is set. Times given as numbers are in nanoseconds, and lengths in metres.
    """
    path = Path(file)
    options = CaptureOptions(
        expected=parse_expected(rate, pattern, seed, link_speed),
        correction=total_offset(offset, calibration, cable),
        resolution_ns=parse_resolution(resolution),
        values=parse_values(values),
        interface=check_interface(interface),
        all_packets=all_packets,
        stamps=stamps,
        id=id,
        unit=unit,
    )
    check_report_folder(out)
    with watching(path.name, quiet) as on_packets:
        found = captures.analyze_capture(path, options, on_packets)
    result = Analysis.model_construct(**dict(found))
    _conclude(result, out)
    return result


def latency(
    before: str | Path,
    after: str | Path,
    *,
    id: str | None = None,
    stamps: str | None = None,
    offset: Offset | None = None,
    calibration: Calibration | None = None,
    cable: Sequence[str | float] | str | float = (),
    before_interface: int | None = None,
    after_interface: int | None = None,
    resolution: str | float | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
) -> TapLatency:
    """Matches the packets of two captures that share a clock, by `id`, such as "42:u32le".

    gaplab's probes, OSNT's counter and MoonSniff's files need no `id`.
    """
    paths = [Path(before), Path(after)]
    interfaces = [check_interface(before_interface), check_interface(after_interface)]
    options = FileOptions(
        correction=total_offset(offset, calibration, cable),
        resolution_ns=parse_resolution(resolution),
        stamps=stamps,
        id=id,
    )
    check_report_folder(out)
    with watching(f"{paths[0].name} to {paths[1].name}", quiet) as on_packets:
        found = taps.match_taps(paths, interfaces, options, on_packets)
    result = TapLatency.model_construct(**dict(found))
    _conclude(result, out)
    return result


def check_report_folder(out: str | Path | None) -> None:
    """Before a long read, and not after it."""
    if out is not None:
        from .report.folder import ANALYSIS, require_free

        require_free(Path(out), ANALYSIS)


def _conclude(result: FileResult, out: str | Path | None) -> None:
    """Writes the report if there is a folder for it, and passes a Ctrl-C on."""
    is_interrupted = result.answer is not None and result.answer.interrupted
    if is_interrupted:
        result.notes.append("The reading was interrupted, so this is only the start of the file.")
    if out is not None:
        from .report.results import report

        report(result, out=out)
    if is_interrupted:
        raise Interrupted(result)
