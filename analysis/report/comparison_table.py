"""A comparison as a table, with its verdict in words."""

from collections.abc import Callable, Iterator
from functools import partial

from ...schema.quantities import show_pps, show_time
from ...schema.table import Table
from ..statistics.comparison import Comparison, Difference

_MOST_LISTED = 20
_SHOW_BY_UNIT: dict[str, Callable[[float], str]] = {
    "ns": show_time,
    "pps": partial(show_pps, digits=4),
    "%": "{:.3g} %".format,
}


def _cells(row: Difference) -> list[str]:
    show = _SHOW_BY_UNIT[row.unit]
    values = [
        f"≥ {show(value)}" if is_bound else show(value)
        for value, is_bound in zip((row.a, row.b), row.lower_bounds, strict=True)
    ]
    ends = ("?" if end is None else show(end) for end in row.interval)
    name = f"{row.quantity} {row.statistic}" if row.unit == "ns" else row.quantity
    return [name, *values, " to ".join(ends), row.verdict]


def _lacks_repeats(comparison: Comparison) -> bool:
    return any(
        min(row.a.repeats, row.b.repeats) < 2
        for pair in comparison.pairs
        if not pair.is_aside
        for row in pair.rows()
    )


def _conclusion(comparison: Comparison) -> Iterator[str]:
    rows = comparison.differences
    if not rows:
        yield "They have nothing in common that has an uncertainty, so there is no verdict."
        return
    if comparison.differ:
        count = sum(row.differs for row in rows)
        yield f"They differ beyond their uncertainty, in {count} of {len(rows)} rows."
    elif comparison.outcome == "undecided":
        yield "Undecided. They do not differ clearly, but not all could be tested closely."
    else:
        yield "They do not differ beyond their uncertainty."
    yield "The intervals hold together at 95 %."
    if not rows[0].case:
        yield (
            "They come from within each file, so they leave out what changes from one capture "
            "to the next: compare two captures of one set-up to see that."
        )
    elif _lacks_repeats(comparison):
        yield (
            "Without repeats, only a difference far beyond a set-up's own wander counts: run "
            "both with --repeats 5 to find a smaller one."
        )
    if any(any(row.lower_bounds) for row in rows):
        yield "A figure with ≥ is a lower bound, since the device was not the limit."


def _without_partner(unpaired: list[str]) -> Iterator[str]:
    for name in unpaired[:_MOST_LISTED]:
        yield f"No partner: {name}."
    if len(unpaired) > _MOST_LISTED:
        yield f"{len(unpaired) - _MOST_LISTED:,} more have no partner; --json lists all."


def comparison_table(comparison: Comparison) -> Table:
    rows, case = [], ""
    for row in comparison.differences:
        rows.append([row.case if row.case != case else "", *_cells(row)])
        case = row.case
    header = ["", "", "A", "B", "interval of B − A", "verdict"]
    if not case:
        header, rows = header[1:], [row[1:] for row in rows]
    source_a, source_b = comparison.sources
    title = f"A: {comparison.a} ({source_a}) against B: {comparison.b} ({source_b})"
    remarks = [*_conclusion(comparison), *_without_partner(comparison.unpaired), *comparison.notes]
    return Table(title, header, rows, remarks)
