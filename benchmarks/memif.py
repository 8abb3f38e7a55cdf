"""Software pacing between two processes over DPDK's `net_memif`, for two seconds."""

import shutil
import subprocess
import time
from pathlib import Path

import gaplab as api

from .harness import GAPLAB, gaplab, print_table

PORT = "dpdk:net_memif0,socket=gaplab-benchmark,rsize=14,role="
FIGURE = Path(__file__).parent.parent / "docs/memif.png"


def _row(mpps: int, options: str) -> list[str]:
    count, file = 2_000_000 * mpps, f"{mpps}{len(options)}.pcap"
    capture = (
        f"{GAPLAB} capture --port {PORT}server --count {count} --cpu 0 --snap 1 --out {file} -q"
    )
    with subprocess.Popen(capture.split(), stdout=subprocess.DEVNULL):
        time.sleep(1)
        sent = gaplab(
            f"send --port {PORT}client --rate {mpps}Mpps --count {count} --cpu 1 {options}"
        )
    seen = api.analyze(file, rate=f"{mpps}Mpps", out=Path(file).stem, quiet=True)
    assert seen.gap_error_ns and seen.rate_error is not None
    errors = [
        f"{100 * error:+.5f} %" for error in (sent["rate_pps"] / mpps / 1e6 - 1, seen.rate_error)
    ]
    return [
        f"{mpps} Mpps",
        options and f"`{options}`",
        f"{seen.packets:,}",
        *errors,
        f"{seen.gap_error_ns.p50:.0f} ns",
        "yes" if sent["valid"] else "no",
    ]


def main() -> None:
    header = [
        "Rate",
        "Options",
        "Received",
        "Rate error, sender",
        "Receiver",
        "Median gap error",
        "Valid",
    ]
    print_table(
        header, (_row(mpps, options) for options in ("", "--batch 32") for mpps in (1, 2, 4))
    )
    shutil.copy("10/figures/gaps-histogram.png", FIGURE)
