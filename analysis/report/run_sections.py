"""The parts of a report that are about one stored run."""

from collections.abc import Sequence

import numpy as np

from ...schema.files import reading_json
from ...schema.quantities import show_bps
from ...schema.table import Table
from ...schema.trial import Trial
from ..statistics.names import by_experiment
from ..statistics.percentiles import supported
from ..store.charts import Axis, Bars, Chart, Line, Panel, time_unit
from ..store.presentations import Presentation, Section
from ..store.runs import Run
from . import columns
from .latency_table import latency_table
from .summaries import summary_section
from .tables import accounting_table, drawable, trial_sections

_MOST_BARS = 30


def _latency_charts(run: Run, trials: Sequence[Trial]) -> list[Chart]:
    latencies = {trial.number: trial.latency_ns for trial in drawable(trials) if trial.latency_ns}
    if not latencies:
        return []
    scale, unit = time_unit(max(latency.p99 for latency in latencies.values()) / 10)
    panel = Panel(Axis("trial"), Axis(f"latency [{unit}]"), legend="beside")
    for name in ("mean", "p99"):
        values = np.array([supported(latency, name) for latency in latencies.values()], dtype=float)
        if np.isnan(values).all():
            continue
        if len(latencies) <= _MOST_BARS:
            panel.series.append(Bars(name, [*map(str, latencies)], values / scale))
        else:
            panel.series.append(Line(name, [*latencies], values / scale, stroke=None, marker="dot"))
    return [Chart("latency-by-trial", "The latency of each valid trial.", run.source, [panel])]


def generic_sections(run: Run, trials: list[Trial]) -> list[Section]:
    """For an experiment with no sections of its own: what tells its trials apart, and the latency."""
    shown = [*columns.swept(trials), *columns.LOAD, *columns.LATENCY]
    return trial_sections(trials[0].experiment, trials, shown, figures=_latency_charts(run, trials))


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
    return Table("Set-up", [], [[name, str(text)] for name, text in facts.items() if text])


def run_sections(run: Run, presentation: Presentation) -> list[Section]:
    sections = [summary_section(summary) for summary in run.summaries]
    for name, trials in by_experiment(run.trials).items():
        sections += presentation[name] if name in presentation else generic_sections(run, trials)
        if statistics := latency_table(trials):
            sections.append(Section(statistics))
    if run.trials:
        sections.append(Section(accounting_table(run.trials)))
    return [*sections, Section(_setup_table(run))]
