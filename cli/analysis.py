"""The commands that read files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gaplab

from .options import Json, Quiet
from .output import print_json, print_table

ReportFolder = Annotated[Path | None, Option(metavar="DIR", help="Gets report.html and figures.")]


def analyze(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="pcap or pcapng.")],
    rate: Annotated[
        str | None, Option("--rate", metavar="RATE", help="The intended one, such as 1Mpps.")
    ] = None,
    pattern: Annotated[str | None, Option(metavar="NAME", help="The intended one.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Of a random pattern.")] = None,
    link_speed: Annotated[
        str | None, Option(metavar="RATE", help="Needed for a rate in %, such as 10Gbps.")
    ] = None,
    offset: Annotated[str | None, Option(metavar="TIME", help="Taken off each latency.")] = None,
    interface: Annotated[
        int | None, Option(metavar="N", help="Of a pcapng file. Default: the busiest.")
    ] = None,
    all_packets: Annotated[
        bool, Option("--all-packets", help="Do not single out gaplab's probes.")
    ] = False,
    out: ReportFolder = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Exact statistics of the gaps and latency in captures."""
    from ..analysis.tables import analysis_table

    analyses = [
        gaplab.analyze(
            file,
            rate=rate,
            pattern=pattern,
            seed=seed,
            link_speed=link_speed,
            offset=offset,
            interface=interface,
            all_packets=all_packets,
            quiet=quiet,
        )
        for file in files
    ]
    page = out and gaplab.report(*analyses, out=out)
    if as_json:
        each = [analysis.to_dict() for analysis in analyses]
        together = {"packets": sum(analysis.packets for analysis in analyses), "files": each}
        return print_json(each[0] if len(each) == 1 else together)
    for analysis in analyses:
        print_table(analysis_table(analysis))
    if page:
        print(f"Report: {page}")


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders of stored runs.")],
    out: ReportFolder = None,
    as_json: Json = False,
) -> None:
    """Write the report of stored runs: each into its own folder, or all into --out."""
    opened = [gaplab.open_run(run) for run in runs]
    pages = [gaplab.report(*opened, out=out)] if out else [gaplab.report(run) for run in opened]
    if as_json:
        return print_json({"reports": [str(page) for page in pages]})
    for page in pages:
        print(f"Report: {page}")
