"""Where an engine runs."""

import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import IO
from uuid import uuid4

from ..schema.errors import GaplabError


@cache
def installed_engine() -> Path:
    """The engine that was installed with this package, which PATH need not hold."""
    # In a checkout, the build's own metadata comes first and lists no programs.
    for file in (
        file for package in metadata.distributions(name="gaplab") for file in package.files or []
    ):
        if file.name == "gaplab-engine" and (path := Path(str(file.locate())).resolve()).exists():
            return path
    raise GaplabError("The program gaplab-engine is missing: install gaplab again.")


@dataclass(frozen=True)
class SharedFolder:
    here: Path
    there: PurePosixPath


_COMMAND_LIMIT_S = 120


@dataclass(frozen=True)
class Host:
    """A machine, reached by putting `prefix` before a command."""

    prefix: tuple[str, ...] = ()
    engine: str | None = None
    """Its path there. Default: the installed one."""
    shared: SharedFolder | None = None
    """For a host that cannot write to our files."""
    name: str = "this machine"
    has_own_files: bool = False
    """With no shared folder, so that files must be fetched."""
    spool: str = "/var/tmp"
    """Where they wait for that."""
    has_shell: bool = False
    """It hands the command to a shell, as ssh does."""

    def command(self, words: Sequence[str]) -> list[str]:
        return [*self.prefix, *([shlex.join(words)] if self.has_shell else words)]

    def engine_command(self) -> list[str]:
        return self.command([self.engine or str(installed_engine())])

    def run(self, *words: str, into: IO[bytes] | None = None) -> str:
        """Returns what the command prints, unless that goes `into` a file."""
        try:
            done = subprocess.run(
                self.command(words),
                stdin=subprocess.DEVNULL,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                timeout=None if into else _COMMAND_LIMIT_S,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise GaplabError(f"`{words[-1].strip()}` does not end on {self.name}.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise GaplabError(
                f"`{words[-1].strip()}` failed on {self.name}: {said or f'status {done.returncode}'}"
            )
        return (done.stdout or b"").decode(errors="replace")

    @contextmanager
    def running(
        self,
        script: str,
        ending: str = "TERM",
        preamble: str = ":",
        title: str = "The device's command",
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Runs a shell's `script`, whose processes all get the signal when the block or we end."""
        # Only the end of its input reaches a command through every kind of host.
        guard = (
            'exec 3<&0; { read -r _ <&3; kill -s "$1" 0; } >/dev/null 2>&1 & '
            'trap : "$1"; exec env --default-signal sh -ec "$0" </dev/null'
        )
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                self.command(
                    ["setsid", "--wait", "sh", "-c", guard, f"{preamble}\n{script}", ending]
                ),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ) as process,
        ):
            try:
                yield process
            finally:
                if process.poll():
                    log.seek(0)
                    said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise GaplabError(f"{title} ended early on {self.name}: {said}")

    @contextmanager
    def writing(self, file: Path) -> Iterator[str]:
        """The path to which the engine must write, for `file` to be here after the block."""
        name = uuid4().hex + file.suffix
        if self.shared:
            try:
                yield str(self.shared.there / name)
            finally:
                if (self.shared.here / name).exists():
                    shutil.move(self.shared.here / name, file)
        elif self.has_own_files:
            yield (there := f"{self.spool}/{name}")
            self.fetch(there, file)
        else:
            yield str(file.absolute())

    @contextmanager
    def scratch_folder(self, parent: str = "", if_killed: Sequence[str] = ()) -> Iterator[str]:
        """It goes with the block, or with us. Then the scripts `if_killed` run first, with it as $0."""
        # If we are gone already, printing the name fails, and the folder must still go.
        script = (
            'folder=$(mktemp -d -p "${0:-${TMPDIR:-/tmp}}" gaplab-XXXXXXXX) || exit; '
            'realpath "$folder" && '
            '{ read -r _ || for script; do sh -ec "$script" "$folder"; done >/dev/null 2>&1; }; '
            'rm -rf -- "$folder"'
        )
        with subprocess.Popen(
            self.command(["sh", "-c", script, parent, *if_killed]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as keeper:
            assert keeper.stdout
            if not (folder := keeper.stdout.readline().strip()):
                raise GaplabError(
                    f"Cannot make a temporary folder on {self.name}: check that host."
                )
            try:
                yield folder
            finally:
                keeper.communicate("\n")

    def fetch(self, there: str, file: Path) -> None:
        """Moves a file here, if there is one."""
        with file.open("wb") as copy:
            self.run("sh", "-c", 'if [ -e "$0" ]; then cat "$0" && rm "$0"; fi', there, into=copy)
        if not file.stat().st_size:
            file.unlink()


LOCAL = Host()
