"""The commands that read files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import gaplab

from ..schema.errors import Interrupted
from .options import Json, Quiet
from .output import conclude, print_json, print_table

if TYPE_CHECKING:
    from ..analysis.files import FileResult

_FILES = "pcap, pcapng, ERF, mscap, a column of times, a histogram or an OSNT log; - is a pipe."
_STAMPS = (
    "Where the times are: osnt-sume:rx=7,tx=6, osnt-plus, osnt-10g, metamako, exablaze, expcap, "
    "moonsniff, or file for the headers. Default: as recognised."
)

ReportFolder = Annotated[Path | None, Option(metavar="DIR", help="Gets report.html and figures.")]
Stamps = Annotated[str | None, Option(metavar="KIND", help=_STAMPS)]
Id = Annotated[
    str | None, Option("--id", metavar="BYTE:TYPE", help="Each packet's number, such as 42:u32le.")
]
Offset = Annotated[
    str | None, Option(metavar="TIME", help="Taken off each latency: 310ns, or 310ns+-4ns.")
]
Calibration = Annotated[
    Path | None,
    Option(metavar="FILE", help="From `calibrate ... --json`; its offset is taken off."),
]
Cables = Annotated[
    list[str] | None,
    Option(metavar="LENGTH", help="A cable to take off too, such as 2m. May be repeated."),
]
Resolution = Annotated[
    str | None, Option(metavar="TIME", help="The timestamps' step, if coarser than the file's.")
]
Interface = Annotated[int | None, Option(metavar="N", help="Default: all of the file's.")]


@dataclass
class _Results:
    out: Path | None
    each: "list[FileResult]" = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        files = [result.to_dict() for result in self.each]
        together = {"packets": sum(result.packets for result in self.each), "files": files}
        return files[0] if len(files) == 1 else together

    def show(self) -> None:
        for result in self.each:
            print_table(result.table())
        if self.out:
            print(f"Report: {self.out / 'report.html'}")


def _conclude(findings: "Iterable[FileResult]", out: Path | None, as_json: bool) -> None:
    from ..analysis.files import FileResult, check_report_folder

    def work() -> _Results:
        check_report_folder(out)
        results, interrupted = _Results(out), False
        try:
            for result in findings:
                results.each.append(result)
        except Interrupted as interruption:
            assert isinstance(interruption.result, FileResult)
            results.each.append(interruption.result)
            interrupted = True
        if out:
            gaplab.report(*results.each, out=out)
        if interrupted:
            raise Interrupted(results)
        return results

    conclude(work, _Results.show, as_json)


def analyze(
    files: Annotated[list[Path], Argument(metavar="FILE...", help=_FILES)],
    rate: Annotated[
        str | None, Option("--rate", metavar="RATE", help="The intended one, such as 1Mpps.")
    ] = None,
    pattern: Annotated[str | None, Option(metavar="NAME", help="The intended one.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Of a random pattern.")] = None,
    link_speed: Annotated[
        str | None, Option(metavar="RATE", help="Needed for a rate in %, such as 10Gbps.")
    ] = None,
    stamps: Stamps = None,
    id: Id = None,
    offset: Offset = None,
    calibration: Calibration = None,
    cable: Cables = None,
    interface: Annotated[int | None, Option(metavar="N", help="Default: the busiest.")] = None,
    all_packets: Annotated[
        bool, Option("--all-packets", help="Do not single out probes or numbered packets.")
    ] = False,
    values: Annotated[
        str | None, Option(metavar="KIND", help="What a table holds: times, gaps or latency.")
    ] = None,
    unit: Annotated[
        str | None, Option("--unit", metavar="UNIT", help="Of a table: s, ms, us, ns or ps.")
    ] = None,
    resolution: Resolution = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Of a Dask cluster to run on.")
    ] = None,
    out: ReportFolder = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Exact statistics of the gaps and latency in captures."""
    each = gaplab.analyze_all(
        files,
        scheduler=scheduler,
        rate=rate,
        pattern=pattern,
        seed=seed,
        link_speed=link_speed,
        stamps=stamps,
        id=id,
        offset=offset,
        calibration=calibration,
        cable=cable or (),
        interface=interface,
        all_packets=all_packets,
        values=values,
        unit=unit,
        resolution=resolution,
        quiet=quiet,
    )
    _conclude(each, out, as_json)


def latency(
    before: Annotated[Path, Argument(metavar="BEFORE", help="The capture at the first tap.")],
    after: Annotated[Path, Argument(metavar="AFTER", help="The second, on the same clock.")],
    id: Id = None,
    stamps: Stamps = None,
    offset: Offset = None,
    calibration: Calibration = None,
    cable: Cables = None,
    before_interface: Interface = None,
    after_interface: Interface = None,
    resolution: Resolution = None,
    out: ReportFolder = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Latency, loss, duplicates and reordering between two taps."""
    step = partial(
        gaplab.latency,
        id=id,
        stamps=stamps,
        offset=offset,
        calibration=calibration,
        cable=cable or (),
        before_interface=before_interface,
        after_interface=after_interface,
        resolution=resolution,
        quiet=quiet,
    )
    _conclude(map(step, [before], [after]), out, as_json)


def report(
    runs: Annotated[
        list[Path],
        Argument(metavar="RUN...", help="Stored runs, folders of analyze or latency, or captures."),
    ],
    out: ReportFolder = None,
    as_json: Json = False,
) -> None:
    """Write the report of stored runs, and say whether they differ.

    Each run's goes into its own folder, or all into --out. The first is compared with each other.
    """
    from ..analysis.statistics.stored import open_results
    from ..analysis.store.runs import Run

    results = [
        gaplab.finish_analysis(result.path)
        if isinstance(result, Run) and result.unanalysed()
        else result
        for result in open_results(tuple(runs))
    ]
    if out or len(results) == 1:
        pages = [gaplab.report(*results, out=out)]
    else:
        pages = [gaplab.report(result) for result in results if isinstance(result, Run)]
    comparisons = [gaplab.compare(results[0], other) for other in results[1:]]
    if as_json:
        verdicts = [pair.differ for pair in comparisons if pair.differ is not None]
        compared = {
            "differ": any(verdicts) if verdicts else None,
            "comparisons": [comparison.to_dict() for comparison in comparisons],
        }
        return print_json({"reports": [*map(str, pages)]} | (compared if comparisons else {}))
    for comparison in comparisons:
        print_table(comparison.table())
    for page in pages:
        print(f"Report: {page}")
