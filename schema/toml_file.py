"""Reads a TOML file that a user has written."""

import tomllib
from pathlib import Path
from typing import Any

from .errors import InputError


def read_toml(file: Path, most_mib: int) -> dict[str, Any]:
    try:
        with file.open("rb") as opened:
            if len(data := opened.read((most_mib << 20) + 1)) > most_mib << 20:
                raise InputError(
                    f"{file} is over {most_mib} MiB, the most that it may be: shorten it."
                )
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot open {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8: save it as that.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not TOML: {error}.") from None
