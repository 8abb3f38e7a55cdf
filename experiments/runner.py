"""Runs experiments on a testbed, into a stored run with its report."""

import runpy
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from ..analysis.store.runs import Request, Run, create_run, resume_run
from ..calibration.choice import Calibrations
from ..generators.plan import Cpus, parse_cpus
from ..generators.process import Engine
from ..generators.stamps import Stamps
from ..schema.errors import InputError, Interrupted, unknown
from ..schema.progress import Progress
from ..schema.traffic import check_seed
from ..schema.verdict import Thresholds
from .lab import Lab
from .parameters import bind_parameters, defaults
from .sweeps import conclude_repeats
from .testbeds import choose_device, find_testbed, open_testbed
from .testbeds.description import read_description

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
        return name, import_module(
            f".builtin.{name}" if name != "loopback" else ".loopback", __package__
        ).experiment
    if not file.is_file():
        raise InputError(
            f"There is no file {file}: `gaplab init --experiment patterns` writes one."
        )
    if not callable(function := runpy.run_path(str(file)).get("experiment")):
        raise InputError(f"{file} has no experiment: define a function experiment(lab).")
    return file.stem, function


def _request(
    name: str, testbed: Path, device: str | None, options: Mapping[str, object], script: Path | None
) -> Request:
    described = read_description(testbed)
    device, about = choose_device(described, device, name)
    set_up = [described.model_dump(include={"ports", "paths"}), about.model_dump()]
    return Request(
        device=device,
        set_up=sha256(to_json(set_up, fallback=str)).hexdigest()[:16],
        options=to_jsonable_python(options, fallback=str, inf_nan_mode="strings"),
        testbed_text=testbed.read_text(encoding="utf-8", errors="replace"),
        script_text=script and script.read_text(encoding="utf-8", errors="replace"),
    )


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
        if run.unanalysed():
            # What has stopped the analysis would stop the report too, and hide the cause.
            progress.say(f"The raw data is stored: `gaplab report {run.path}` analyses it.")
        elif run.trials or run.summaries:
            from ..analysis.report.results import report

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
    keep_samples: bool = False,
    quiet: bool = False,
    parameters: Mapping[str, object] | None = None,
    script: Path | None = None,
) -> Iterator[Lab]:
    """Builds the testbed, and starts a run or goes on with one. It stores the experiment's
    `parameters` and `script`."""
    thresholds, cpus, asked_stamps = (
        thresholds or Thresholds(),
        parse_cpus(cpu),
        Stamps.parse(stamps),
    )
    calibrations, own_seed, file = (
        Calibrations(calibration),
        check_seed(seed),
        find_testbed(testbed),
    )
    options = {
        "cpu": ",".join(map(str, cpus)) or None,
        "stamps": str(asked_stamps or "auto"),
        "calibration": str(calibration),
        "thresholds": thresholds,
    }
    request = _request(name, file, device, options | dict(parameters or {}), script)
    given_seed = None if seed is None else own_seed
    earlier = resume_run(out, name, file.stem, request, given_seed) if resume else None
    with Progress(quiet) as progress:
        progress.begin(f"Building the {file.stem} testbed")
        with open_testbed(testbed, device, name, cpus) as bed, Engine(bed.host) as engine:
            run = earlier or create_run(
                out, name, bed.name, bed.source, engine.describe(), own_seed, request
            )
            lab = Lab(bed, engine, run, progress, thresholds, cpu, asked_stamps, calibrations)
            lab.keeps_samples = keep_samples
            with run.locked(), _reported(run, progress), closing(lab.bench):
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
    keep_samples: bool = False,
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
            keep_samples=keep_samples,
            quiet=quiet,
            parameters=defaults(function) | call.keywords,
            script=None
            if name in EXPERIMENTS and not Path(experiment).suffix
            else Path(experiment),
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
