"""Wall time of each feature through the command and through Python, start-up included."""

from collections.abc import Callable

import gaplab as api

from .harness import GAPLAB, print_table, run, seconds
from .large_files import write


def main() -> None:
    write("small.pcap", 1000, "probes")
    write("later.pcap", 1000, "later")
    write("large.pcap", 10_000_000)
    demo = seconds(lambda: run(f"{GAPLAB} demo --out demo"), repeats=1)
    null = "dpdk:net_null0"
    features: dict[str, Callable[[], object] | None] = {
        "--help": None,
        "doctor": api.doctor,
        f"send --port {null} --rate max --count 1": lambda: api.send(
            null, rate="max", count=1, quiet=True
        ),
        "analyze small.pcap": lambda: api.analyze("small.pcap", quiet=True),
        "latency small.pcap later.pcap": lambda: api.latency("small.pcap", "later.pcap"),
        "analyze large.pcap": lambda: api.analyze("large.pcap", quiet=True),
        "analyze large.pcap --out o": lambda: api.analyze("large.pcap", out="o", quiet=True),
        "report demo": lambda: api.report("demo"),
        "report demo demo --out both": lambda: api.report("demo", "demo", out="both"),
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
