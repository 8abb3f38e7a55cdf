"""Where an engine runs."""

from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path

from ..schema.errors import GaplabError


@cache
def installed_engine() -> Path:
    """The engine that was installed with this package, which PATH need not hold."""
    # In a checkout, the build's own metadata comes first and lists no programs.
    for file in (file for one in metadata.distributions(name="gaplab") for file in one.files or []):
        if file.name == "gaplab-engine" and (path := Path(str(file.locate())).resolve()).exists():
            return path
    raise GaplabError("The program gaplab-engine is missing: install gaplab again.")


@dataclass(frozen=True)
class Host:
    """This machine, seen through a command such as `nsenter` if there is a `prefix`."""

    prefix: tuple[str, ...] = field(default=())

    def engine_command(self) -> list[str]:
        return [*self.prefix, str(installed_engine())]


LOCAL = Host()
