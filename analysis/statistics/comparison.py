"""`gaplab report A B`: whether two results differ by more than identical ones would."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field, computed_field

from ...schema.enums import Purpose
from ...schema.errors import InputError
from ...schema.model import Record
from ...schema.source import Source
from ...schema.statistics import Interval
from ..store.runs import Run
from .findings import Findings
from .measures import (
    RATE,
    SHARE,
    Measures,
    file_measures,
    offset_measures,
    point_measures,
    search_measures,
    timed_quantity,
)
from .points import Point, naming, pair_points, points_of
from .scatter import LOSS_WANDER, THROUGHPUT_WANDER, TIME_WANDER, Measure, difference_interval
from .stored import Result, is_valid, name_of, open_results, trial_findings

# The chance that any row differs though nothing has changed.
_FALSE_ALARMS = 0.05
# A row's part in that chance. Most goes to the figures that show a change first.
_WEIGHTS = {"mean": 6, RATE: 6, SHARE: 2}
_WANDER = TIME_WANDER | {SHARE: LOSS_WANDER, RATE: THROUGHPUT_WANDER}
_UNITS = {SHARE: "%", RATE: "pps"}

Outcome = Literal["different", "no clear difference", "undecided"]


class Difference(Record):
    case: str
    """Which trials; empty for files."""
    quantity: str
    statistic: str
    unit: str
    a: float
    b: float
    interval: Interval
    """Of B less A. An end is None where too few samples or a lower bound leave it open."""
    repeats: tuple[int, int]
    lower_bounds: tuple[bool, bool]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def difference(self) -> float:
        """B less A."""
        return self.b - self.a

    @computed_field  # type: ignore[prop-decorator]
    @property
    def differs(self) -> bool:
        low, high = self.interval
        return (low is not None and low > 0) or (high is not None and high < 0)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> str:
        if self.differs:
            return "B is higher" if self.difference > 0 else "B is lower"
        # Two files are all that there is to them, while a run stands for its set-up.
        lacks_repeats = self.case and min(self.repeats) < 2
        return "undecided" if lacks_repeats or None in self.interval else "no clear difference"


class TimeDifference(Difference):
    a_ns: float
    b_ns: float
    difference_ns: float
    interval_ns: Interval


class PairedMeasure(NamedTuple):
    quantity: str
    statistic: str
    a: Measure
    b: Measure


@dataclass(frozen=True)
class Pair:
    case: str
    measures: tuple[Measures, Measures]
    is_steady: bool
    """Whether no set-up can have wandered between the two."""
    is_aside: bool = False
    """A calibration on the way to what the runs are about."""
    quantities: Sequence[str] = ()
    findings: Sequence[Callable[[], Findings]] = ()
    """Give the samples of `quantities`: of the first repeat, where there are several."""

    def rows(self) -> Iterator[PairedMeasure]:
        ours, theirs = self.measures
        for (quantity, statistic), a in ours.items():
            b = theirs.get((quantity, statistic))
            # A share that is zero in both is left out, but for the loss of a run's point.
            is_always_shown = statistic != SHARE or (quantity == "lost" and self.case)
            if b and (is_always_shown or a.value or b.value):
                yield PairedMeasure(quantity, statistic, a, b)


@dataclass
class _Pairing:
    pairs: list[Pair] = field(default_factory=list)
    unpaired: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_whole: bool = True
    """Whether all but calibrations on the way have a partner."""


class Comparison(Record):
    a: str
    b: str
    sources: tuple[Source, Source]
    outcome: Outcome
    differences: list[TimeDifference | Difference]
    unpaired: list[str]
    """The points that only one run has valid trials of."""
    notes: list[str]
    pairs: list[Pair] = Field(exclude=True, repr=False)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def differ(self) -> bool | None:
        """Whether a difference is shown. None if they have nothing in common to compare."""
        return any(row.differs for row in self.differences) if self.differences else None


def _point_pair(case: str, runs: Sequence[Run], points: Sequence[Point], is_aside: bool) -> Pair:
    firsts = [point.trials[0] for point in points]
    findings = [
        cache(partial(trial_findings, run, trial)) for run, trial in zip(runs, firsts, strict=True)
    ]
    ours, theirs = (
        offset_measures(point.trials) if is_aside else point_measures(point.trials, analyze)
        for point, analyze in zip(points, findings, strict=True)
    )
    is_steady = all(trial.source == Source.SIMULATED for trial in firsts)
    quantity, other = map(timed_quantity, firsts)
    quantities = [quantity] if quantity and quantity == other else []
    return Pair(case, (ours, theirs), is_steady, is_aside, quantities, findings)


def _measures_more(run: Run) -> bool:
    """Whether its calibrations are only a step on the way."""
    return not all(trial.is_calibration for trial in run.trials)


def _pair_experiment(pairing: _Pairing, runs: Sequence[Run], experiment: str) -> None:
    our_trials, their_trials = (
        [trial for trial in run.trials if run.kind_of(trial.experiment) == experiment]
        for run in runs
    )
    ours, theirs = points_of(our_trials), points_of(their_trials)
    trials = our_trials + their_trials
    is_aside = all(trial.is_calibration for trial in trials) and all(map(_measures_more, runs))
    # A search among gaps is for the generator's limit, and decides no other trial's rate.
    is_rate_found = any(trial.searching and trial.purpose != Purpose.GAPS for trial in trials)
    partners, names = pair_points(ours, theirs, is_rate_found), naming(ours, theirs)
    for a, b in partners.items():
        case, changed = f"{experiment}, {a.describe(names)}", a.differences(b)
        if changed & names:
            case += f" against {b.describe(changed & names) or 'none'}"
        if changed & {"load", "size", "pattern", "rate"}:
            changed -= {"traffic"}
        if unnamed := changed - names:
            in_a, in_b = (point.describe(unnamed) or "none" for point in (a, b))
            pairing.notes.append(f"In {experiment}, A has {in_a}, and B has {in_b}.")
        pairing.pairs.append(_point_pair(case, runs, (a, b), is_aside))
    for side, points, paired in [("A", ours, set(partners)), ("B", theirs, set(partners.values()))]:
        for point in (point for point in points if point not in paired):
            pairing.unpaired.append(f"{experiment}, {point.describe(names)} (only in {side})")
            pairing.is_whole &= is_aside


def _pair_searches(pairing: _Pairing, a: Run, b: Run) -> None:
    ours, theirs = dict(search_measures(a)), dict(search_measures(b))
    is_steady = a.source == b.source == Source.SIMULATED
    for case in ours | theirs:
        if case in ours and case in theirs:
            pairing.pairs.append(Pair(case, (ours[case], theirs[case]), is_steady))
        else:
            pairing.unpaired.append(f"{case} (only in {'A' if case in ours else 'B'})")
            pairing.is_whole = False


def _pair_runs(a: Run, b: Run) -> _Pairing:
    pairing = _Pairing()
    experiments = [run.kind_of(trial.experiment) for run in (a, b) for trial in run.trials]
    for experiment in dict.fromkeys(experiments):
        _pair_experiment(pairing, (a, b), experiment)
    _pair_searches(pairing, a, b)
    if all(pair.is_aside for pair in pairing.pairs):
        # Runs are not judged by their calibrations alone.
        pairing.pairs = []
    invalid = sum(not trial.valid and not trial.searching for trial in a.trials + b.trials)
    if invalid:
        pairing.notes.append(f"{invalid} trials are not valid, and are not compared.")
    return pairing


def _pair_files(a: Findings, b: Findings) -> _Pairing:
    if not (is_valid(a) and is_valid(b)):
        return _Pairing(notes=["A trial that is not valid is not compared."])
    measures = (file_measures(a), file_measures(b))
    pair = Pair(
        "",
        measures,
        is_steady=True,
        quantities=["latency", "gaps"],
        findings=[lambda: a, lambda: b],
    )
    pairing = _Pairing([pair])
    if a.lost or b.lost:
        by_a, by_b = (
            "an unknown number" if lost is None else f"{lost:,}" for lost in (a.lost, b.lost)
        )
        pairing.notes.append(f"A lost {by_a} of its packets, and B {by_b}.")
    if any(found.latency_ns and not found.latency_intervals_ns for found in (a, b)):
        pairing.notes.append(
            "A histogram has no order in time, and under ten samples make no interval."
        )
    return pairing


def _weight(pair: Pair, statistic: str, a: Measure, b: Measure) -> int:
    is_minor = pair.is_aside or not (a.value or b.value)
    return 1 if is_minor else _WEIGHTS.get(statistic, 1)


def _differences(pairs: Sequence[Pair]) -> Iterator[tuple[Pair, Difference]]:
    """By Bonferroni's rule with weights, since among many rows some would differ by chance."""
    total = sum(_weight(pair, row.statistic, row.a, row.b) for pair in pairs for row in pair.rows())
    for pair in pairs:
        for quantity, statistic, a, b in pair.rows():
            confidence = 1 - _FALSE_ALARMS * _weight(pair, statistic, a, b) / total
            interval = difference_interval(a, b, _WANDER[statistic], pair.is_steady, confidence)
            row = Difference(
                case=pair.case,
                quantity=quantity,
                statistic=statistic,
                unit=_UNITS.get(statistic, "ns"),
                a=a.value,
                b=b.value,
                interval=interval,
                repeats=(a.repeats, b.repeats),
                lower_bounds=(a.is_lower_bound, b.is_lower_bound),
            )
            if row.unit == "ns":
                times = {f"{name}_ns": getattr(row, name) for name in ("a", "b", "difference")}
                row = TimeDifference(**dict(row), **times, interval_ns=interval)
            yield pair, row


def _outcome(rows: Sequence[tuple[Pair, Difference]], is_whole: bool) -> Outcome:
    if any(row.differs for _, row in rows):
        return "different"
    verdicts = {row.verdict for pair, row in rows if not pair.is_aside}
    return (
        "no clear difference" if is_whole and verdicts == {"no clear difference"} else "undecided"
    )


def _compare(a: Result, b: Result) -> Comparison:
    if isinstance(a, Run) and isinstance(b, Run):
        pairing = _pair_runs(a, b)
    elif isinstance(a, Findings) and isinstance(b, Findings):
        pairing = _pair_files(a, b)
    else:
        pairing = _Pairing(notes=["A run is compared with a run, and a file with a file."])
    pairs, notes = pairing.pairs, pairing.notes
    if a.source != b.source:
        notes.append(
            f"A is {a.source} and B is {b.source}, which are not the same kind of evidence."
        )
    if any(bool(row.a.offset) != bool(row.b.offset) for pair in pairs for row in pair.rows()):
        notes.append("Only one of the two has an offset taken off, which widens the intervals.")
    rows = list(_differences(pairs))
    return Comparison(
        a=name_of(a),
        b=name_of(b),
        sources=(a.source, b.source),
        outcome=_outcome(rows, pairing.is_whole),
        differences=[row for _, row in rows],
        unpaired=pairing.unpaired,
        notes=list(dict.fromkeys(notes)),
        pairs=pairs,
    )


def compare(a: Result | str | Path, b: Result | str | Path) -> Comparison:
    results = open_results((a, b))
    if len(results) != 2:
        raise InputError("A folder holds several files' results: compare the files themselves.")
    return _compare(*results)
