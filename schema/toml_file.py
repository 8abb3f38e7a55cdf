"""Reads a TOML file that a user has written."""

import re
import tomllib
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import read_text

_DEEPEST, _MOST_TABLES = 32, 65_536
# tomllib's time and memory grow with the square of a key's parts.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*){100}""")


def _check(value: object, file: Path, depth: int = 0) -> None:
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, str) and "\0" in value:
        raise InputError(f"{file} has a zero byte in '{value}': take it out.")
    if isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(part, file, depth + 1)


def read_toml(file: Path, most_mib: int) -> dict[str, Any]:
    text = read_text(file, most_mib)
    if text.count("\n[") > _MOST_TABLES:
        raise InputError(f"{file} has over {_MOST_TABLES:,} tables: give fewer.")
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        _check(given := tomllib.loads(text), file)
    except RecursionError:
        raise InputError(f"{file} is nested over {_DEEPEST} deep: flatten it.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not TOML: {error}{_hint(text, str(error))}.") from None
    except ValueError:
        raise InputError(f"{file} has a number with thousands of digits: check it.") from None
    return given


def _hint(text: str, error: str) -> str:
    """tomllib names the place, but not the usual causes."""
    if not (place := re.search(r"at line (\d+), column \d+\)$", error)):
        return ""
    line = text.split("\n")[int(place[1]) - 1].removesuffix("\r")[:1000]
    if odd := re.search(r"[\r\xa0\u202f\u2018-\u201e]", line):
        return f"; that line has {odd[0]!a}, where only plain spaces, quotes and line ends will do"
    is_bare = re.match(r"""[^=]*=\s*[^\s"'\[{]""", line) and "overwrite" not in error
    return '; put text and quantities in quotes, as in rate = "1Mpps"' if is_bare else ""
