"""The commands that build a lab or look at one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

import gaplab

from ..schema.errors import InputError
from ..schema.quantities import parse_number
from .options import Cpu, Force, Help, Json, Quiet, ReportFolder, RunFolder, Seed, Stamps, Testbed
from .output import conclude, print_json, print_table
from .parameters import parse_parameters, print_experiments, print_parameters

if TYPE_CHECKING:
    from ..analysis.store.runs import Run
    from ..calibration.cables_file import CablesResult
    from ..experiments.calibrate import LoopbackResult
    from ..experiments.doctor import Diagnosis


def _show_run(run: "Run") -> None:
    from ..analysis.report.folder import page_in
    from ..analysis.report.summaries import summary_table
    from ..analysis.store.summaries import SummaryKind
    from ..experiments.reports import presentation_of

    # Where an experiment draws its own conclusions, its many trials are left to the report.
    concluded = {
        summary.experiment for summary in run.summaries if summary.kind != SummaryKind.REPEATS
    }
    tables = [
        section.table
        for name, sections in presentation_of(run).items()
        if name not in concluded
        for section in sections
    ]
    for table in [*tables, *map(summary_table, run.summaries)]:
        print_table(table, left=any(len(cell) > 30 for row in table.rows for cell in row))
        print()
    page = page_in(run.path)
    if page.exists():
        print(f"Report: {page}")


def demo(
    out: RunFolder = None,
    cpu: Cpu = None,
    stamps: Stamps = "auto",
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Calibrate a private lab, and load a real queue with CBR and Poisson. Needs no NIC."""
    conclude(
        lambda: gaplab.demo(out=out, cpu=cpu, stamps=stamps, quiet=quiet),
        _show_run,
        as_json,
    )


def run(
    context: Context,
    experiment: Annotated[
        str | None, Argument(metavar="EXPERIMENT", help="A built-in one, or FILE.py.")
    ] = None,
    testbed: Testbed = "veth",
    device: Annotated[str | None, Option(metavar="NAME", help="One of the testbed's.")] = None,
    out: RunFolder = None,
    repeats: Annotated[int, Option(metavar="N", help="Each in another order.")] = 1,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the run in --out, or the newest.")
    ] = False,
    seed: Seed = None,
    cpu: Cpu = None,
    stamps: Stamps = "auto",
    calibration: Annotated[
        str, Option(metavar="FILE", help="Or auto for the newest that matches, fresh, or none.")
    ] = "auto",
    keep_samples: Annotated[
        bool, Option("--keep-samples", help="Store every arrival, also beside hardware probes.")
    ] = False,
    as_json: Json = False,
    quiet: Quiet = False,
    wants_help: Help = False,
) -> None:
    """Run an experiment. Further options are its parameters."""
    from ..experiments.catalogue import built_in_files, find_experiment

    if wants_help:
        if experiment:
            print_parameters(context, find_experiment(experiment), experiment)
        else:
            print_experiments(context)
        return
    if not experiment:
        raise InputError(f"Name an experiment: {', '.join(built_in_files())} or FILE.py.")

    def measure() -> "Run":
        found = find_experiment(experiment)
        return gaplab.run(
            found,
            testbed=testbed,
            device=device,
            repeats=repeats,
            resume=resume,
            out=out,
            seed=seed,
            cpu=cpu,
            stamps=stamps,
            calibration=calibration,
            keep_samples=keep_samples,
            quiet=quiet,
            **parse_parameters(context, found),
        )

    conclude(measure, _show_run, as_json)


def _show_calibration(result: "LoopbackResult | CablesResult") -> None:
    if result.calibration:
        print(result.calibration.fitness)
        print(f"Calibration: {result.file}")


def loopback(
    context: Context,
    testbed: Testbed = "veth",
    out: RunFolder = None,
    seed: Seed = None,
    cpu: Cpu = None,
    stamps: Stamps = "auto",
    as_json: Json = False,
    quiet: Quiet = False,
    wants_help: Help = False,
) -> None:
    """Measure the offset and the noise floor with no device in the path."""
    from ..experiments.catalogue import find_experiment

    if wants_help:
        print_parameters(context, find_experiment("loopback"))
        return

    def show(result: "LoopbackResult | Run") -> None:
        from ..analysis.store.runs import Run

        _show_run(gaplab.open_run(result.path))
        # After Ctrl-C there is only the run.
        if not isinstance(result, Run):
            _show_calibration(result)
            for note in result.notes:
                print(note)

    conclude(
        lambda: gaplab.calibrate_loopback(
            testbed=testbed,
            out=out,
            seed=seed,
            cpu=cpu,
            stamps=stamps,
            quiet=quiet,
            **parse_parameters(context, find_experiment("loopback")),
        ),
        show,
        as_json,
    )


def cables(
    file: Annotated[
        Path | None, Argument(metavar="[FILE.csv]", help="Columns length_m and latency_ns.")
    ] = None,
    testbed: Annotated[
        str | None,
        Option(metavar="NAME", help="Measure there, and ask for one cable after another."),
    ] = None,
    lengths: Annotated[str | None, Option(metavar="LIST", help="Such as 2m,10m,50m.")] = None,
    granularity: Annotated[
        str | None, Option(metavar="TIME", help="The stamps' step. Default: 6.4ns, or as measured.")
    ] = None,
    tolerance: Annotated[
        float, Option(metavar="SHARE", parser=parse_number, help="Of each cable's length.")
    ] = 0.01,
    size: Annotated[int, Option(metavar="BYTES")] = 64,
    duration: Annotated[str, Option(metavar="TIME", help="For each cable.")] = "2s",
    stamps: Stamps = "auto",
    rate_control: Annotated[str, Option(metavar="METHOD")] = "software",
    out: ReportFolder = None,
    seed: Seed = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Fit the tester's offset and the cables' speed to latencies over several lengths."""

    def show(result: "CablesResult | Run") -> None:
        from ..analysis.store.runs import Run

        # After Ctrl-C there is only the run.
        if isinstance(result, Run):
            _show_run(result)
        else:
            print_table(result.table())
            _show_calibration(result)

    conclude(
        lambda: gaplab.calibrate_cables(
            file,
            testbed=testbed,
            lengths=lengths,
            granularity=granularity,
            tolerance=tolerance,
            size=size,
            duration=duration,
            stamps=stamps,
            rate_control=rate_control,
            out=out,
            seed=seed,
            quiet=quiet,
        ),
        show,
        as_json,
    )


def clocks(
    testbed: Testbed = "veth",
    duration: Annotated[str, Option(metavar="TIME", help="From 100ms to 10h.")] = "10s",
    out: ReportFolder = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Measure the offset, drift and stability of the system time and the NICs' clocks."""
    conclude(
        lambda: gaplab.calibrate_clocks(testbed=testbed, duration=duration, out=out, quiet=quiet),
        lambda result: print_table(result.table()),
        as_json,
    )


def _show_diagnosis(diagnosis: "Diagnosis") -> None:
    width = max(len(check.name) for check in diagnosis.checks)
    for check in diagnosis.checks:
        print(f"{check.status:<7} {check.name:<{width}}  {check.found}")
        if check.remedy:
            print(f"{'':<7} {'':<{width}}  {check.remedy}")


def doctor(
    port: Annotated[str | None, Option("--port", metavar="PORT", help="Check it too.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Say what this machine can do, and what to change. Sends nothing."""
    conclude(lambda: gaplab.doctor(port, force=force), _show_diagnosis, as_json)


def init(
    path: Annotated[Path | None, Argument(metavar="[FILE]", help="Default: testbed.toml.")] = None,
    example: Annotated[
        str | None, Option(metavar="NAME", help="loopback, device or osnt; or veth, sim or qemu.")
    ] = None,
    experiment: Annotated[
        str | None, Option(metavar="NAME", help="Copy its script instead.")
    ] = None,
    docker: Annotated[bool, Option("--docker", help="Write the images' folder instead.")] = False,
    as_json: Json = False,
) -> None:
    """Write a commented testbed to start from."""
    written = gaplab.init(path, example=example, experiment=experiment, docker=docker)
    if as_json:
        print_json({"file": str(written)})
    else:
        print(f"Wrote {written}")
