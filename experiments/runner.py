"""Runs experiments on a testbed, into a stored run with its report."""

import fcntl
import runpy
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from ..analysis.runs import Run, create_run, resume_run
from ..calibration.choice import Calibrations
from ..generators.plan import Cpus
from ..generators.process import Engine
from ..generators.stamps import Stamps
from ..schema.errors import InputError, Interrupted, unknown
from ..schema.progress import Progress
from ..schema.traffic import check_seed
from ..schema.verdict import Thresholds
from .lab import Lab
from .parameters import bind_parameters
from .sweeps import conclude_repeats
from .testbeds import find_testbed, open_testbed

EXPERIMENTS = [
    *("loopback", "timestamps", "precision", "validate"),
    *("patterns", "throughput", "flows", "qos", "driver", "pages", "numa"),
]
_MOST_REPEATS = 10_000


def find_experiment(name: str | Path) -> tuple[str, Callable[..., Any]]:
    """One of ours, or a user's file with a function `experiment(lab, ...)`."""
    if (file := Path(name)).suffix.lower() != ".py":
        if (name := str(name).lower()) not in EXPERIMENTS:
            raise unknown("experiment", name, [*EXPERIMENTS, "FILE.py"])
        return name, import_module(f".{name}", __package__).experiment
    if not file.is_file():
        raise InputError(
            f"There is no file {file}: `gaplab init --experiment patterns` writes one."
        )
    if not callable(function := runpy.run_path(str(file)).get("experiment")):
        raise InputError(f"{file} has no experiment: define a function experiment(lab).")
    return file.stem, function


@contextmanager
def _only_writer(run: Run) -> Iterator[None]:
    with (run.path / "run.json").open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{run.path} is still running: let it end first.") from None
        yield


@contextmanager
def _reported(run: Run, progress: Progress) -> Iterator[None]:
    """However it ends, a run with results gets its report, and one without is taken back."""
    try:
        yield
    except KeyboardInterrupt:
        if run.trials:
            raise Interrupted(run) from None
        raise
    finally:
        if run.trials or run.summaries:
            from ..analysis.report import report

            progress.context = ""
            progress.begin("Writing the report")
            report(run)
        else:
            run.discard()


@contextmanager
def open_lab(
    name: str,
    *,
    testbed: str | Path = "veth",
    device: str | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    seed: int | None = None,
    thresholds: Thresholds | None = None,
    cpu: Cpus = None,
    stamps: str = "auto",
    calibration: str | Path = "auto",
    quiet: bool = False,
) -> Iterator[Lab]:
    """Builds the testbed, and starts a run or goes on with one."""
    choices = (thresholds or Thresholds(), cpu, Stamps.parse(stamps), Calibrations(calibration))
    seed, bed_name = check_seed(seed), find_testbed(testbed).stem
    earlier = resume_run(out, name, bed_name) if resume else None
    with Progress(quiet) as progress:
        progress.begin(f"Building the {bed_name} testbed")
        with open_testbed(testbed, device, name) as bed, Engine(bed.host) as engine:
            run = earlier or create_run(out, name, bed.name, bed.source, engine.describe(), seed)
            lab = Lab(bed, engine, run, progress, *choices)
            with _only_writer(run), _reported(run, progress), closing(lab.bench):
                yield lab


def run(
    experiment: str | Path,
    *,
    testbed: str | Path = "veth",
    device: str | None = None,
    out: str | Path | None = None,
    repeats: int = 1,
    resume: bool = False,
    seed: int | None = None,
    thresholds: Thresholds | None = None,
    cpu: Cpus = None,
    stamps: str = "auto",
    calibration: str | Path = "auto",
    quiet: bool = False,
    **parameters: object,
) -> Run:
    """Runs one experiment. `parameters` are the experiment's own."""
    if not 1 <= repeats <= _MOST_REPEATS:
        raise InputError(f"{repeats} repeats are out of range: give 1 to {_MOST_REPEATS:,}.")
    name, function = find_experiment(experiment)
    call = bind_parameters(function, parameters)
    with (
        open_lab(
            name,
            testbed=testbed,
            device=device,
            out=out,
            resume=resume,
            seed=seed,
            thresholds=thresholds,
            cpu=cpu,
            stamps=stamps,
            calibration=calibration,
            quiet=quiet,
        ) as lab,
        lab.named(name),
    ):
        lab.repeats = repeats
        call(lab)
        conclude_repeats(lab, name)
    return lab.run


def demo(
    *, out: str | Path | None = None, cpu: Cpus = None, stamps: str = "auto", quiet: bool = False
) -> Run:
    """Calibrates a private veth lab, checks the generator, and loads a real kernel queue."""
    steps: dict[str, dict[str, object]] = {
        "loopback": {"sizes": [64], "rate": ["5kpps"]},
        "precision": {"search": False},
        "patterns": {"patterns": ["cbr", "poisson"]},
    }
    with open_lab("demo", out=out, cpu=cpu, stamps=stamps, calibration="fresh", quiet=quiet) as lab:
        for step, parameters in steps.items():
            with lab.named(step):
                find_experiment(step)[1](lab, **parameters)
    return lab.run
