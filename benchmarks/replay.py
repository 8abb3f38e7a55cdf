"""A Poisson trace, replayed 100 times on veth, as tcpdump sees it: the median of five runs."""

import struct
from pathlib import Path
from statistics import median

import numpy as np

from .gaps import arrivals_ns
from .harness import gaplab, interleaved, print_table, run, tcpdump, veth_pair

LOOPS, SECONDS = 100, 1.5
FRAME = bytes.fromhex(
    "020000000001 020000000002 0800 4500002e 00004000 4011ae97 c6120001 c6130001 c0200009 001a0000"
).ljust(60, b"\0")


def write_trace(pps: int) -> np.ndarray:
    """Returns its gaps."""
    gaps = np.random.default_rng(1).exponential(1e9 / pps, round(pps * SECONDS / LOOPS) - 1).round()
    header = struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 65535, 1)
    times = np.r_[0, np.cumsum(gaps)].astype(int)
    records = (struct.pack("<IIII", 1, at, 60, 60) + FRAME for at in times)
    Path("trace.pcap").write_bytes(header + b"".join(records))
    return gaps


def _rows(prefix, pps: int) -> list[list[str]]:
    gaps = write_trace(pps)
    theirs = f"taskset -c 1 tcpreplay -q -i near --preload-pcap --loop {LOOPS} trace.pcap"
    ours = f"replay trace.pcap --port packet:near --loop {LOOPS} --cpu 1"
    # Between two loops, gaplab leaves the mean gap and tcpreplay none.
    senders = {
        "tcpreplay": (lambda: run(theirs, prefix), gaps.sum()),
        "gaplab": (lambda: gaplab(ours, prefix), gaps.sum() + gaps.mean()),
    }

    def measure(name: str) -> tuple[float, float, float]:
        send, period = senders[name]
        with tcpdump(prefix, "far.pcap"):
            send()
        loops = arrivals_ns("far.pcap").reshape(LOOPS, len(gaps) + 1)
        errors = abs(np.diff(loops) - gaps)
        due = np.r_[0, np.cumsum(gaps)] + period * np.arange(LOOPS)[:, None]
        lateness = loops - loops[0, 0] - due
        drift = np.median(lateness[-10:]) - np.median(lateness[:10])
        return *np.percentile(errors, [50, 99]), drift

    runs = interleaved({name: lambda name=name: measure(name) for name in senders})
    medians = {name: [median(column) for column in zip(*runs[name], strict=True)] for name in runs}
    peer = medians["tcpreplay"][0]
    return [
        [
            f"{pps // 1000} kpps",
            name,
            f"{p50:,.0f}",
            f"{p50 / peer:.2f}",
            f"{p99:,.0f}",
            f"{drift:,.0f}",
        ]
        for name, (p50, p99, drift) in medians.items()
    ]


def main() -> None:
    header = ["Rate", "Replayer", "Median error, ns", "Of tcpreplay's", "p99, ns", "Drift, ns"]
    with veth_pair() as prefix:
        print_table(header, (row for pps in (10_000, 100_000) for row in _rows(prefix, pps)))
    print("\nDrift is how much later the last ten loops are than the first ten.")
