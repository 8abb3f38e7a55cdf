"""Runs benchmarks beside their peers, and prints Markdown tables. Use a quiet machine."""

import os
import sys
import tempfile
from contextlib import chdir
from importlib import import_module

BENCHMARKS = [
    "dpdk_null",
    "traffic",
    "replay",
    "rate_accuracy",
    "gaps",
    "veth_rate",
    "memif",
    "loopback_noise",
    "driver_cycles",
    "fillers",
    "analyze",
    "formats",
    "large_trials",
    "interfaces",
    "stalls",
    "soak",
]

names = sys.argv[1:] or BENCHMARKS
if unknown := set(names) - set(BENCHMARKS):
    sys.exit(f"There is no benchmark {unknown.pop()}: choose from {', '.join(BENCHMARKS)}.")
for name, module in {name: import_module(f".{name}", __package__) for name in names}.items():
    print(f"\n## {name}\n\n{module.__doc__}\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        # Calibrations are kept there.
        os.environ["XDG_DATA_HOME"] = scratch
        module.main()
