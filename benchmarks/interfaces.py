"""Wall time of each feature through the command and through Python, at a usual size and ten times
that. The command's includes Python's start."""

import shlex
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import gaplab as api

from .harness import GAPLAB, print_table, run, seconds
from .large_files import write

NULL = "dpdk:net_null0"
SIM = {"testbed": "sim", "quiet": True}
PATTERNS = {"loads": [0.5], "patterns": ["poisson"], "calibration": "none", **SIM}
RUN = "run patterns --testbed sim --loads 0.5 --patterns poisson --calibration none"
FLOWS = "copies={} udp.src=copy:10000-10999"

FIXED: dict[str, Callable[[], object] | None] = {
    "--help": None,
    "init lab.toml": lambda: api.init("lab.toml"),
    "ports": api.ports,
    "doctor": api.doctor,
    "forward memory:a --duration 1ms": lambda: api.forward("memory:a", duration="1ms", quiet=True),
    "calibrate clocks --testbed sim": lambda: api.calibrate_clocks(**SIM),
    "analyze ../1000.pcap": lambda: api.analyze("../1000.pcap", quiet=True),
    "report ../demo": lambda: api.report("../demo"),
    "report ../demo ../demo --out o": lambda: api.report("../demo", "../demo", out="o"),
}
# Each has its usual size for N.
SCALED: dict[str, tuple[int, Callable[[int], object]]] = {
    f"send --port {NULL} --rate max --count N": (
        10**7,
        lambda n: api.send(NULL, rate="max", count=n, quiet=True),
    ),
    f"send --port {NULL} --rate max --count 1 --flow '{FLOWS.format('N')}'": (
        100,
        lambda n: api.send(NULL, rate="max", count=1, flows=[FLOWS.format(n)], quiet=True),
    ),
    "send --port sim:10G --rate 1Mpps --count N --record o": (
        10**5,
        lambda n: api.send("sim:10G", rate="1Mpps", count=n, record="o", quiet=True),
    ),
    f"replay ../N.pcap --port {NULL} --rate max": (
        10**6,
        lambda n: api.replay(f"../{n}.pcap", NULL, rate="max", quiet=True),
    ),
    f"capture --port {NULL} --count N --out o": (
        10**5,
        lambda n: api.capture(NULL, out="o", count=n, quiet=True),
    ),
    "analyze ../N.pcap": (10**6, lambda n: api.analyze(f"../{n}.pcap", quiet=True)),
    "analyze ../N.pcap --out o": (
        10**6,
        lambda n: api.analyze(f"../{n}.pcap", out="o", quiet=True),
    ),
    "latency ../N.pcap ../N.later": (
        10**6,
        lambda n: api.latency(f"../{n}.pcap", f"../{n}.later", quiet=True),
    ),
    "calibrate cables ../N.csv": (100, lambda n: api.calibrate_cables(f"../{n}.csv")),
    "calibrate loopback --testbed sim --duration Ns": (
        1,
        lambda n: api.calibrate_loopback(duration=n, **SIM),
    ),
    f"{RUN} --duration Ns": (3, lambda n: api.run("patterns", duration=n, **PATTERNS)),
    f"{RUN} --duration 0.1s --repeats N": (
        10,
        lambda n: api.run("patterns", duration=0.1, repeats=n, **PATTERNS),
    ),
}


def _time(work: Callable[[], object]) -> str:
    def in_new_folder() -> None:
        with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
            work()

    return f"{seconds(in_new_folder, 3):.2f} s"


def _time_command(line: str) -> str:
    return _time(lambda: run(f"{GAPLAB} {line}", fine=(0, 3)))


def _write_inputs() -> None:
    for packets in (1000, 10**6, 10**7):
        write(f"{packets}.pcap", packets, "probes")
        write(f"{packets}.later", packets, "later")
    for rows in (100, 1000):
        readings = (f"{2 + row % 10},{320 + row % 10 * 4.6 + row % 7 / 7}\n" for row in range(rows))
        Path(f"{rows}.csv").write_text("length_m,latency_ns\n" + "".join(readings))


def _short(line: str) -> str:
    return f"`{shlex.join(shlex.split(line.replace(RUN, 'run patterns'))).replace('../', '')}`"


def main() -> None:
    _write_inputs()
    demo = seconds(lambda: run(f"{GAPLAB} demo --out demo"), repeats=1)
    fixed = (
        [_short(line), _time_command(line), _time(call) if call else ""]
        for line, call in FIXED.items()
    )
    print_table(["Feature", "Command", "Python"], [["`demo`", f"{demo:.0f} s", ""], *fixed])
    print()
    scaled = (
        [_short(line), f"{usual:,}"]
        + [_time_command(line.replace("N", str(n))) for n in (usual, 10 * usual)]
        + [_time(lambda n=n, call=call: call(n)) for n in (usual, 10 * usual)]
        for line, (usual, call) in SCALED.items()
    )
    print_table(["Feature", "N", "Command", "At 10 N", "Python", "At 10 N"], scaled)
