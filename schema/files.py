"""Whole files, which may come from anywhere: endless, damaged, or links to others."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .. import _native
from .errors import InputError

_MOST_JSON_MIB = 256
_MOST_TABLE_MIB = 64
_FULL_WIDTH_DIGITS = {0xFF10 + digit: str(digit) for digit in range(10)}


def read_bytes(file: Path, most_mib: int) -> bytes:
    data = bytearray()
    try:
        with file.open("rb") as opened:
            # In parts, since one read would first take memory for the largest file.
            while len(data) <= most_mib << 20 and (part := opened.read(1 << 20)):
                data += part
    except OSError as error:
        raise InputError(f"Cannot open {file}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"No file can be named '{file}': check the name.") from None
    if len(data) > most_mib << 20:
        raise InputError(f"{file} is over {most_mib} MiB, the most that it may be: check the name.")
    return bytes(data)


def read_text(file: Path, most_mib: int) -> str:
    try:
        return read_bytes(file, most_mib).decode("utf-8-sig")
    except UnicodeError:
        raise InputError(f"{file} is not UTF-8 text: save it as that.") from None


def read_columns(file: Path, at_least: int, wanted: Sequence[str]) -> list[_native.Column]:
    """A table's columns of numbers, and those whose name has one of the `wanted` words in it.

    A row of data has `at_least` so many numbers.
    """
    text = read_text(file, _MOST_TABLE_MIB).translate(_FULL_WIDTH_DIGITS)
    return _native.read_columns(file, text, at_least, wanted)


@contextmanager
def reading_json(
    file: Path,
    fault: str = "is damaged: restore it, or move it away",
    most_mib: int = _MOST_JSON_MIB,
) -> Iterator[Any]:
    """Yields what gaplab once stored. What the block then cannot make sense of is the `fault`."""
    try:
        yield json.loads(read_bytes(file, most_mib))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise InputError(f"{file} {fault}.") from None


def write_anew(file: Path, data: bytes) -> None:
    """Never through a link, with which a folder from elsewhere could name any file."""
    file.unlink(missing_ok=True)
    file.write_bytes(data)
