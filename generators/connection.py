"""The pipe to one engine process: requests, their answers, and heartbeats."""

import itertools
import json
import os
import select
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_core import PydanticSerializationError, to_json

from ..schema.constants import ENGINE_VERSION, PROTOCOL_DIGEST
from ..schema.errors import GaplabError, InputError
from ..schema.model import Record
from . import protocol
from .hosts import Host

Message = dict[str, Any]
"""An event as it was read. It becomes a model only when it is needed, which saves start-up time."""
EventT = TypeVar("EventT", bound=Record)

ANSWER_LIMIT_S = 60
_HEARTBEAT_S = 1.0
_EXIT_LIMIT_S = 5.0
_BUSY_EXIT_LIMIT_S = 0.2


@dataclass
class Pending:
    """A request that has been sent, and what has come back for it."""

    id: int
    ready: Message | None = None
    running: Message | None = None
    """A job's latest totals."""
    last: Message | None = None
    """The answer, or a job's end."""


def parse(message: Message, expected: type[EventT]) -> EventT:
    """Raises the engine's error, if that is what it has answered."""
    if message["event"] == "refused":
        raise InputError(message["message"])
    if message["event"] == "failed":
        raise GaplabError(message["message"])
    return expected.model_validate(message)


class Connection:
    """Any thread may use it. One of its own reads the events, and sends heartbeats during jobs."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        self.process = subprocess.Popen(
            host.engine_command(),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("GAPLAB_LOG") else self._log,
            # Ctrl-C must reach only us, so that we can still collect the results.
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self._commands, self._events = self.process.stdin, self.process.stdout
        self._writing = threading.Lock()
        self._changed = threading.Condition()
        self._ids = itertools.count(1)
        self._pending: dict[int, Pending] = {}
        self._first_line: bytes | None = None
        self._has_ended = False
        self.is_answering = True
        self._reader = threading.Thread(target=self._read, name="gaplab-events", daemon=True)
        self._reader.start()
        try:
            self._check_hello()
        except BaseException:
            self.close()
            raise

    def _check_hello(self) -> None:
        self.wait_until(lambda: self._first_line is not None)
        try:
            hello = json.loads(self._first_line or b"")
            version = hello["version"]
        except (ValueError, TypeError, KeyError):
            raise GaplabError(
                f"Something other than gaplab's engine answers on {self.host.name}: check the "
                "engine's path there, and that a login prints nothing."
            ) from None
        if (version, hello.get("digest")) != (ENGINE_VERSION, PROTOCOL_DIGEST):
            raise InputError(
                f"The engine on {self.host.name} is from another build of gaplab (version "
                f"{version}, protocol {hello.get('digest', 'unknown')}) than this command (version "
                f"{ENGINE_VERSION}, protocol {PROTOCOL_DIGEST}): install this gaplab there."
            )

    def tell(self, command: protocol.Command) -> None:
        """For a command whose answer is of no interest."""
        self._write(_line(next(self._ids), command))

    def send(self, command: protocol.Command) -> Pending:
        pending = Pending(next(self._ids))
        line = _line(pending.id, command)
        with self._changed:
            self._pending[pending.id] = pending
        self._write(line)
        return pending

    def ask(self, command: protocol.Command, answer: type[EventT]) -> EventT:
        pending = self.send(command)
        self.wait_until(lambda: pending.last is not None)
        assert pending.last
        return parse(pending.last, answer)

    def jobs(self) -> list[Pending]:
        """Those that are ready or running."""
        with self._changed:
            return [pending for pending in self._pending.values() if pending.ready]

    def wait_until(self, condition: Callable[[], bool], limit_s: int = ANSWER_LIMIT_S) -> None:
        """Waits for the events that make `condition` true."""
        with self._changed:
            # Second by second, so that a time for which we were suspended counts as one.
            for _ in range(limit_s):
                if self._changed.wait_for(lambda: condition() or self._has_ended, timeout=1):
                    break
            if condition():
                return
        if self._has_ended:
            raise self._death()
        self.is_answering = False
        raise GaplabError(
            f"The engine on {self.host.name} has stopped answering, and stops sending by itself: "
            "check that host."
        )

    def move_reader_to(self, cpus: set[int]) -> None:
        # It has gone if the engine has.
        with suppress(ProcessLookupError):
            os.sched_setaffinity(self._reader.native_id or 0, cpus)

    def _write(self, line: bytes) -> None:
        rest = memoryview(line)
        # If the engine has died, waiting for the answer says why.
        with self._writing, suppress(BrokenPipeError):
            while rest and not self._commands.closed:
                rest = rest[self._commands.write(rest) :]

    def _read(self) -> None:
        unread = b""
        beat_at = time.monotonic()
        try:
            while True:
                # With no job, it never wakes, and so stalls no other engine's sender.
                timeout = _HEARTBEAT_S if self.jobs() else None
                if select.select([self._events], [], [], timeout)[0]:
                    data = self._events.read(1 << 16)
                    if not data:
                        return
                    *lines, unread = (unread + data).split(b"\n")
                    for line in lines:
                        self._take(line)
                if self.jobs() and time.monotonic() >= beat_at + _HEARTBEAT_S:
                    beat_at = time.monotonic()
                    self.tell(protocol.Heartbeat())
        finally:
            self._events.close()
            with self._changed:
                self._has_ended = True
                self._changed.notify_all()

    def _take(self, line: bytes) -> None:
        with self._changed:
            self._changed.notify_all()
            self.is_answering = True
            if self._first_line is None:
                self._first_line = line
                return
            # Before the first request, it may be anything but an engine that writes.
            if not self._pending:
                return
            message = json.loads(line)
            pending = self._pending.get(message["id"])
            if pending is None:
                return
            if message["event"] == "ready":
                pending.ready = message
            elif message["event"] == "running":
                pending.running = message
            else:
                pending.last = message
                del self._pending[pending.id]

    def _death(self) -> GaplabError:
        status = self.process.wait()
        last_words = []
        if not self._log.closed:
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        where = f" on {self.host.name}" if self.host.has_own_files else ""
        return GaplabError(": ".join([f"The engine{where} {how}", *last_words]).rstrip(".") + ".")

    def close(self) -> None:
        # One that is still opening a port sends nothing yet, and would keep the user waiting.
        with self._changed:
            is_busy = bool(self._pending) and not self.jobs()
        self.tell(protocol.Quit())
        with self._writing:
            self._commands.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_BUSY_EXIT_LIMIT_S if is_busy else _EXIT_LIMIT_S)
        self.process.kill()
        self.process.wait()
        self._log.close()


def _line(request_id: int, command: protocol.Command) -> bytes:
    try:
        return to_json({"id": request_id, **dict(command)}) + b"\n"
    except (PydanticSerializationError, UnicodeEncodeError):
        raise InputError("A file's or a port's name is not UTF-8: rename it.") from None
