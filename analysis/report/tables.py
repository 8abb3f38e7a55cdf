"""The tables of an experiment's trials."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from ...schema.enums import ReasonCode
from ...schema.quantities import show_time
from ...schema.table import Table, show_estimate
from ...schema.trial import Accounting, Trial
from ..store.charts import Chart
from ..store.presentations import Section
from .columns import OFFERED, STAMPS, Column, observed, show_share, show_statistic

_WIDEST = 100
# A silence of so many times the longest gap is worth a remark.
_LONG_SILENCE = 10

_NUMBER = Column("#", lambda trial: str(trial.number))
_CORRUPT = Column(
    "corrupt",
    lambda trial: f"{trial.packets.corrupt:,}",
    only_if=lambda trial: trial.packets.corrupt > 0,
)
_VERDICT = Column("verdict", lambda trial: "valid" if trial.valid else "NOT VALID")


def drawable(trials: Iterable[Trial], excused: Collection[ReasonCode] = ()) -> list[Trial]:
    """Those that have gaps or latencies, and are valid but for any of the `excused` reasons."""
    return [
        trial
        for trial in trials
        if (trial.gaps_ns or (trial.latency_ns and trial.latency_ns.count > 1))
        and all(reason.code in excused for reason in trial.reasons)
    ]


def trial_sections(
    title: str,
    trials: Sequence[Trial],
    columns: Iterable[Column],
    introduction: str = "",
    figures: Iterable[Chart] = (),
    *,
    about_latency: bool = True,
) -> list[Section]:
    """A row for each trial, with its verdict. The steps of a search show only if there is no other.

    A table `about_latency` says how that was measured, and is followed by one on the tester's
    stalls where there were any.
    """
    asked = [trial for trial in trials if not trial.searching] or trials
    table = _trial_table(title, asked, list(columns), about_latency)
    sections = [Section(table, introduction, list(figures))]
    if about_latency and any(trial.tail and trial.tail.touched for trial in trials):
        sections.append(Section(_tail_table(trials)))
    return sections


def _worth_showing(columns: list[Column], trials: Sequence[Trial]) -> list[Column]:
    def width(column: Column) -> int:
        return 2 + max(map(len, [column.header, *map(column.cell, trials)]))

    columns = [column for column in columns if any(map(column.only_if, trials))]
    if sum(map(width, columns)) > _WIDEST:
        return [column for column in columns if not column.is_dispensable]
    return columns


def _trial_table(
    title: str, trials: Sequence[Trial], own: list[Column], about_latency: bool
) -> Table:
    counters = map(observed, trials[0].observed)
    columns = _worth_showing([_NUMBER, *own, _CORRUPT, *counters, _VERDICT], trials)
    remarks = [f"Trial {trial.number}: {reason}" for trial in trials for reason in trial.reasons]
    remarks += filter(None, map(_silence_remark, trials))
    remarks += [column.legend for column in columns if column.legend]
    if about_latency:
        remarks += dict.fromkeys(
            remark for trial in trials for remark in _latency_remarks(trial, STAMPS in columns)
        )
    sources = ", ".join(dict.fromkeys(trial.source for trial in trials))
    return Table(
        f"{title} ({sources})",
        [column.header for column in columns],
        [[column.cell(trial) for column in columns] for trial in trials],
        remarks,
        [index for index, trial in enumerate(trials) if not trial.valid],
    )


def _silence_remark(trial: Trial) -> str | None:
    """Gaps are between consecutive packets, so they leave out a time in which all were lost."""
    silence_ns, gaps = trial.longest_silence_ns, trial.gaps_ns
    if not silence_ns or not gaps or silence_ns < _LONG_SILENCE * gaps.max:
        return None
    return (
        f"Trial {trial.number}: nothing arrived for {show_time(silence_ns)}, while the longest gap "
        f"without loss is {show_time(gaps.max)}."
    )


def _latency_remarks(trial: Trial, has_stamps_column: bool) -> Iterator[str]:
    if not trial.raw_latency_ns:
        return
    if not has_stamps_column:
        yield f"Stamps: {trial.stamps}."
    if trial.probes:
        yield "Hardware stamps are on single probes, at random times."
        yield trial.probes.difference
    if trial.calibration and trial.offset_ns:
        yield f"Corrected by {show_estimate(trial.offset_ns)}, from {trial.calibration}."
    elif trial.calibration:
        yield f"No calibration applies, so the latency includes the tester's own: {trial.calibration}."


def _tail_table(trials: Sequence[Trial]) -> Table:
    header = [
        *("#", "offered", "affected", "p99.9", "p99.9 without tester stalls"),
        *("max", "max without them", "slowest affected", "origin"),
    ]
    rows = [
        [
            str(trial.number),
            OFFERED.cell(trial),
            show_share(trial.tail.touched, trial.latency_ns),
            show_statistic(trial.latency_ns, "p99.9"),
            show_statistic(trial.tail.untouched_ns, "p99.9"),
            show_statistic(trial.latency_ns, "max"),
            show_statistic(trial.tail.untouched_ns, "max"),
            f"{trial.tail.slowest_touched} of {trial.tail.slowest}",
            trial.tail.origin,
        ]
        for trial in trials
        if trial.tail
    ]
    legend = "A sample is affected if a stall of the tester could have moved one of its timestamps."
    return Table(f"Tail latency: tester or device? ({trials[0].source})", header, rows, [legend])


def accounting_table(trials: Sequence[Trial]) -> Table:
    names = list(Accounting.model_fields)
    short_names = [name.partition("_")[0] for name in names]
    rows = []
    for trial in trials:
        counts = [*(getattr(trial.packets, name) for name in names), trial.late]
        start = [str(trial.number), trial.experiment, str(trial.seed), OFFERED.cell(trial)]
        rows.append(start + [f"{count:,}" for count in counts])
    notes = [f"Trial {trial.number}: {note}" for trial in trials for note in trial.notes]
    notes += [
        f"Trial {trial.number}'s probes: "
        + ", ".join(f"{count:,} {outcome}" for outcome, count in trial.probes.outcomes.items())
        for trial in trials
        if trial.probes
    ]
    header = ["#", "experiment", "seed", "offered", *short_names, "late"]
    legend = "Lost packets vanished on the path; dropped ones found no room in our own receiver."
    return Table("Every packet", header, rows, [legend, *notes])
