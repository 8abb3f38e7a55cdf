"""Wall time of each feature through the command and through Python, start-up included."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

import gaplab as api

from .harness import GAPLAB, print_table, run, seconds


def write_capture(file: str, packets: int, mean_gap_ns: float = 1000) -> None:
    """Nanosecond pcap of 60-byte frames with exponential gaps."""
    record = np.dtype([("header", "<u4", 4), ("frame", "u1", 60)])
    random, now = np.random.default_rng(1), 1_800_000_000 * 10**9
    with Path(file).open("wb") as out:
        np.array([0xA1B23C4D, 0x40002, 0, 0, 65535, 1], "<u4").tofile(out)
        for start in range(0, packets, 1 << 20):
            rows = np.zeros(min(1 << 20, packets - start), record)
            times = now + random.exponential(mean_gap_ns, len(rows)).astype(int).cumsum()
            now = times[-1]
            rows["header"] = 60
            rows["header"][:, 0], rows["header"][:, 1] = divmod(times, 10**9)
            rows.tofile(out)


def main() -> None:
    write_capture("small.pcap", 1000)
    write_capture("large.pcap", 10_000_000)
    demo = seconds(lambda: run(f"{GAPLAB} demo --out demo"), repeats=1)
    null = "dpdk:net_null0"
    features: dict[str, Callable[[], object] | None] = {
        "--help": None,
        "doctor": api.doctor,
        f"send --port {null} --rate max --count 1": lambda: api.send(
            null, rate="max", count=1, quiet=True
        ),
        "analyze small.pcap": lambda: api.analyze("small.pcap", quiet=True),
        "analyze large.pcap": lambda: api.analyze("large.pcap", quiet=True),
        "analyze large.pcap --out o": lambda: api.analyze("large.pcap", out="o", quiet=True),
        "report demo": lambda: api.report("demo"),
    }
    rows = [
        [
            f"`{line}`",
            f"{seconds(lambda line=line: run(f'{GAPLAB} {line}'), 3):.2f} s",
            f"{seconds(call, 3):.3f} s" if call else "",
        ]
        for line, call in features.items()
    ]
    peer = seconds(lambda: run("tcpdump -r large.pcap --count"), 3)
    rows += [
        ["`demo`", f"{demo:.0f} s", ""],
        ["`tcpdump -r large.pcap --count`", f"{peer:.2f} s", ""],
    ]
    print_table(["Feature", "Command", "Python"], rows)
