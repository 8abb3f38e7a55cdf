"""Tables of numbers, as people and spreadsheets really save them."""

import csv
import math
import re
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from pathlib import Path

from .errors import InputError

MAX_BYTES = 64 << 20
_CELL = re.compile(r"([-+−]?(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d{1,3})?)\s*([^\W\d_]*)", re.I)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_POINT_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_UNIT = re.compile(r"[(\[]?(?!na)([^\W\d_]{1,2}|[-#%]|units?)[)\]]?", re.I)
# A spreadsheet's error cell is no comment.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")
_GROUPED_WITH_DECIMALS = re.compile(r"[-+]?\d{1,3}([.,])\d{3}(\1\d{3})*(?!\1)[.,]\d+")


@dataclass(frozen=True)
class Column:
    name: str
    """In lower case; empty if the file has no header."""
    values: list[float]
    units: list[str]
    """What follows each number in its cell, mostly nothing."""


def _lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB: give a smaller table.")
        return path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'.") from None


def _commas_separate(lines: list[str], data: list[str]) -> bool:
    """Whether what could be one column with decimal commas is several: the header has a comma
    too, a number has a point, or the first cells count the rows."""
    above = takewhile(lambda line: not _CELL.match(line.strip(' "')), filter(str.strip, lines))
    header = "".join([line for line in above if not line.startswith("#")][-1:])
    firsts = [int(first[1]) for line in data if (first := re.match(r"(\d{1,18}),.", line))]
    return any("," in line for line in data) and (
        "," in header.strip(", ")
        or any("." in line and not _GROUPED_WITH_DECIMALS.fullmatch(line) for line in data)
        or (len(firsts) > 1 and firsts == list(range(firsts[0], firsts[0] + len(data))))
    )


def _split(lines: list[str], columns: int) -> list[list[str]]:
    """A comma separates only where nothing else does."""
    data = [line for line in lines[-200:] if re.match(r"\W*\d", line)]
    separator = next((mark for mark in ";\t|" if any(mark in line.strip() for line in data)), None)
    if not separator and (columns > 1 or _commas_separate(lines, data)):
        spaced = all(re.search(r"\d\s+[-+]?\d", line) for line in data)
        separator = " " if spaced else ","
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
    named = [n for n in above if re.search(wanted, " ".join(rows[n]), re.I)]
    if not named:
        return rows[first - 1] if first - 1 in above else [], first
    header, below = rows[named[-1]], rows[named[-1] + 1]
    if all(map(_UNIT.fullmatch, filter(None, below))):
        return [" ".join(pair) for pair in zip_longest(header, below, fillvalue="")], named[-1] + 2
    return header, named[-1] + 1


def _column(path: Path, name: str, cells: list[tuple[int, str]]) -> Column:
    column, has_commas = Column(name, [], []), any("," in text for _, text in cells)
    for line, text in cells:
        if not (cell := _CELL.fullmatch(text)):
            raise InputError(f"{path}, line {line}: '{text}' is no number; mend or remove the row.")
        if has_commas and _POINT_GROUPED.fullmatch(cell[1]):
            raise InputError(
                f"{path}, line {line}: among decimal commas the point in '{text}' is ambiguous; "
                "leave it out."
            )
        column.values.append(_number(cell[1], f"{path}, line {line}"))
        column.units.append(cell[2].lower())
    return column


def read_columns(path: Path, at_least: int, wanted: str) -> list[Column]:
    """The columns that hold numbers, and those whose header matches the pattern `wanted`.

    Titles, comments and empty rows are passed over.
    """
    try:
        numbered = enumerate(_split(_lines(path), at_least), 1)
    except csv.Error as error:
        raise InputError(f"{path} is no table: {error}.") from None
    rows = [
        (line, cells) for line, cells in numbered if any(cells) and not _COMMENT.match(cells[0])
    ]
    first = next((n for n, (_, cells) in enumerate(rows) if len(_numeric(cells)) >= at_least), None)
    if first is None:
        enough = "a number" if at_least == 1 else f"{at_least} numbers"
        raise InputError(f"{path} has no row with {enough}: check the file and its separator.")
    header, start = _header([cells for _, cells in rows[: first + 1]], first, wanted)
    names = {place: name.lower() for place, name in enumerate(header)}
    places = {*_numeric(rows[first][1]), *(n for n in names if re.search(wanted, names[n]))}
    width = max(len(header), len(rows[first][1]))
    if crowded := next((line for line, cells in rows[start:] if any(cells[width:])), None):
        raise InputError(f"{path}, line {crowded} has too many cells: is a decimal comma unquoted?")
    return [
        _column(
            path, names.get(n, ""), [(line, "".join(row[n : n + 1])) for line, row in rows[start:]]
        )
        for n in sorted(places)
    ]


def in_units(column: Column, scales: dict[str, float], default: str, path: Path) -> list[float]:
    """Each value times the scale of its unit, which is its own, or the header's, or the default."""
    words = re.findall(r"[^\W\d_]+", column.name)
    unit = next((word for word in reversed(words) if word in scales), default)
    if strange := set(column.units) - {"", *scales}:
        raise InputError(f"{path} has the unit '{strange.pop()}': use one of {', '.join(scales)}.")
    return [
        value * scales[own or unit] for value, own in zip(column.values, column.units, strict=True)
    ]
