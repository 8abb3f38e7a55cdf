"""What is still called valid on veth while the engine is stopped for 1 to 500 ms at random moments."""

import json
import math
import os
import random
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

from .harness import GAPLAB, gaplab, print_table

PATTERNS = "run patterns --loads 0.5,0.7,0.9 --patterns cbr,poisson --duration 2s --seed 1"
THROUGHPUT = "run throughput --parts throughput --duration 1s --testbed shallow.toml"
REPEATS, SEARCHES, MEAN_PAUSE_S = 3, 3, 2.5


def disturbed(line: str, draw: random.Random) -> tuple[Any, int]:
    """The command's result, and how often its engine was stopped."""
    stops = 0
    with (
        Path("result.json").open("w") as result,
        subprocess.Popen(shlex.split(f"{GAPLAB} {line} --json --quiet"), stdout=result) as process,
    ):
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(draw.expovariate(1 / MEAN_PAUSE_S))
                break
            with suppress(OSError):
                for pid in (
                    Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                ):
                    if Path(f"/proc/{pid}/comm").read_text() == "gaplab-engine\n":
                        os.kill(int(pid), signal.SIGSTOP)
                        time.sleep(math.exp(draw.uniform(math.log(0.001), math.log(0.5))))
                        os.kill(int(pid), signal.SIGCONT)
                        stops += 1
    return json.loads(Path("result.json").read_text()), stops


def span(values: list[float], scale: float) -> str:
    return f"{min(values) / scale:.4g} to {max(values) / scale:.4g}" if values else "none"


def compare_latency(draw: random.Random) -> None:
    line = f"{PATTERNS} --repeats {REPEATS}"
    calm, (stopped, stops) = gaplab(line), disturbed(line, draw)
    rows = []
    for point in sorted({(t["load"], t["pattern"]) for t in calm["trials"] if "load" in t}):
        own = [
            [t for t in run["trials"] if (t.get("load"), t["pattern"]) == point]
            for run in (calm, stopped)
        ]
        before, after = ([t["latency_ns"]["p99"] for t in trials if t["valid"]] for trials in own)
        refused = [t["latency_ns"]["p99"] for t in own[1] if not t["valid"]]
        valid = f"{len(after)} of {len(own[1])}"
        rows.append([*point, span(before, 1e3), valid, span(after, 1e3), span(refused, 1e3)])
    print(f"p99 in µs, with {stops} stops:\n")
    print_table(["Load", "Pattern", "Undisturbed", "Valid", "Valid ones", "The others"], rows)


def compare_throughput(draw: random.Random) -> None:
    gaplab("init shallow.toml --example veth")
    # Forty frames of buffer, so that any catch-up near the limit costs packets.
    file = Path("shallow.toml")
    file.write_text(file.read_text().replace("16000, limit = 2000000", "16000, limit = 40000"))
    calm = [gaplab(THROUGHPUT)["summaries"][0]["rows"][0] for _ in range(SEARCHES)]
    usual_pps = median(row["throughput_pps"] for row in calm)
    rows = [["undisturbed", row["throughput_pps"], row["limited_by"]] for row in calm]
    for result, stops in (disturbed(THROUGHPUT, draw) for _ in range(SEARCHES)):
        (row,) = result["summaries"][0]["rows"]
        rows.append([f"{stops} stops", row["throughput_pps"], row["limited_by"]])
    print()
    shown = [[how, f"{pps:,.0f}", f"{pps / usual_pps - 1:+.1%}", limit] for how, pps, limit in rows]
    print_table(["Search", "Throughput in pps", "Against the median", "Limited by"], shown)


def main() -> None:
    draw = random.Random(1)
    compare_latency(draw)
    compare_throughput(draw)
