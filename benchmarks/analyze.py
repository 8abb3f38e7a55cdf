"""`analyze --json` and `latency --json` on 50 million 64-byte frames in the page cache, beside
`tcpdump -r FILE --count`. Wall time with start-up, as the median of five turns each."""

import os
from functools import partial
from pathlib import Path
from statistics import median

from .harness import GAPLAB, gaplab, interleaved, peak_megabytes, print_table, run, seconds
from .large_files import write

_PACKETS, _FEWER = 50_000_000, 10_000_000


def _row(name: str, line: str, files: list[str]) -> list[str]:
    # Or the kernel would write the new file out meanwhile, on one of the two cores.
    os.sync()
    assert gaplab(line)["packets"] == _PACKETS
    ours = f"{GAPLAB} {line} --json"
    turns = {
        "ours": partial(seconds, partial(run, ours), 1),
        "peer": partial(seconds, lambda: [run(f"tcpdump -r {file} --count") for file in files], 1),
    }
    own, peer = map(median, interleaved(turns, rounds=5).values())
    return [name, f"{own:.2f} s", f"{peer:.2f} s", f"{own / peer:.2f}", _memory(line)]


def _memory(line: str) -> str:
    return f"{peak_megabytes(f'{GAPLAB} {line} --json'):.0f} MB"


def main() -> None:
    rows = [_row("Poisson arrivals", "analyze a", [write("a", _PACKETS)])]
    write("a", _PACKETS, mean_gap_ns=1e7)
    rows.append(_row("The same at 100 pps, where few gaps repeat", "analyze a", ["a"]))
    write("a", _PACKETS, "probes")
    rows.append(_row("Probes: gaps, latency, loss, `--rate`", "analyze a --rate 1Mpps", ["a"]))
    rows.append(_row("`latency`, two files", "latency a b", ["a", write("b", _PACKETS, "later")]))
    Path("a").unlink()
    Path("b").unlink()
    load = "--rate 1Mpps --pattern poisson --seed 1"
    gaplab(f"send --port sim:10G {load} --rate-control software --count {_PACKETS} --record a")
    rows.append(_row("Probes with an FCS to check", "analyze a", ["a"]))
    rows.append(_row("The same against a Poisson schedule", f"analyze a {load}", ["a"]))
    print_table(["50 million packets", "gaplab", "tcpdump", "Ratio", "Memory"], rows)
    write("a", _FEWER, "probes")
    write("b", _FEWER, "later")
    lines = ["analyze a --rate 1Mpps", "latency a b"]
    print()
    print_table(["10 million probes", "Memory"], [[f"`{line}`", _memory(line)] for line in lines])
