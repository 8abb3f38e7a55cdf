"""What all benchmarks share: running commands, a veth pair, and printing."""

import json
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from gaplab.experiments.testbeds.namespaces import namespace

GAPLAB = str(Path(sys.executable).with_name("gaplab"))
T = TypeVar("T")
Prefix = Sequence[str]


def run(line: str, prefix: Prefix = (), fine: Iterable[int] = (0,)) -> str:
    done = subprocess.run(
        [*prefix, *shlex.split(line)], capture_output=True, text=True, timeout=900
    )
    if done.returncode not in fine:
        sys.exit(f"`{line}` failed: {done.stderr}")
    return done.stdout


def gaplab(line: str, prefix: Prefix = ()) -> Any:
    return json.loads(run(f"{GAPLAB} {line} --json", prefix, fine=(0, 3)))


def megabytes(pid: int, measure: str) -> dict[str, float]:
    """Of a process and of each of its children."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    statuses = {
        process: Path(f"/proc/{process}/status").read_text() for process in [str(pid), *children]
    }
    return {
        process: int(status.split(f"{measure}:")[1].split()[0]) * 1024 / 1e6
        for process, status in statuses.items()
    }


def peak_megabytes(line: str) -> float:
    """The peak memory of a command and of each of its children, added up."""
    peaks: dict[str, float] = {}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(shlex.split(line), stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                peaks |= megabytes(process.pid, "VmHWM")
            time.sleep(0.01)
    return sum(peaks.values())


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return median(once() for _ in range(repeats))


def interleaved(contenders: Mapping[str, Callable[[], T]], rounds: int = 5) -> dict[str, list[T]]:
    """Takes turns, so that the machine's moods hit all alike."""
    results: dict[str, list[T]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return results


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


@contextmanager
def veth_pair() -> Iterator[Prefix]:
    """`near` and `far`, in a namespace of their own."""
    with namespace() as space:
        run("ip link add near type veth peer name far", space.enter)
        for end in ("near", "far"):
            run(f"ip link set {end} addrgenmode none", space.enter)
            run(f"ip link set {end} up", space.enter)
        yield space.enter


@contextmanager
def tcpdump(prefix: Prefix, file: str, interface: str = "far") -> Iterator[None]:
    """Captures on the first core."""
    line = f"taskset -c 0 tcpdump -i {interface} -w {file} --nano -s 96 -B 262144 -Z root udp"
    with subprocess.Popen([*prefix, *line.split()], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        process.stderr.readline()
        try:
            yield
            # The kernel hands over its last block after a second.
            time.sleep(1.2)
        finally:
            process.send_signal(signal.SIGINT)
        if "\n0 packets dropped" not in process.communicate()[1]:
            sys.exit("tcpdump dropped packets")


def native(case: str) -> list[list[str]]:
    """The rows that the Rust benchmark prints."""
    manifest = shlex.quote(str(Path(__file__).parent / "native/Cargo.toml"))
    printed = run(f"cargo run --quiet --release --manifest-path {manifest} -- {case}")
    return [line.split() for line in printed.splitlines()]
