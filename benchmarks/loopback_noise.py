"""The spread of one-way latency on veth, for 64-byte frames at 5 kpps: the median of five runs."""

import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import gaplab as api
from gaplab.experiments.testbeds import open_testbed

from .harness import interleaved, print_table, run


def _sockperf(outside, options: str) -> tuple[float, float | None]:
    where = f"-i {outside.server} -p 11111 {options}"
    server = [*outside.far.prefix, *f"timeout 8 taskset -c 0 sockperf sr {where}".split()]
    with subprocess.Popen(server, stdout=subprocess.DEVNULL) as process:
        time.sleep(0.3)
        line = f"taskset -c 1 sockperf pp {where} --mps 5000 -m 18 -t 2"
        printed = run(line, outside.near.prefix)
        process.terminate()
    return 1e3 * float(re.findall(r"std-dev=([\d.]+)", printed)[0]), None


def _gaplab(stamps: str) -> tuple[float, float | None]:
    with tempfile.TemporaryDirectory() as folder:
        # A run keeps nothing for later experiments, unlike the command that calibrates.
        options = {"sizes": 64, "rate": "5kpps", "stamps": stamps, "quiet": True}
        trial = api.run("loopback", out=Path(folder, "run"), **options).trials[-1]
    return trial.raw_latency_ns.std, trial.noise_ns


def main() -> None:
    with open_testbed("veth") as testbed:
        runs = interleaved(
            {
                "`sockperf pp`": lambda: _sockperf(testbed.outside, ""),
                "`sockperf pp --nonblocked`": lambda: _sockperf(testbed.outside, "--nonblocked"),
                "gaplab, `--stamps software`": lambda: _gaplab("software"),
                "gaplab, as it chooses: kernel stamps": lambda: _gaplab("auto"),
            }
        )
    rows = [
        [
            name,
            *(
                f"{median(column):,.0f} ns" if column[0] else ""
                for column in zip(*results, strict=True)
            ),
        ]
        for name, results in runs.items()
    ]
    print_table(["Tool", "Standard deviation", "Without outliers"], rows)
