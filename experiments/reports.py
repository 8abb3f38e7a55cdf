"""Reports on stored runs. A run that has no presentation gets that of the built-in experiments."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..analysis.statistics.names import by_experiment
from ..analysis.store import runs
from ..analysis.store.presentations import Presentation, stored_presentation
from .catalogue import Experiment, built_in

# Drawing is imported only where it is needed, since matplotlib takes long to load.
if TYPE_CHECKING:
    from ..analysis.report.figure import Figure
    from ..analysis.statistics.stored import Result


class ShownRun(runs.Run):
    """A run that shows its report in a notebook."""

    def _repr_html_(self) -> str:
        from ..analysis.report import results

        return results.as_html(self, presentation_of)


def shown(run: runs.Run) -> ShownRun:
    return ShownRun(**vars(run))


def open_run(folder: str | Path) -> ShownRun:
    """Opens a stored run with all the trials that were measured to their end."""
    return shown(runs.open_run(folder))


def finish_analysis(folder: str | Path) -> ShownRun:
    """Analyses those of a stored run's trials whose analysis failed or was cut off."""
    from .trials.analyse import conclude_unanalysed

    run = open_run(folder)
    conclude_unanalysed(run)
    return run


def present(run: runs.Run, asked: Experiment | None = None) -> Presentation:
    """`asked` presents its own trials. Any others, such as a calibration's, go by their kind."""
    from ..analysis.report.run_sections import generic_sections

    presentation = {}
    for name, trials in by_experiment(run.trials).items():
        experiment = asked if asked and asked.name == name else built_in(run.kind_of(name))
        own_sections = experiment.report_sections if experiment else None
        presentation[name] = list((own_sections or generic_sections)(run, trials))
    return presentation


def presentation_of(run: runs.Run) -> Presentation:
    return stored_presentation(run) or present(run)


def report(*results: "Result | str | Path", out: str | Path | None = None) -> Path:
    """Writes a report on stored runs or analysed files, and returns the page's path.

    A single run's report goes into its own folder unless `out` is given.
    """
    from ..analysis.report import results as reporting

    return reporting.report(*results, out=out, presenter=presentation_of)


def figures(*results: "Result | str | Path") -> "dict[str, Figure]":
    """The figures of the report on `results`, by the names that their files would have."""
    from ..analysis.report import results as reporting

    return reporting.figures(*results, presenter=presentation_of)
