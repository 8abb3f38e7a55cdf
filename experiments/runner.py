"""Runs experiments on a testbed, into a stored run with its report."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from ..analysis.runs import Run, create_run
from ..calibration.choice import Calibrations
from ..generators.plan import Cpus
from ..generators.process import Engine
from ..generators.stamps import Stamps
from ..schema.errors import Interrupted, unknown
from ..schema.progress import Progress
from ..schema.traffic import check_seed
from ..schema.verdict import Thresholds
from .lab import Lab
from .parameters import bind_parameters
from .testbeds import open_testbed

EXPERIMENTS = ["loopback", "timestamps", "precision", "patterns"]


def find_experiment(name: str) -> Callable[..., Any]:
    if name not in EXPERIMENTS:
        raise unknown("experiment", name, EXPERIMENTS)
    experiment: Callable[..., Any] = import_module(f".{name}", __package__).experiment
    return experiment


@contextmanager
def open_lab(
    name: str,
    *,
    testbed: str = "veth",
    out: str | Path | None = None,
    seed: int | None = None,
    thresholds: Thresholds | None = None,
    cpu: Cpus = None,
    stamps: str = "auto",
    calibration: str | Path = "auto",
    quiet: bool = False,
) -> Iterator[Lab]:
    """Builds the testbed and starts a run. At the end, however it comes, the run gets its report."""
    choices = (thresholds or Thresholds(), cpu, Stamps.parse(stamps), Calibrations(calibration))
    seed, stored = check_seed(seed), None
    with Progress(quiet) as progress:
        try:
            progress.begin(f"Building the {testbed} testbed")
            with open_testbed(testbed) as bed, Engine(bed.host) as engine:
                stored = create_run(out, name, bed.name, bed.source, engine.describe(), seed)
                lab = Lab(bed, engine, stored, progress, *choices)
                with closing(lab.bench):
                    yield lab
        except KeyboardInterrupt:
            if stored and stored.trials:
                raise Interrupted(stored) from None
            raise
        finally:
            if stored and stored.trials:
                from ..analysis.report import report

                progress.begin("Writing the report")
                report(stored)
            elif stored:
                stored.discard()


def run(
    experiment: str,
    *,
    testbed: str = "veth",
    out: str | Path | None = None,
    seed: int | None = None,
    thresholds: Thresholds | None = None,
    cpu: Cpus = None,
    stamps: str = "auto",
    calibration: str | Path = "auto",
    quiet: bool = False,
    **parameters: object,
) -> Run:
    """Runs one experiment. `parameters` are the experiment's own."""
    call = bind_parameters(find_experiment(name := experiment.lower()), parameters)
    with (
        open_lab(
            name,
            testbed=testbed,
            out=out,
            seed=seed,
            thresholds=thresholds,
            cpu=cpu,
            stamps=stamps,
            calibration=calibration,
            quiet=quiet,
        ) as lab,
        lab.named(name),
    ):
        call(lab)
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
                find_experiment(step)(lab, **parameters)
    return lab.run
