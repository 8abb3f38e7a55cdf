"""Tables of numbers, as people and spreadsheets really save them."""

import csv
import math
import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from .errors import InputError

MAX_BYTES = 64 << 20
_CELL = re.compile(r"([-+−]?(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d{1,3})?)\s*([^\W\d_]*)", re.I)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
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
    rows = [cells for cells in csv.reader(data) if any(cells[1:])]
    firsts = [int(cells[0]) for cells in rows if cells[0].isdecimal() and len(cells[0]) < 20]
    return bool(rows) and (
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


def read_columns(path: Path, at_least: int) -> list[Column]:
    """The columns that hold numbers. Titles, comments and empty rows are passed over."""
    try:
        rows = list(enumerate(_split(_lines(path), at_least), 1))
    except csv.Error as error:
        raise InputError(f"{path} is no table: {error}.") from None
    rows = [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("#")]

    def numeric(cells: list[str]) -> list[int]:
        return [place for place, cell in enumerate(cells) if _CELL.fullmatch(cell)]

    first = next((n for n, (_, cells) in enumerate(rows) if len(numeric(cells)) >= at_least), None)
    if first is None:
        wanted = "a number" if at_least == 1 else f"{at_least} numbers"
        raise InputError(f"{path} has no row with {wanted}: check the file and its separator.")
    header, width = rows[first - 1][1] if first else [], len(rows[first][1])
    places = numeric(rows[first][1])
    columns = [Column("".join(header[place : place + 1]).lower(), [], []) for place in places]
    for line, cells in rows[first:]:
        if any(cells[width:]):
            raise InputError(
                f"{path}, line {line} has too many cells: is a decimal comma unquoted?"
            )
        for place, column in zip(places, columns, strict=True):
            text = "".join(cells[place : place + 1])
            if not (cell := _CELL.fullmatch(text)):
                raise InputError(
                    f"{path}, line {line}: '{text}' is no number; mend or remove the row."
                )
            column.values.append(_number(cell[1], f"{path}, line {line}"))
            column.units.append(cell[2].lower())
    return columns


def in_units(column: Column, scales: dict[str, float], default: str, path: Path) -> list[float]:
    """Each value times the scale of its unit, which is its own, or the header's, or the default."""
    words = re.findall(r"[^\W\d_]+", column.name)
    unit = next((word for word in reversed(words) if word in scales), default)
    if strange := set(column.units) - {"", *scales}:
        raise InputError(f"{path} has the unit '{strange.pop()}': use one of {', '.join(scales)}.")
    return [
        value * scales[own or unit] for value, own in zip(column.values, column.units, strict=True)
    ]
