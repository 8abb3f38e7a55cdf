"""The commands that build a lab or look at one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import gaplab

from ..schema.errors import InputError
from ..schema.quantities import parse_number
from .options import Cpu, Force, Json, Quiet, ReportFolder, RunFolder, Seed, Stamps, Testbed
from .output import conclude, print_json, print_table

if TYPE_CHECKING:
    from ..analysis.store.runs import Run
    from ..calibration.cables_file import CablesResult
    from ..experiments.calibrate import LoopbackResult
    from ..experiments.doctor import Diagnosis
    from ..schema.trial import Trial


def _show_trials(trials: "list[Trial]", folder: Path, run: "Run | None" = None) -> None:
    from ..analysis.report.folder import page_in
    from ..analysis.report.summaries import summary_table
    from ..analysis.report.tables import trial_tables
    from ..analysis.statistics.names import by_experiment

    summaries = run.summaries if run else []
    # Where an experiment draws its own conclusions, its many trials are left to the report.
    told = {one.experiment for one in summaries if one.title != "Across repeats"}
    groups = [own for name, own in by_experiment(trials).items() if name not in told]
    tables = [table for own in groups for table in trial_tables(own)]
    for table in [*tables, *(summary_table(one) for one in summaries)]:
        print_table(table, left=any(len(cell) > 30 for row in table.rows for cell in row))
        print()
    if (page := page_in(folder)).exists():
        print(f"Report: {page}")


def _parameters(context: Context) -> dict[str, Any]:
    """An experiment's own options, written `--name value` or `--name=value`."""
    words, parameters = iter(context.args), {}
    for word in words:
        name, equals, value = word.removeprefix("--").partition("=")
        if not word.startswith("--") or not (value := value if equals else next(words, "")):
            raise InputError(f"'{word}' is no parameter: write it like --loads 0.3,0.5.")
        if value.startswith("--") and not equals:
            raise InputError(f"{word} has no value: give it one before {value}.")
        parameters[name.replace("-", "_")] = value
    return parameters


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
        lambda stored: _show_trials(stored.trials, stored.path, stored),
        as_json,
    )


def run(
    context: Context,
    experiment: Annotated[
        str, Argument(metavar="EXPERIMENT", help="One of those above, or FILE.py.")
    ],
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
) -> None:
    """Run an experiment. Further options are its parameters.

    \b
    precision  --rates 10kpps,100kpps --patterns cbr,poisson --methods software,crc-gap
               --generators gaplab,sockperf,tcpreplay,trafgen,iperf3,d-itg --command TEMPLATE
               --size 64 --duration 1.5s --filler bad-fcs --min-filler 64 --search no
    patterns   --loads 0.3,0.5,0.7 --patterns cbr,poisson,burst:32 --size N --duration 3s
               --rate-control software; --rates 5kpps,8kpps in place of the loads
    throughput --sizes 64,1518 --losses 0,0.01 --parts throughput,latency,loss,back-to-back
               --duration 2s --width 0.005 --rate-control auto
    driver     --batches 1,32 --rings 64,4096 --interrupts 0us,50us --size 64 --duration 1s
    pages      --pages 4K,2M,1G --sizes 64,1518 --batches 8,32 --ring 4096 --duration 1s
    numa       --nodes 0,1 --size 64 --batch 32 --duration 1s
    flows      --traffic FILE.toml --path device --rate RATE --duration TIME --both-ways no
    qos        --loads 0,0.5,0.85 --foreground-load 0.05 --pattern poisson --duration 3s
    validate   --rate 100kpps --frames 20000
    timestamps --methods hardware,kernel,software --rates 5kpps,100kpps --duration 1s
               --size 64
    """
    conclude(
        lambda: gaplab.run(
            experiment,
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
            **_parameters(context),
        ),
        lambda stored: _show_trials(stored.trials, stored.path, stored),
        as_json,
    )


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
) -> None:
    """Measure the offset and the noise floor with no device in the path.

    Further options: --sizes 64,1518 --rate 5kpps,20kpps --duration 2s --cable 2m
    --rate-control software
    """

    def show(result: "LoopbackResult") -> None:
        _show_trials(result.trials, result.path)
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
            **_parameters(context),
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

    def show(result: "CablesResult") -> None:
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
    print_json({"file": str(written)}) if as_json else print(f"Wrote {written}")
