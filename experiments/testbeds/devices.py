"""Sets the device under test up by its commands, reads its counters, and takes it down again."""

import math
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...generators.hosts import Host
from ...schema.errors import GaplabError, InputError
from ...schema.quantities import Rate
from . import description
from .testbed import Device, Queue

_READY_LIMIT_S = 30


@contextmanager
def set_up(name: str, about: description.Device, host: Host, cpu: int | None) -> Iterator[Device]:
    with ExitStack() as stack:
        # On this machine's files, `gaplab` is the one that runs now.
        own = "" if host.has_own_files else f"{shlex.quote(str(Path(sys.executable).parent))}:"
        preamble = f"export PATH={own}$PATH:/usr/sbin:/sbin"
        if about.setup or about.run or about.teardown:
            if_killed = [f'{preamble} GAPLAB_DEVICE="$0"; {script}' for script in about.teardown]
            folder = stack.enter_context(host.scratch_folder(if_killed=if_killed))
            preamble += f" GAPLAB_DEVICE={shlex.quote(folder)}"

        def shell(script: str) -> str:
            return host.run("sh", "-ec", f'{preamble}; eval "$0"', script)

        def observe() -> dict[str, float]:
            # Each trial ends here, and so none is stored whose device has died.
            if process and process.poll() is not None:
                raise GaplabError(f"The device's command has ended on {host.name}: check it.")
            return {what: _number(shell(script), what) for what, script in about.observe.items()}

        for script in reversed(about.teardown):
            stack.callback(shell, script)
        for script in about.setup:
            shell(script)
        process = about.run and stack.enter_context(host.running(about.run, preamble=preamble))
        deadline = time.monotonic() + _READY_LIMIT_S
        while about.ready:
            try:
                shell(about.ready)
                break
            except GaplabError:
                if time.monotonic() > deadline or (process and process.poll() is not None):
                    raise
                time.sleep(0.05)
        queue = None
        if about.service_time:
            idle_ns = about.service_time if about.idle_latency is None else about.idle_latency
            queue = Queue(about.service_time, idle_ns)
        stated = Rate.parse(about.capacity) if about.capacity else None
        capacity = stated.pps(about.size, None) if stated else None
        capacity = capacity or (1e9 / queue.service_time_ns if queue else None)
        yield Device(name, about.size, capacity, queue, observe, stated, cpu, bool(about.run))


def _number(printed: str, what: str) -> float:
    try:
        if math.isfinite(number := float(printed)):
            return number
    except ValueError:
        pass
    raise InputError(
        f"The command for '{what}' printed {printed[:40]!r}: have it print one number."
    )
