"""Tables of numbers, as people and spreadsheets really save them."""

import csv
import math
import re
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from pathlib import Path

from .errors import InputError
from .files import read_text
from .quantities import NANOSECONDS

# Without minutes, whose `m` and `min` mean other things in a header.
TIME_UNITS = {unit: float(ns) for unit, ns in NANOSECONDS.items() if ns <= 1e9}
_MOST_MIB, _MOST_LINES, _MOST_CELLS, _LONGEST_LINE = 64, 5_100_000, 10_200_000, 64 << 10
_FOREIGN_UNIT = re.compile(
    r"cycles|ticks|minutes|hours|inch|yard|[(\[](in|yd|min|h|m)[)\]]|_(in|yd|h|m)$"
)
_CELL = re.compile(r"([-+−]?(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d{1,3})?)\s*([^\W\d_]*)", re.I)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_POINT_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_UNIT = re.compile(r"[(\[]?(?!na)([^\W\d_]{1,2}|[-#%]|units?)[)\]]?", re.I)
# A spreadsheet's error cell is no comment.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")
_SUMMARY = re.compile(r"(total|sum|mean|average):?", re.I)
_GROUPED_WITH_DECIMALS = re.compile(r"[-+]?\d{1,3}([.,])\d{3}(\1\d{3})*(?!\1)[.,]\d+")


@dataclass(frozen=True)
class Column:
    name: str
    """In lower case; empty if the file has no header."""
    values: list[float]
    units: list[str]
    """What follows each number in its cell, mostly nothing."""


def _lines(path: Path) -> list[str]:
    text = read_text(path, _MOST_MIB)
    if max(map(text.count, "\r\n")) > _MOST_LINES:
        raise InputError(f"{path} has over five million rows: give a smaller table.")
    if max(map(len, lines := text.splitlines()), default=0) > _LONGEST_LINE:
        raise InputError(f"{path} has a line of over 64 KiB: give one reading in each row.")
    return lines


def _lowered(name: str) -> str:
    """With the words of `LatencyUs` apart. The `s` of `cable's` is no unit."""
    name = re.sub("(?<=[A-Za-z][a-z])(?=[A-Z])", "_", name).lower()
    # `NanoSeconds` are no seconds.
    name = re.sub("(pico|nano|micro|milli|centi|kilo)[_ -]", r"\1", name)
    return re.sub("['\u2019]s|gaplab", "", name)


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name)


def _commas_separate(lines: list[str], data: list[str]) -> bool:
    """Whether what could be one column with decimal commas is several: the header has a comma
    too, a number has a point, or the first cells count the rows."""
    above = takewhile(lambda line: not _CELL.match(line.strip(' "')), filter(str.strip, lines))
    header = "".join([line for line in above if not line.startswith("#")][-1:])
    firsts = [int(first[1]) for line in data if (first := re.match(r"(\d{1,18}),.", line))]
    names_one = TIME_UNITS.keys() & words_of(_lowered(header))
    counts_rows = len(firsts) > 1 and firsts == list(range(firsts[0], firsts[0] + len(data)))
    return any("," in line for line in data) and (
        "," in header.strip(", ")
        or any("." in line and not _GROUPED_WITH_DECIMALS.fullmatch(line) for line in data)
        or (counts_rows and not names_one)
    )


def _separator(lines: list[str], columns: int) -> str | None:
    """A comma separates only where nothing else does."""
    data = [line for line in lines[-200:] if re.match(r"\W*\d", line)]
    # Or each row begins with a label.
    data = data or [line for line in lines[-200:] if re.search(r"\d", line)][1:]
    separator = next((mark for mark in ";\t|" if any(mark in line.strip() for line in data)), None)
    if not separator and (columns > 1 or _commas_separate(lines, data)):
        spaced = all(re.search(r"\d\s+[-+]?\d", line) for line in data)
        separator = " " if spaced else ","
    return separator


def _split(lines: list[str], separator: str | None) -> list[list[str]]:
    if not separator:
        return [[line.strip(' \t",;')] for line in lines]
    rows = csv.reader(
        map(str.strip, lines) if separator == " " else lines,
        delimiter=separator,
        skipinitialspace=True,
    )
    return [[cell.strip() for cell in row] for row in rows]


def _number(text: str, where: str) -> float:
    text = text.replace("−", "-")
    if _GROUPED.fullmatch(text):
        raise InputError(
            f"{where}: the comma in '{text}' is ambiguous; leave it out, or write a point."
        )
    if grouped := _GROUPED_WITH_DECIMALS.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    except ValueError:
        pass
    raise InputError(f"{where}: '{text}' is no number.")


def _numeric(cells: list[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if _CELL.fullmatch(cell)]


def _header(rows: list[list[str]], first: int, wanted: str) -> tuple[list[str], int]:
    """The header and the first row of data, given the first row with enough numbers. Under a header
    that names a `wanted` column all is data, however broken, but for a row of units."""
    filled = sum(map(bool, rows[first]))
    above = [n for n in range(first) if sum(map(bool, rows[n])) >= filled]
    named = [n for n in above if re.search(wanted, _lowered(" ".join(rows[n])))]
    if not named:
        # A broken first row must get its message, and not pass for the header.
        while first and set(_numeric(rows[first - 1])) & set(_numeric(rows[-1])):
            first -= 1
        return rows[first - 1] if first - 1 in above else [], first
    header, below = rows[named[-1]], rows[named[-1] + 1]
    if all(_UNIT.fullmatch(one) or one.strip("([])") in TIME_UNITS for one in below if one):
        return [" ".join(pair) for pair in zip_longest(header, below, fillvalue="")], named[-1] + 2
    return header, named[-1] + 1


def _points_may_group(cells: list[tuple[int, str]], separator: str | None) -> bool:
    """Those who separate with semicolons, or write decimal commas, group with points."""
    pointed = (_CELL.match(text) for _, text in cells if "." in text)
    return any("," in text for _, text in cells) or (
        separator == ";" and all(one and _POINT_GROUPED.fullmatch(one[1]) for one in pointed)
    )


def _column(path: Path, name: str, cells: list[tuple[int, str]], separator: str | None) -> Column:
    column, may_group = Column(name, [], []), _points_may_group(cells, separator)
    for line, text in cells:
        if not (cell := _CELL.fullmatch(text)):
            raise InputError(f"{path}, line {line}: '{text}' is no number; mend or remove the row.")
        if may_group and _POINT_GROUPED.fullmatch(cell[1]):
            raise InputError(
                f"{path}, line {line}: the point in '{text}' is ambiguous; leave it out, or write "
                "another decimal."
            )
        column.values.append(_number(cell[1], f"{path}, line {line}"))
        column.units.append(cell[2].lower())
    return column


def read_columns(path: Path, at_least: int, wanted: str) -> list[Column]:
    """The columns that hold numbers, and those whose header matches the pattern `wanted`.

    Titles, comments and empty rows are passed over.
    """
    lines = _lines(path)
    if separator := _separator(lines, at_least):
        mark = separator.strip(" ") or None
        if sum(len(line.split(mark)) for line in lines) > _MOST_CELLS:
            raise InputError(f"{path} has over ten million cells: leave other columns out.")
    try:
        split = _split(lines, separator)
    except csv.Error as error:
        raise InputError(f"{path} is no table: {error}.") from None
    numbered = enumerate(split, 1)
    rows = [
        (line, cells) for line, cells in numbered if any(cells) and not _COMMENT.match(cells[0])
    ]
    first = next((n for n, (_, cells) in enumerate(rows) if len(_numeric(cells)) >= at_least), None)
    if first is None:
        enough = "a number" if at_least == 1 else f"{at_least} numbers"
        raise InputError(f"{path} has no row with {enough}: check the file and its separator.")
    header, start = _header([cells for _, cells in rows[: first + 1]], first, wanted)
    if not header:
        # numpy writes its header as a comment.
        above = (
            [cell.lstrip("# ") for cell in row if cell != "#"]
            for row in split[: rows[start][0] - 1]
        )
        fitting = [row for row in above if len(row) == len(rows[first][1])]
        header = next(
            (row for row in fitting[::-1] if re.search(wanted, _lowered(" ".join(row)))), []
        )
    names = dict(enumerate(map(_lowered, header)))
    places = {*_numeric(rows[first][1]), *(n for n in names if re.search(wanted, names[n]))}
    width = max(len(header), len(rows[first][1]))
    if crowded := next((line for line, cells in rows[start:] if any(cells[width:])), None):
        raise InputError(f"{path}, line {crowded} has too many cells: is a decimal comma unquoted?")
    if total := next((line for line, cells in rows[start:] if _SUMMARY.fullmatch(cells[0])), None):
        raise InputError(f"{path}, line {total} sums up the other rows: remove it.")
    return [
        _column(
            path,
            names.get(n, ""),
            [(line, "".join(row[n : n + 1])) for line, row in rows[start:]],
            separator,
        )
        for n in sorted(places)
    ]


def in_units(column: Column, scales: dict[str, float], default: str, path: Path) -> list[float]:
    """Each value times the scale of its unit, which is its own, or the header's, or the default."""
    unit = next((word for word in reversed(words_of(column.name)) if word in scales), "")
    strange = set(column.units) - {"", *scales}
    if not unit and "" in column.units and (foreign := _FOREIGN_UNIT.search(column.name)):
        strange.add(foreign[0].strip("_([])"))
    if strange:
        known = ", ".join(name for name in scales if len(name) < 3 and name.isascii())
        raise InputError(f"{path} has the unit '{min(strange)}': use one of {known}.")
    return [
        value * scales[own or unit or default]
        for value, own in zip(column.values, column.units, strict=True)
    ]
