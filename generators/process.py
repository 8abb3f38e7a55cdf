"""Starts an engine, gives it commands and reads its events."""

import json
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

from ..schema.errors import GaplabError, InputError
from ..schema.host import HostFacts, PortInfo
from ..schema.progress import Progress
from .events import Done
from .hosts import LOCAL, Host

Event = dict[str, Any]

_HEARTBEAT_S = 1.0
_ANSWER_LIMIT_S = 60.0
# A running job reports five times a second.
_PROGRESS_LIMIT_S = 20.0
_EXIT_LIMIT_S = 5.0


class Engine:
    """An engine process. It ends with this object's `with` block, or with Python."""

    def __init__(self, host: Host = LOCAL) -> None:
        self.host = host
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        self._process = subprocess.Popen(
            host.engine_command(),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("GAPLAB_LOG") else self._log,
            # Ctrl-C must reach only us, so that we can still collect the results.
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._commands, self._events = self._process.stdin, self._process.stdout
        self._unread = b""
        self._spoke = time.monotonic()
        self._awaiting_answer = False
        self.received = 0
        """So far, in the running job."""

    def describe(self) -> HostFacts:
        return HostFacts.model_validate(self.ask("host", "describe"))

    def open(
        self, ports: Sequence[Mapping[str, object]], simulation: Mapping[str, object] | None = None
    ) -> list[PortInfo]:
        opened = self.ask("opened", "open", ports=ports, simulation=simulation)
        return [PortInfo.model_validate(port) for port in opened["ports"]]

    def run(
        self,
        job: Mapping[str, object],
        progress: Progress,
        title: str,
        forecast: Callable[[Event], str | None] = lambda ready: None,
    ) -> Done:
        """Runs a job to its end. Ctrl-C ends it early, and shows in the result."""
        ready = self.ask("ready", "job", job=job)
        if warning := forecast(ready):
            progress.say(warning)
        # Each of our wake-ups on the sender's core would be a stall.
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, allowed & set(ready["spare_cpus"]) or allowed)
        try:
            self._tell("start")
            progress.begin(title)
            return Done(**self._await("done", progress))
        except KeyboardInterrupt:
            self._tell("stop")
            return Done(**self._await("done", progress), interrupted=True)
        finally:
            os.sched_setaffinity(0, allowed)

    def stop(self) -> None:
        """Ends the job that another thread runs."""
        self._tell("stop")

    def drain(self, sent: int) -> None:
        """Tells the job that another thread runs that its sender has ended."""
        self._tell("drain", sent=sent)

    def registers(
        self,
        card: str,
        accesses: Sequence[tuple[int, int | None]],
        if_killed: Sequence[tuple[int, int | None]] = (),
    ) -> list[int]:
        """Writes each address that has a value, and returns what the others hold.

        The writes of `if_killed` put the card back if this call turns out to be the last.
        """
        answer = self.ask("read", "registers", card=card, accesses=accesses, if_killed=if_killed)
        values: list[int] = answer["values"]
        return values

    def _tell(self, command: str, **arguments: object) -> None:
        self._spoke = time.monotonic()
        text = json.dumps({"command": command, **arguments}, ensure_ascii=False)
        try:
            line = memoryview(f"{text}\n".encode())
        except UnicodeEncodeError:
            raise InputError("A file's or a port's name is not UTF-8: rename it.") from None
        # If the engine has died, reading its events says why.
        with suppress(BrokenPipeError):
            while line:
                line = line[self._commands.write(line) :]

    def ask(self, answer: str, command: str, **arguments: object) -> Event:
        """Gives a command, and waits for the event named `answer`."""
        self._awaiting_answer = True
        self._tell(command, **arguments)
        event = self._await(answer)
        self._awaiting_answer = False
        return event

    def _await(self, wanted: str, progress: Progress | None = None) -> Event:
        limit_s = _PROGRESS_LIMIT_S if progress and self.host.has_own_files else _ANSWER_LIMIT_S
        while (event := self._next_event(limit_s))["event"] != wanted:
            if event["event"] == "refused":
                raise InputError(event["message"])
            if event["event"] == "failed":
                raise GaplabError(event["message"])
            if event["event"] == "progress" and progress:
                counts = [f"{event[what]:,} {what}" for what in ("sent", "received") if event[what]]
                self.received = event["received"]
                progress.update(", ".join(counts) or "no packets yet")
        return event

    def _next_event(self, limit_s: float) -> Event:
        silent_beats = 0
        while b"\n" not in self._unread:
            if time.monotonic() - self._spoke >= _HEARTBEAT_S:
                self._tell("heartbeat")
            if select.select([self._events], [], [], _HEARTBEAT_S)[0]:
                if not (data := self._events.read(1 << 16)):
                    raise self._death()
                self._unread += data
            elif (silent_beats := silent_beats + 1) * _HEARTBEAT_S > limit_s:
                raise GaplabError(
                    f"The engine on {self.host.name} has stopped answering, and stops sending by "
                    "itself: check that host."
                )
        line, _, self._unread = self._unread.partition(b"\n")
        event: Event = json.loads(line)
        return event

    def _death(self) -> GaplabError:
        status = self._process.wait()
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        where = f" on {self.host.name}" if self.host.has_own_files else ""
        return GaplabError(": ".join([f"The engine{where} {how}", *said]).rstrip(".") + ".")

    def close(self) -> None:
        self._tell("quit")
        self._commands.close()
        # One that is still opening a port sends nothing yet, and would keep the user waiting.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2 if self._awaiting_answer else _EXIT_LIMIT_S)
        self._process.kill()
        self._process.wait()
        self._events.close()
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
