"""Runs experiments on a testbed, into a stored run with its report."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path

from pydantic_core import to_json, to_jsonable_python

from ..analysis.store.presentations import store_presentation
from ..analysis.store.runs import Request, Run, create_run, resume_run
from ..calibration.choice import Calibrations
from ..generators.cpus import Cpus, parse_cpus
from ..generators.process import Engine
from ..schema.errors import InputError, Interrupted
from ..schema.progress import Progress
from ..schema.timestamps import Timestamping
from ..schema.traffic import check_seed
from ..schema.verdict import Thresholds
from .catalogue import Experiment, find_experiment
from .lab import Lab
from .parameters import bind_parameters
from .repeats import summary_of_repeats
from .reports import present, report, shown
from .testbeds import choose_device, find_testbed, open_testbed
from .testbeds.description import read_description

_MOST_REPEATS = 10_000


def _request(
    name: str,
    experiment: Experiment | None,
    testbed: Path,
    device: str | None,
    options: Mapping[str, object],
) -> Request:
    described = read_description(testbed)
    kind, script = (experiment.kind, experiment.script) if experiment else (name, None)
    # A device that names a copy comes before one that names its original.
    is_named = any(name in about.default_for for about in described.devices.values())
    device, about = choose_device(described, device, name if is_named else kind)
    set_up = [described.model_dump(include={"ports", "paths"}), about.model_dump()]
    return Request(
        kind=kind,
        device=device,
        set_up=sha256(to_json(set_up, fallback=str)).hexdigest()[:16],
        options=to_jsonable_python(options, fallback=str, inf_nan_mode="strings"),
        testbed_text=testbed.read_text(encoding="utf-8", errors="replace"),
        script_text=script and script.read_text(encoding="utf-8", errors="replace"),
    )


@contextmanager
def _reported(run: Run, experiment: Experiment | None, progress: Progress) -> Iterator[None]:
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
            progress.context = ""
            progress.begin("Writing the report")
            store_presentation(run, present(run, experiment))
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
    experiment: Experiment | None = None,
) -> Iterator[Lab]:
    """Builds the testbed, and starts a run or goes on with one.

    The run stores the `experiment`'s `parameters`, its script and its presentation.
    """
    thresholds, cpus = thresholds or Thresholds(), parse_cpus(cpu)
    asked_stamps, calibrations = Timestamping.parse(stamps), Calibrations(calibration)
    own_seed, file = check_seed(seed), find_testbed(testbed)
    options = {
        "cpu": ",".join(map(str, cpus)) or None,
        "stamps": str(asked_stamps or "auto"),
        "calibration": str(calibration),
        "thresholds": thresholds,
    }
    request = _request(name, experiment, file, device, options | dict(parameters or {}))
    given_seed = None if seed is None else own_seed
    earlier = resume_run(out, name, file.stem, request, given_seed) if resume else None
    with Progress(quiet) as progress:
        progress.begin(f"Building the {file.stem} testbed")
        with open_testbed(testbed, request.device, name, cpus) as bed, Engine(bed.host) as engine:
            run = shown(
                earlier
                or create_run(out, name, bed.name, bed.source, engine.describe(), own_seed, request)
            )
            lab = Lab(bed, engine, run, progress, thresholds, cpu, asked_stamps, calibrations)
            lab.keeps_samples = keep_samples
            with run.locked(), _reported(run, experiment, progress), closing(lab):
                yield lab


def run(
    experiment: str | Path | Experiment,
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
    if not isinstance(experiment, Experiment):
        experiment = find_experiment(experiment)
    name, call = experiment.name, bind_parameters(experiment.function, parameters)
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
            parameters=call.keywords,
            experiment=experiment,
        ) as lab,
        lab.named(name),
    ):
        lab.repeats = repeats
        call(lab)
        if summary := summary_of_repeats(lab.run, name):
            lab.run.add_summary(summary)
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
                find_experiment(step).function(lab, **parameters)
    return lab.run
