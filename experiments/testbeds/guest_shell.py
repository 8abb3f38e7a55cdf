"""Runs a command in the guest, as ssh would: `guest_shell.py GUEST-FOLDER COMMAND…`.

The other end is `serve` in guest_init.sh.
"""

import fcntl
import os
import secrets
import shlex
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path


def last_words(folder: Path) -> str:
    """Of the guest's kernel, or of QEMU."""
    logs = (log.read_text(errors="replace") for log in sorted(folder.glob("*.log")))
    lines = [line for log in logs for line in log.splitlines() if "warning" not in line]
    panics = [line for line in lines if "Kernel panic" in line]
    return " ".join(panics[:1] or lines[-2:]) or "QEMU gives no reason."


def _connect(folder: Path) -> socket.socket:
    # A socket's path may be only about a hundred bytes long.
    os.chdir(folder)
    if not (paths := sorted(Path().glob("[0-9].socket"))):
        raise ConnectionRefusedError
    for path in paths:
        with suppress(BlockingIOError):
            # The lock stays until this process ends.
            lock = os.open(path.with_suffix(".lock"), os.O_CREAT | os.O_RDWR)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            channel = socket.socket(socket.AF_UNIX)
            channel.connect(str(path))
            return channel
    sys.exit("All the guest's channels are in use")


def _relay_input(channel: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            channel.sendall(data)


def _run(folder: Path, command: tuple[str, ...]) -> None:
    """Returns only if the guest is gone."""
    channel, mark = _connect(folder), secrets.token_hex(8).encode()
    line = shlex.join(command).replace("\n", "'\"$newline\"'")
    channel.sendall(b"\nRUN " + mark + b" " + line.encode() + b"\n")
    output = channel.makefile("rb")
    # What comes before the mark was meant for an earlier user of the channel.
    if any(line.strip().endswith(mark) for line in output):
        threading.Thread(target=_relay_input, args=[channel], daemon=True).start()
        for text in output:
            text, ended, status_and_error = text.partition(mark)
            os.write(1, text)
            if ended:
                status, _, error = status_and_error.strip().partition(b" ")
                os.write(2, error and error + b"\n")
                sys.exit(int(status))


def main(folder: str, *command: str) -> None:
    with suppress(ConnectionError):
        _run(Path(folder), command)
    sys.exit(f"The guest has stopped: {last_words(Path(folder))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
