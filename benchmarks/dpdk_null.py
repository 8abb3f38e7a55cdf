"""Top rate of 64-byte frames with 256 source addresses, on one core and DPDK's `net_null`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import gaplab as api

from .harness import GAPLAB, gaplab, interleaved, peak_megabytes, print_table, run

VARY = "ip.src=198.18.0.0/24"
SEND = f"send --port dpdk:net_null0 --rate max --size 64 --vary {VARY} --cpu 1 --duration 3s"


@contextmanager
def huge_pages(count: int) -> Iterator[None]:
    pool = Path("/proc/sys/vm/nr_hugepages")
    before = pool.read_text()
    pool.write_text(str(count))
    try:
        yield
    finally:
        pool.write_text(before)


def testpmd_pps(memory: str = "--no-huge --no-shconf -m 256") -> float:
    """Its best one-second reading."""
    eal = f"-l 0,1 {memory} --no-pci --vdev net_null0"
    mode = "--forward-mode=txonly --txonly-multi-flow --total-num-mbufs 4096 --stats-period 1"
    printed = run(f"timeout -s INT 5 dpdk-testpmd {eal} -- {mode}", fine=(0, 124))
    return max(map(float, re.findall(r"Tx-pps:\s+(\d+)", printed)))


def _python_pps() -> float:
    sent = api.send("dpdk:net_null0", rate="max", duration=3, vary=[VARY], cpu=1, quiet=True)
    return sent.rate_pps or 0


def _row(pages: int, memory: str) -> list[str]:
    with huge_pages(pages):
        contenders = {
            "testpmd": lambda: testpmd_pps(memory),
            "command": lambda: gaplab(SEND)["rate_pps"],
            "python": _python_pps,
        }
        peer, command, python = (median(pps) / 1e6 for pps in interleaved(contenders).values())
        megabytes = peak_megabytes(f"{GAPLAB} {SEND}")
    rates = [f"{mpps:.1f} Mpps" for mpps in (peer, command, python)]
    return ["2 MiB" if pages else "4 KiB", *rates, f"{command / peer:.2f}×", f"{megabytes:.0f} MB"]


def main() -> None:
    header = ["Pages", "testpmd", "`gaplab send`", "`gaplab.send()`", "Ratio", "Memory"]
    print_table(header, [_row(0, "--no-huge --no-shconf -m 256"), _row(128, "--in-memory")])
