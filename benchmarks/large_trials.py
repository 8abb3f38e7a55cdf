"""The analysis of one stored trial, in a process of its own: wall time without start-up, the peak
memory, and the most that it held in `TMPDIR`, as medians of three turns. The largest trial takes 12 GB
of disk, and has one turn."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from gaplab import open_run
from gaplab.analysis.statistics.trials import statistics_of
from gaplab.analysis.store.runs import SAMPLE

from .harness import GAPLAB, gaplab, megabytes, peak_megabytes, print_table
from .soak import TESTBED

_BLOCK = 1_000_000
_MEAN_GAP_NS, _PATH_NS = 500, 5000
_STALLS = 130_000
_REAL = "run flows --testbed ring.toml --rate 2Mpps"


@dataclass(frozen=True)
class Case:
    """Poisson arrivals at a queue, a tail that reaches milliseconds, and a full stall log."""

    name: str
    count: int = 50_000_000
    flows: int = 1
    load: float = 0.7

    def blocks(self) -> Iterator[np.ndarray]:
        random, now, wait = np.random.default_rng(1), 0, 0
        service_ns = round(self.load * _MEAN_GAP_NS)
        for first in range(0, self.count, _BLOCK):
            gaps = random.exponential(_MEAN_GAP_NS, _BLOCK).astype(int)
            sent, backlog = now + gaps.cumsum(), wait + (service_ns - gaps).cumsum()
            # The device pauses now and then.
            pauses = (random.random(_BLOCK) < 1e-5) * 20_000 * random.pareto(1.2, _BLOCK)
            backlog += np.minimum(pauses, 5e6).astype(int).cumsum()
            waits = backlog - np.minimum(0, np.minimum.accumulate(backlog))
            now, wait = sent[-1], waits[-1]
            rows = np.empty(_BLOCK, SAMPLE)
            flows = random.integers(0, self.flows, _BLOCK)
            rows["sequence"] = first + np.arange(_BLOCK) + (flows << 48)
            rows["sent_ps"], rows["received_ps"] = 1000 * sent, 1000 * (sent + _PATH_NS + waits)
            yield rows

    def log(self, epoch_ns: int) -> Iterator[str]:
        yield "kind,sequence,end_ns,length_ns\n"
        lengths = np.random.default_rng(2).integers(1000, 6000, _STALLS)
        for stall, length in enumerate(lengths):
            packet = stall * (self.count // _STALLS)
            end = epoch_ns + packet * _MEAN_GAP_NS
            yield f"stall,{packet},{end},{length}\n"
            for after, lateness in [(0, 0), (1, length), (2 + 2 * length // _MEAN_GAP_NS, 0)]:
                yield f"behind,{packet + after},{end},{lateness}\n"

    def store(self, folder: Path) -> None:
        """In the place of a small trial's samples."""
        trial = json.loads((folder / "trial.json").read_text())
        trial["flows"], trial["has_known_gaps"] = trial["flows"][:1] * self.flows, False
        (folder / "trial.json").write_text(json.dumps(trial))
        (folder / "stalls.csv").write_text("".join(self.log(trial["epoch_ns"])))
        header = {"descr": SAMPLE.descr, "fortran_order": False, "shape": (self.count,)}
        with (folder / "samples.npy").open("wb") as out:
            np.lib.format.write_array_header_1_0(out, header)
            for rows in self.blocks():
                rows.tofile(out)
            os.fsync(out.fileno())


CASES = [
    Case("One flow"),
    Case("4 flows", flows=4),
    Case("2,048 flows", flows=2048),
    Case("Overload, with latencies up to 0.5 s", load=1.02),
    Case("One flow", count=500_000_000),
]


def _temporary_bytes(pid: int) -> int:
    files = Path(f"/proc/{pid}/fd").iterdir()
    return sum(file.stat().st_size for file in files if file.readlink().name.endswith("(deleted)"))


def _analyse(run: str) -> tuple[float, float, float]:
    """Seconds, and the megabytes of memory and of temporary files."""
    command, temporary = [sys.executable, "-m", __name__, str(Path(run).absolute())], 0
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]
    ) as process:
        while process.poll() is None:
            with suppress(OSError):
                temporary = max(temporary, _temporary_bytes(process.pid))
            time.sleep(0.05)
        seconds, memory = json.loads(process.communicate()[0])
    return seconds, memory, temporary / 1e6


def row(name: str, count: int, run: str) -> list[str]:
    turns = [_analyse(run) for _ in range(3 if count <= Case.count else 1)]
    seconds, memory, temporary = map(median, zip(*turns, strict=True))
    return [name, f"{count:,}", f"{seconds:.1f} s", f"{memory:.0f} MB", f"{temporary:.0f} MB"]


def _rows() -> Iterator[list[str]]:
    whole = peak_megabytes(f"{GAPLAB} {_REAL} --count {Case.count} --out real")
    run = open_run("real")
    yield row("Measured on `net_ring`", run.trials[-1].latency_ns.count, "real")
    yield ["The whole command, with its engine and report", "", "", f"{whole:.0f} MB", ""]
    for trial in run.trials:
        run.samples_file(trial.number).unlink()
    gaplab(f"{_REAL} --count 1000 --out synthetic")
    run = open_run("synthetic")
    for case in CASES:
        case.store(run.folder(run.trials[-1].number))
        yield row(case.name, case.count, "synthetic")


def main() -> None:
    Path("ring.toml").write_text(TESTBED)
    print_table(["Trial", "Latencies", "Time", "Memory", "`TMPDIR`"], _rows())


if __name__ == "__main__":
    stored, start = open_run(sys.argv[1]), time.perf_counter()
    statistics_of(stored, stored.trials[-1], None)
    print(json.dumps([time.perf_counter() - start, *megabytes(os.getpid(), "VmHWM").values()]))
