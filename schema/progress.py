"""A line of live progress on standard error."""

import shutil
import sys
import time
from types import TracebackType
from typing import Self

from .errors import InputError

# A log file gets a line this often; a terminal or notebook has its line rewritten.
_LOG_INTERVAL_S = 5.0


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._rewrites = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._title = ""
        self.context = ""
        """Goes before each title."""
        self._shown = 0
        self._logged = 0.0

    def begin(self, title: str) -> None:
        """An empty title keeps the last."""
        if title:
            self._title = self.context + title
            self._show(self._title)

    def say(self, line: str) -> None:
        """A line that stays."""
        self._show("")
        if not self._quiet:
            print(line, file=sys.stderr)

    def ask(self, question: str) -> str:
        """Shown even when quiet, and never on standard output, which may be for JSON."""
        self._show("")
        print(question, end="", file=sys.stderr, flush=True)
        try:
            return input().strip()
        except EOFError:
            raise InputError("Nobody answers: run this in a terminal, or give a file.") from None

    def update(self, detail: str) -> None:
        if self._rewrites or time.monotonic() - self._logged > _LOG_INTERVAL_S:
            self._show(f"{self._title}: {detail}")

    def _show(self, line: str) -> None:
        if self._quiet:
            return
        if self._rewrites:
            line = line[: shutil.get_terminal_size().columns - 1]
            sys.stderr.write(f"\r{line:<{self._shown}}\r")
            self._shown = len(line)
        elif line:
            sys.stderr.write(line + "\n")
            self._logged = time.monotonic()
        sys.stderr.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._show("")
