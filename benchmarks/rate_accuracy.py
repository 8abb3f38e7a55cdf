"""Count and rate of five seconds of CBR on veth, as tcpdump sees them at the far end."""

from .harness import Prefix, gaplab, print_table, run, tcpdump, veth_pair


def _row(lab: Prefix, pps: int) -> list[str]:
    with tcpdump(lab, "far.pcap"):
        gaplab(f"send --port packet:near --rate {pps}pps --duration 5s --cpu 1", lab)
    lines = run("tcpdump -r far.pcap -n -q -tt --nano").splitlines()
    first, last = (int(line.split()[0].replace(".", "")) for line in (lines[0], lines[-1]))
    error = (len(lines) - 1) / (last - first) * 1e9 / pps - 1
    return [f"{pps // 1000} kpps", f"{5 * pps:,}", f"{len(lines):,}", f"{error * 100:+.5f} %"]


def main() -> None:
    with veth_pair() as lab:
        rows = (_row(lab, pps) for pps in (10_000, 100_000, 250_000))
        print_table(["Rate", "Asked", "Seen", "Rate error"], rows)
