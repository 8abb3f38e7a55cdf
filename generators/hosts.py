"""Where an engine runs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path, PurePosixPath
from uuid import uuid4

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
class SharedFolder:
    here: Path
    there: PurePosixPath


@dataclass(frozen=True)
class Host:
    """A machine, reached by putting `prefix` before a command."""

    prefix: tuple[str, ...] = ()
    engine: str | None = None
    """Its path there. Default: the installed one."""
    shared: SharedFolder | None = None
    """For a host that cannot write to our files."""

    def engine_command(self) -> list[str]:
        return [*self.prefix, self.engine or str(installed_engine())]

    @contextmanager
    def writing(self, file: Path) -> Iterator[str]:
        """The path to which the engine must write, for `file` to be here after the block."""
        if not self.shared:
            yield str(file.absolute())
            return
        name = uuid4().hex + file.suffix
        try:
            yield str(self.shared.there / name)
        finally:
            if (self.shared.here / name).exists():
                shutil.move(self.shared.here / name, file)


LOCAL = Host()
