"""The parts of a report that are about one stored run."""

from collections.abc import Callable

from ...schema.files import reading_json
from ...schema.quantities import show_bps
from ...schema.table import Table
from ...schema.trial import Trial
from ..statistics.names import by_experiment
from ..store.runs import Run
from . import cables, loopback, patterns, precision, qos, summary, timestamps
from .figure import Figure
from .page import Section
from .summaries import summary_table
from .tables import accounting_table, trial_tables

_GENERATOR_FAULTS = {"rate", "late", "dry", "pattern", "burst", "stall", "receiver-dropped"}
_Introduction = str | Callable[[list[Trial]], str]
_EXPERIMENTS: dict[str, tuple[_Introduction, Callable[[Run, list[Trial]], list[Figure]]]] = {
    "loopback": (loopback.INTRODUCTION, loopback.figures),
    "cables": (cables.INTRODUCTION, cables.figures),
    "timestamps": (timestamps.INTRODUCTION, timestamps.figures),
    "precision": (precision.INTRODUCTION, precision.figures),
    "qos": (qos.INTRODUCTION, qos.figures),
    "patterns": (patterns.introduction, patterns.figures),
}


def _setup_table(run: Run) -> Table:
    info, host, fitness = run.info, run.info.host, None
    if (kept := run.path / "calibration.json").exists():
        with reading_json(kept) as calibration:
            fitness = calibration["fitness"]
    links = {show_bps(trial.link_bps) for trial in run.trials if trial.link_bps}
    facts = {
        "Source": run.source,
        "Started": f"{info.started:%Y-%m-%d %H:%M:%S %z}",
        "Testbed": info.testbed,
        "CPU": f"{host.cpu}, {len(host.cpus)} cores"
        + (", in a virtual machine" if host.virtual_machine else ""),
        "Kernel": host.kernel,
        "Clock": f"{host.clock_source}; cycle counter measured at {host.tsc_hz / 1e6:.3f} MHz",
        "Link, as reported": ", ".join(sorted(links)),
        "Rate control": ", ".join(sorted({trial.rate_control for trial in run.trials})),
        "Stamps": "; ".join(sorted({trial.stamps for trial in run.trials})),
        "Calibration": fitness,
        "gaplab": info.gaplab_version,
    }
    return Table("Set-up", [], [[name, str(text)] for name, text in facts.items() if text], [])


def run_sections(run: Run) -> list[Section]:
    sections = [Section(summary_table(one), figures=summary.figures(one)) for one in run.summaries]
    for name, trials in by_experiment(run.trials).items():
        introduction, draw = _EXPERIMENTS.get(name, ("", lambda run, trials: []))
        # Where the generator is what is measured, its failures are results, and are drawn as such.
        excused = _GENERATOR_FAULTS if name == "precision" else set()
        usable = [
            trial
            for trial in trials
            if (trial.gaps_ns or trial.latency_ns)
            and {one.code for one in trial.reasons} <= excused
        ]
        if callable(introduction):
            introduction = introduction(usable)
        first, *more = trial_tables(trials)
        sections.append(Section(first, introduction, draw(run, usable) if usable else []))
        sections += map(Section, more)
    if run.trials:
        sections.append(Section(accounting_table(run.trials)))
    return [*sections, Section(_setup_table(run))]
