"""The public functions on stored results: one trial's samples, and a comparison of two results."""

from pathlib import Path

from ..schema.table import Table
from ..schema.trial import Trial
from .files import FileResult
from .report.comparison_table import comparison_table
from .statistics import comparison, stored
from .store.runs import Run


class TrialFindings(stored.TrialFindings, FileResult):
    """What `analyze_trial` finds."""


class Comparison(comparison.Comparison):
    def table(self) -> Table:
        return comparison_table(self)

    def _repr_html_(self) -> str:
        from .report.results import as_html

        return as_html(self)


def analyze_trial(run: Run, trial: Trial, *, probes: bool = True) -> TrialFindings:
    """A stored trial as `analyze` gives a capture, with intervals, samples and figures.

    With hardware timestamps, the `probes` have the latency, and all the packets only the gaps.
    """
    return TrialFindings.model_construct(**dict(stored.trial_findings(run, trial, probes)))


def compare(a: stored.Result | str | Path, b: stored.Result | str | Path) -> Comparison:
    """Compares two runs point by point, or two results of `analyze` or `latency`."""
    return Comparison.model_construct(**dict(comparison.compare(a, b)))
