"""`gaplab report A B`: whether two results differ by more than their uncertainty."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, computed_field

from ..schema.errors import InputError
from ..schema.model import Record
from ..schema.quantities import show_pps
from ..schema.source import Source
from ..schema.trial import Trial
from . import _native
from .answers import Interval
from .findings import Findings
from .findings_table import show_interval, show_ns
from .intervals import student_t
from .runs import Run
from .stored import Result, analyze_trial, name_of, open_results
from .tables import Table, contender

_STATISTICS = ["mean", "p50", "p99", "p99.9"]
_CAVEAT = (
    "The intervals hold together at 95 %. They come from within each result, so they leave out "
    "what changes from one run to the next: compare two repeats to see that."
)


class Difference(Record):
    case: str
    """Which trials; empty for files."""
    quantity: str
    statistic: str
    a_ns: float
    b_ns: float
    difference_ns: float
    """B less A."""
    interval_ns: Interval

    @computed_field  # type: ignore[prop-decorator]
    @property
    def differs(self) -> bool:
        low, high = self.interval_ns
        return (low is not None and low > 0) or (high is not None and high < 0)

    @property
    def verdict(self) -> str:
        if self.differs:
            return "B is higher" if self.difference_ns > 0 else "B is lower"
        return "too few samples" if None in self.interval_ns else "no clear difference"


@dataclass(frozen=True)
class Pair:
    case: str
    a: Findings
    b: Findings
    quantities: list[str]


class Comparison(Record):
    a: str
    b: str
    sources: tuple[Source, Source]
    differences: list[Difference]
    notes: list[str]
    pairs: list[Pair] = Field(exclude=True, repr=False)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def differ(self) -> bool | None:
        """None if they have nothing in common to compare."""
        return any(one.differs for one in self.differences) if self.differences else None

    def table(self) -> Table:
        rows = [
            [
                f"{one.case}: {one.quantity} {one.statistic}".removeprefix(": "),
                *map(show_ns, [one.a_ns, one.b_ns, one.difference_ns]),
                show_interval(one.interval_ns),
                one.verdict,
            ]
            for one in self.differences
        ]
        count = sum(one.differs for one in self.differences)
        verdicts = {
            True: [
                f"They differ beyond their uncertainty, in {count} of {len(rows)} rows.",
                _CAVEAT,
            ],
            False: ["They do not differ beyond their uncertainty.", _CAVEAT],
            None: ["They have nothing in common that has an uncertainty, so there is no verdict."],
        }
        title = f"A: {self.a} ({self.sources[0]}) against B: {self.b} ({self.sources[1]})"
        header = ["", "A", "B", "B − A", "interval", "verdict"]
        return Table(title, header, rows, [*verdicts[self.differ], *self.notes])

    def _repr_html_(self) -> str:
        from .report import as_html

        return as_html(self)


def _case(trial: Trial, with_contender: bool) -> str:
    rate = show_pps(trial.rate_pps) if trial.rate_pps else "max"
    parts = [trial.experiment, trial.pattern, f"ρ = {trial.load:g}" if trial.load else rate]
    parts += [f"{trial.size} B"] * (trial.size != 64 and not trial.load)
    return ", ".join(parts + [contender(trial)] * with_contender)


def _partners(ours: dict[str, Trial], theirs: dict[str, Trial]) -> Iterator[tuple[str, str]]:
    """Cases that both have. Then the rest of each experiment, if a parameter was changed for all."""
    yield from ((case, case) for case in ours if case in theirs)
    for experiment in dict.fromkeys(trial.experiment for trial in ours.values()):
        left, right = (
            [case for case in own if case not in other and own[case].experiment == experiment]
            for own, other in [(ours, theirs), (theirs, ours)]
        )
        if len(left) == len(right):
            yield from zip(left, right, strict=True)


def _trial_pairs(a: Run, b: Run, notes: list[str]) -> Iterator[Pair]:
    usable = [
        [t for t in run.trials if t.valid and t.gaps_ns and not t.searching] for run in (a, b)
    ]
    # Two runs of one method each compare the methods; else each method meets itself.
    several = any(len({contender(t) for t in trials}) > 1 for trials in usable)
    ours, theirs = ({_case(trial, several): trial for trial in trials} for trials in usable)
    partners = list(_partners(ours, theirs))
    for own, other in partners:
        changed = ", ".join(part for part in other.split(", ") if part not in own.split(", "))
        case = own if own == other else f"{own} against {changed or other}"
        quantity = "gaps" if ours[own].experiment == "precision" else "latency"
        yield Pair(case, analyze_trial(a, ours[own]), analyze_trial(b, theirs[other]), [quantity])
    if alone := len(ours) + len(theirs) - 2 * len(partners):
        notes.append(f"{alone} valid trials have no partner, and the verdict says nothing of them.")
    if invalid := sum(not trial.valid for run in (a, b) for trial in run.trials):
        notes.append(f"{invalid} trials are not valid, and are not compared.")


def _measures(found: Findings, quantity: str) -> dict[str, tuple[float, Interval]]:
    distribution, intervals = {
        "gaps": (found.gaps_ns, found.gaps_intervals_ns),
        "latency": (found.latency_ns, found.latency_intervals_ns),
    }[quantity]
    if not distribution or not intervals:
        return {}
    return {name: (distribution.to_dict()[name], intervals[name]) for name in _STATISTICS}


def _differences(pair: Pair, widening: float) -> Iterator[Difference]:
    """Each side of the interval joins the two sides that face it, as in Zou and Donner's MOVER."""
    for quantity in pair.quantities:
        ours, theirs = _measures(pair.a, quantity), _measures(pair.b, quantity)
        for name in ours if theirs else ():
            (a, (a_low, a_high)), (b, (b_low, b_high)) = ours[name], theirs[name]
            # Rounding can move any figure by a step, but for the mean gap, where it cancels.
            is_exact = (quantity, name) == ("gaps", "mean")
            step = 0 if is_exact else max(pair.a.resolution_ns, pair.b.resolution_ns)
            low = high = None
            if a_high is not None and b_low is not None:
                low = b - a - widening * math.hypot(a_high - a, b - b_low) - step
            if a_low is not None and b_high is not None:
                high = b - a + widening * math.hypot(a - a_low, b_high - b) + step
            yield Difference(
                case=pair.case,
                quantity=quantity,
                statistic=name,
                a_ns=a,
                b_ns=b,
                difference_ns=b - a,
                interval_ns=(low, high),
            )


def _pair_notes(pair: Pair) -> Iterator[str]:
    a, b = pair.a, pair.b
    if a.latency_ns and b.latency_ns and (a.offset_ns is None) != (b.offset_ns is None):
        yield "Only one of the two has an offset taken off."
    if a.lost or b.lost:
        lost = ["an unknown number" if one.lost is None else f"{one.lost:,}" for one in (a, b)]
        yield f"A lost {lost[0]} of its packets, and B {lost[1]}."
    if any(one.latency_ns and not one.latency_intervals_ns for one in (a, b)):
        yield "A histogram has no order in time, and under ten samples make no interval."


def _compare(a: Result, b: Result) -> Comparison:
    notes: list[str] = []
    if isinstance(a, Run) and isinstance(b, Run):
        pairs = list(_trial_pairs(a, b, notes))
    elif isinstance(a, Findings) and isinstance(b, Findings):
        pairs = [Pair("", a, b, ["latency", "gaps"])]
    else:
        pairs, notes = [], ["A run is compared with a run, and a file with a file."]
    if a.source != b.source:
        notes.append(
            f"A is {a.source} and B is {b.source}, which are not the same kind of evidence."
        )
    notes += [
        f"{pair.case}: {note}".removeprefix(": ") for pair in pairs for note in _pair_notes(pair)
    ]
    # Bonferroni: among many rows, some would differ by chance.
    rows, freedom = sum(1 for pair in pairs for _ in _differences(pair, 1)), _native.BATCHES - 1
    widening = student_t(freedom, 1 - 0.05 / max(rows, 1)) / student_t(freedom)
    return Comparison(
        a=name_of(a),
        b=name_of(b),
        sources=(a.source, b.source),
        differences=[one for pair in pairs for one in _differences(pair, widening)],
        notes=notes,
        pairs=pairs,
    )


def compare(a: Result | str | Path, b: Result | str | Path) -> Comparison:
    """Compares two runs trial by trial, or two results of `analyze` or `latency`."""
    if len(results := open_results((a, b))) != 2:
        raise InputError("A folder holds several files' results: compare the files themselves.")
    return _compare(*results)
