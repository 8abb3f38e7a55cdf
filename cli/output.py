"""Prints a result, and ends the command with the right status."""

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import typer

from ..schema.errors import Interrupted
from ..schema.text import printable

if TYPE_CHECKING:
    from ..schema.table import Table
    from ..schema.verdict import Judged

NOT_VALID = 3


class Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


R = TypeVar("R", bound=Result)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_table(table: "Table", left: bool = False) -> None:
    print(printable(table.title))
    lines = [[*map(printable, row)] for row in [table.header, *table.rows] if table.rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (f"{cell:{'<' if left else '>'}{n}}" for cell, n in zip(line, widths, strict=True))
        print("  " + "  ".join(cells).rstrip())
    for remark in table.remarks:
        print(f"  {printable(remark)}")


def print_verdict(result: "Judged") -> None:
    print("  valid" if result.valid else "  NOT VALID")
    for remark in [*result.reasons, *result.notes]:
        print(f"  {printable(str(remark))}")


def conclude(work: Callable[[], R], show: Callable[[R], None], as_json: bool) -> None:
    """Runs a command's work. After Ctrl-C it shows what there is."""
    try:
        result = work()
    except Interrupted as interruption:
        result = cast(R, interruption.result)
        print("gaplab: Interrupted; these are the results so far.", file=sys.stderr)
    except KeyboardInterrupt:
        print("gaplab: Interrupted before there was a result.", file=sys.stderr)
        raise typer.Exit(1) from None
    if as_json:
        print_json(result.to_dict())
    else:
        show(result)
    if not getattr(result, "valid", True):
        raise typer.Exit(NOT_VALID)
