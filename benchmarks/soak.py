"""Resident memory of the command and its engine during ten minutes at full rate, both at once."""

import json
import shlex
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from .harness import GAPLAB, megabytes, print_table

MINUTES, SHOWN = 10, (1, 2, 5, 9.9)
TESTBED = """
ports.ring.name = "dpdk:net_ring0"
paths.device = { sender = "ring", receiver = "ring" }
"""
# Its samples would take half a terabyte.
EXPERIMENT = f"""
from gaplab import Traffic

def experiment(lab):
    lab.measure("device", Traffic(rate="max", duration="{MINUTES}min"), counts_only=True)
"""
LINES = {
    "`send`, with a Lua script": f"send --port dpdk:net_null0 --rate max --duration {MINUTES}min "
    "--script generators/scripts/random_source.lua --cpu 0",
    "A trial that sends, receives and accounts": "run soak.py --testbed ring.toml --cpu 1",
}


def main() -> None:
    Path("ring.toml").write_text(TESTBED)
    Path("soak.py").write_text(EXPERIMENT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with ExitStack() as stack:
        running = {
            name: stack.enter_context(
                subprocess.Popen(shlex.split(f"{GAPLAB} {line} --json"), **pipes)
            )
            for name, line in LINES.items()
        }
        rows, start = {name: [name] for name in LINES}, time.monotonic()
        for minute in SHOWN:
            time.sleep(start + 60 * minute - time.monotonic())
            for name, process in running.items():
                rows[name].append(f"{sum(megabytes(process.pid, 'VmRSS').values()):.1f} MB")
        for name, process in running.items():
            result = json.load(process.stdout)
            packets = result["trials"][0]["packets"] if "trials" in result else result
            rows[name] += [f"{packets['sent']:,}", packets.get("lost", "")]
    print_table(["", *(f"{minute} min" for minute in SHOWN), "Packets", "Lost"], rows.values())
