"""Runs experiments on a testbed, into a stored run with its report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from pydantic import Field

from ..analysis.runs import Run, create_run
from ..generators.plan import Cpus
from ..generators.process import Engine
from ..schema.errors import GaplabError, Interrupted, unknown
from ..schema.model import Record
from ..schema.progress import Progress
from ..schema.source import Source
from ..schema.traffic import check_seed
from ..schema.trial import Estimate, Trial
from ..schema.verdict import Thresholds
from .lab import Lab
from .parameters import bind_parameters
from .testbeds import open_testbed

EXPERIMENTS = ["loopback", "precision", "patterns"]


def find_experiment(name: str) -> Callable[..., None]:
    if name not in EXPERIMENTS:
        raise unknown("experiment", name, EXPERIMENTS)
    experiment: Callable[..., None] = import_module(f".{name}", __package__).experiment
    return experiment


@dataclass(frozen=True)
class _Options:
    testbed: str = "veth"
    out: str | Path | None = None
    seed: int | None = None
    thresholds: Thresholds | None = None
    cpu: Cpus = None
    quiet: bool = False


def _run_steps(name: str, steps: Mapping[str, Mapping[str, object]], options: _Options) -> Run:
    calls = [(step, bind_parameters(find_experiment(step), given)) for step, given in steps.items()]
    seed, thresholds = check_seed(options.seed), options.thresholds or Thresholds()
    stored = None
    with Progress(options.quiet) as progress:
        try:
            progress.begin(f"Building the {options.testbed} testbed")
            with open_testbed(options.testbed) as testbed, Engine(testbed.host) as engine:
                host = engine.describe()
                stored = create_run(options.out, name, testbed.name, testbed.source, host, seed)
                lab = Lab(testbed, engine, stored, progress, thresholds, options.cpu)
                for step, call in calls:
                    with lab.named(step):
                        call(lab)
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
    return stored


def run(
    experiment: str,
    *,
    testbed: str = "veth",
    out: str | Path | None = None,
    seed: int | None = None,
    thresholds: Thresholds | None = None,
    cpu: Cpus = None,
    quiet: bool = False,
    **parameters: object,
) -> Run:
    """Runs one experiment. `parameters` are the experiment's own."""
    name = experiment.lower()
    return _run_steps(
        name, {name: parameters}, _Options(testbed, out, seed, thresholds, cpu, quiet)
    )


def demo(*, out: str | Path | None = None, cpu: Cpus = None, quiet: bool = False) -> Run:
    """Calibrates a private veth lab, checks the generator, and loads a real kernel queue."""
    steps: dict[str, dict[str, object]] = {
        "loopback": {},
        "precision": {"search": False},
        "patterns": {},
    }
    return _run_steps("demo", steps, _Options(out=out, cpu=cpu, quiet=quiet))


class LoopbackResult(Record):
    """The first frame size's figures; `trials` has every size's."""

    source: Source
    valid: bool
    offset_ns: Estimate
    noise_ns: float | None
    path: Path = Field(alias="out")
    trials: list[Trial]


def calibrate_loopback(
    *,
    testbed: str = "veth",
    out: str | Path | None = None,
    seed: int | None = None,
    cpu: Cpus = None,
    quiet: bool = False,
    **parameters: object,
) -> LoopbackResult:
    """Measures the offset and noise floor of a testbed's loopback."""
    options = _Options(testbed, out, seed, cpu=cpu, quiet=quiet)
    stored = _run_steps("loopback", {"loopback": parameters}, options)
    # The last attempt at the first size is the one that counts.
    first = [trial for trial in stored.trials if trial.size == stored.trials[0].size][-1]
    if not first.offset_ns:
        raise GaplabError(f"There is no offset. {first.reasons[-1]}")
    return LoopbackResult(
        source=stored.source,
        valid=first.valid,
        offset_ns=first.offset_ns,
        noise_ns=first.noise_ns,
        path=stored.path,
        trials=stored.trials,
    )
