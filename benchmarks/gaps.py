"""Gap error of CBR on veth, as tcpdump sees it at the far end: the median of five runs of 2 s."""

import time
from pathlib import Path
from statistics import median

import numpy as np

from gaplab.experiments.outside import GENERATORS, running
from gaplab.experiments.testbeds import open_testbed

from .harness import gaplab, interleaved, print_table, tcpdump

SECONDS = 2
OURS = {"gaplab, `--cpu 1`": "1", "gaplab, `--cpu 1,0`": "1,0"}


def arrivals_ns(file: str) -> np.ndarray:
    """Of a nanosecond pcap of 64-byte frames."""
    rows = np.fromfile(file, [("seconds", "<u4"), ("nanos", "<u4"), ("rest", "V68")], offset=24)
    return rows["seconds"].astype(np.int64) * 10**9 + rows["nanos"]


def errors_ns(file: str, pps: int) -> np.ndarray:
    """Of SECONDS' worth of gaps in order of arrival, after the first half second."""
    times = arrivals_ns(file)
    return np.diff(times[pps // 2 :][: SECONDS * pps + 1]) - 1e9 / pps


def _rows(testbed, pps: int) -> list[list[str]]:
    outside = testbed.outside

    def measure(name: str) -> tuple[float, float, float]:
        Path("far.pcap").unlink(missing_ok=True)
        # Two seconds after memory is freed, a guest hands it back, which stalls it for milliseconds.
        time.sleep(2.5)
        with tcpdump(outside.far.prefix, "far.pcap", "tap"):
            if name in OURS:
                options = f"--rate {pps}pps --duration {SECONDS + 1}s --cpu {OURS[name]}"
                gaplab(f"send --port packet:{outside.interface} {options}", outside.near.prefix)
            else:
                with running(GENERATORS[name], outside, pps, 64, SECONDS + 1, cpu=1):
                    time.sleep(SECONDS + (3.5 if name == "sockperf" else 1.3))
        errors = errors_ns("far.pcap", pps)
        assert len(errors) == SECONDS * pps, name
        return float(np.mean(errors**2)), *np.percentile(abs(errors), [50, 99])

    names = ["sockperf", "tcpreplay", *OURS]
    runs = interleaved({name: lambda name=name: measure(name) for name in names})
    medians = {name: [median(column) for column in zip(*runs[name], strict=True)] for name in names}
    best = min(medians[name][0] for name in names if name not in OURS)
    return [
        [
            f"{pps // 1000} kpps",
            name,
            f"{mse:,.0f}",
            f"{mse / best:.2f}",
            f"{p50:.0f}",
            f"{p99:,.0f}",
        ]
        for name, (mse, p50, p99) in medians.items()
    ]


def main() -> None:
    with open_testbed("veth") as testbed:
        rows = (row for pps in (10_000, 100_000, 250_000) for row in _rows(testbed, pps))
        header = ["Rate", "Generator", "MSE, ns²", "Of the best peer's", "Median, ns", "p99, ns"]
        print_table(header, rows)
