"""`analyze --json` on each format: wall time with start-up, as the median of three runs."""

from collections.abc import Iterator
from pathlib import Path

from .harness import GAPLAB, peak_megabytes, print_table, run, seconds
from .large_files import write

_PACKETS, _LINES = 10_000_000, 2_000_000
_FORMATS = {
    "pcap": ("plain", _PACKETS, ""),
    "pcapng": ("pcapng", _PACKETS, ""),
    "ERF": ("erf", _PACKETS, ""),
    "OSNT-SUME, probes": ("sume", _PACKETS, ""),
    "OSNT-PLUS": ("plus", _PACKETS, ""),
    "Metamako": ("metamako", _PACKETS, "--stamps metamako"),
    "Exablaze": ("exablaze", _PACKETS, "--stamps exablaze"),
    "mscap": ("mscap", _PACKETS, ""),
    "Column of times": ("column", _PACKETS, ""),
    "OSNT log": ("osnt-log", _LINES, ""),
    "Histogram, in rows": ("histogram", _LINES, ""),
}


def _row(name: str, records: int, line: str) -> list[str]:
    took = seconds(lambda: run(line), 3)
    rate, memory = records / took / 1e6, peak_megabytes(line)
    return [name, f"{records:,}", f"{took:.2f} s", f"{rate:.1f}", f"{memory:.0f} MB"]


def _rows() -> Iterator[list[str]]:
    analyze = f"{GAPLAB} analyze --json"
    for name, (kind, records, options) in _FORMATS.items():
        yield _row(name, records, f"{analyze} {write('file', records, kind)} {options}")
    write("file", _PACKETS, mean_gap_ns=1e7)
    yield _row("pcap at 100 pps, where few gaps repeat", _PACKETS, f"{analyze} file")
    write("file", _PACKETS, "probes")
    yield _row("pcap, probes", _PACKETS, f"{analyze} file")
    yield _row("The same with `--out`", _PACKETS, f"{analyze} file --out report")
    yield _row("The same from a pipe", _PACKETS, f"sh -c 'cat file | {analyze} -'")
    for packer, ending in [("gzip", "gz"), ("zstd", "zst")]:
        run(f"{packer} -1 --keep file")
        yield _row(f"The same in {packer}", _PACKETS, f"{analyze} file.{ending}")
        Path(f"file.{ending}").unlink()


def main() -> None:
    print_table(["File", "Records", "Time", "Million a second", "Memory"], _rows())
