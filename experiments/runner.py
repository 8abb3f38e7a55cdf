"""Runs experiments on a testbed, into a stored run with its report."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import Field

from ..analysis.runs import Run, create_run
from ..generators.plan import Cpus
from ..generators.process import Engine
from ..schema.errors import GaplabError, Interrupted, unknown
from ..schema.model import Record
from ..schema.progress import Progress
from ..schema.source import Source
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


def _run_steps(
    name: str,
    steps: Sequence[tuple[str, dict[str, Any]]],
    testbed_name: str,
    out: str | Path | None,
    thresholds: Thresholds | None,
    cpu: Cpus,
    quiet: bool,
) -> Run:
    calls = [(step, bind_parameters(find_experiment(step), given)) for step, given in steps]
    stored = None
    with Progress(quiet) as progress:
        try:
            progress.begin(f"Building the {testbed_name} testbed")
            with open_testbed(testbed_name) as testbed, Engine(testbed.host) as engine:
                stored = create_run(out, name, testbed.name, testbed.source, engine.describe())
                lab = Lab(testbed, engine, stored, progress, thresholds or Thresholds(), cpu)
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
    thresholds: Thresholds | None = None,
    cpu: Cpus = None,
    quiet: bool = False,
    **parameters: object,
) -> Run:
    """Runs one experiment. `parameters` are the experiment's own."""
    name = experiment.lower()
    return _run_steps(name, [(name, parameters)], testbed, out, thresholds, cpu, quiet)


def demo(*, out: str | Path | None = None, cpu: Cpus = None, quiet: bool = False) -> Run:
    """Calibrates a private veth lab, checks the generator, and loads a real kernel queue."""
    steps: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in EXPERIMENTS[:3]]
    return _run_steps("demo", steps, "veth", out, None, cpu, quiet)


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
    cpu: Cpus = None,
    quiet: bool = False,
    **parameters: object,
) -> LoopbackResult:
    """Measures the offset and noise floor of a testbed's loopback."""
    stored = _run_steps("loopback", [("loopback", parameters)], testbed, out, None, cpu, quiet)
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
