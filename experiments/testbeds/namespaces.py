"""Network namespaces that have no name, and so cannot outlive us."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...schema.errors import InputError

_NET_ADMIN_RAW_AND_SYS_ADMIN = 1 << 12 | 1 << 13 | 1 << 21


@dataclass(frozen=True)
class Namespace:
    pid: int
    """Of the idle process that holds it."""
    has_own_users: bool

    @property
    def enter(self) -> tuple[str, ...]:
        """Put before a command, runs it in this namespace."""
        users = ("--user", "--preserve-credentials") if self.has_own_users else ()
        return ("nsenter", f"--target={self.pid}", *users, "--net")


def _is_privileged() -> bool:
    lines = Path("/proc/self/status").read_text().splitlines()
    capabilities = int(next(line for line in lines if line.startswith("CapEff:")).split()[1], 16)
    return capabilities & _NET_ADMIN_RAW_AND_SYS_ADMIN == _NET_ADMIN_RAW_AND_SYS_ADMIN


@contextmanager
def namespace(beside: Namespace | None = None) -> Iterator[Namespace]:
    """A new namespace. One made `beside` another can share links with it."""
    has_own_users = beside.has_own_users if beside else not _is_privileged()
    users = ["--user", "--map-root-user"] if has_own_users and not beside else []
    # `cat` ends when our end of its pipe closes, however we end.
    with subprocess.Popen(
        [*(beside.enter if beside else ()), "unshare", *users, "--net", "cat"],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as holder:
        assert holder.stdin and holder.stdout and holder.stderr
        try:
            holder.stdin.write(b"\n")
            ready = holder.stdout.read(1)
        except BrokenPipeError:
            ready = b""
        if not ready:
            raise not_allowed(holder.stderr.read().decode(errors="replace").strip())
        yield Namespace(holder.pid, has_own_users)


def not_allowed(cause: str) -> InputError:
    return InputError(
        f"This system does not let you make a private network ({cause}): run this with sudo, or "
        "allow user namespaces (Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0; "
        "Docker: --cap-add SYS_ADMIN --cap-add NET_ADMIN)."
    )
