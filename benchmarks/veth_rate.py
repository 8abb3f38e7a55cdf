"""Top rate of 64-byte frames on veth from one core, by the far end's own counter."""

import subprocess
import time
from pathlib import Path
from statistics import median

from .harness import GAPLAB, Prefix, interleaved, print_table, run, veth_pair

_TESTPMD = "dpdk-testpmd -l 0,1 --no-huge --no-shconf -m 256 --no-pci --vdev net_af_xdp0,iface=near"
_SEND = f"{GAPLAB} send --rate max --duration 3s --cpu 1 -q"
_CAPTURE = "capture --port packet:far --count 5000 -q --out frames.pcap"
CONTENDERS = {
    "tcpreplay": "taskset -c 1 tcpreplay -q -K -t -i near --loop 0 --duration 3 frames.pcap",
    "testpmd on `af_xdp`": f"timeout -s INT 3.5 {_TESTPMD} -- --forward-mode=txonly "
    "--total-num-mbufs 8192 --stats-period 9",
    "gaplab, `packet:`": f"{_SEND} --port packet:near",
    "gaplab, `xdp:`": f"{_SEND} --port xdp:near",
}


def _pps(lab: Prefix, line: str) -> float:
    def arrived() -> tuple[int, float]:
        table = Path(f"/proc/{lab[1].partition('=')[2]}/net/dev").read_text()
        return int(table.split("far:")[1].split()[1]), time.perf_counter()

    quiet = subprocess.DEVNULL
    with subprocess.Popen([*lab, *line.split()], stdin=quiet, stdout=quiet, stderr=quiet):
        time.sleep(1.2)
        before, start = arrived()
        time.sleep(1.5)
        after, end = arrived()
    return (after - before) / (end - start)


def main() -> None:
    with veth_pair() as lab:
        with subprocess.Popen(
            [*lab, GAPLAB, *_CAPTURE.split()],
            stdout=subprocess.DEVNULL,
        ):
            time.sleep(1)
            run(f"{GAPLAB} send --port packet:near --rate max --count 5000", lab)
        runs = interleaved(
            {name: lambda line=line: _pps(lab, line) for name, line in CONTENDERS.items()}
        )
    rates = {name: median(pps) for name, pps in runs.items()}
    rows = [
        [name, f"{pps / 1e6:.2f} Mpps", f"{pps / rates['tcpreplay']:.2f}×"]
        for name, pps in rates.items()
    ]
    print_table(["Generator", "Rate", "Of tcpreplay's"], rows)
