"""Top rate with scripts, fields, sizes, flows and queues on DPDK's `net_null`, and of receiving."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import gaplab
from gaplab.generators.plan import SendPlan, limit, one_way
from gaplab.generators.process import Engine
from gaplab.generators.protocol import KeepTrial, PortRequest, ReceiveJob
from gaplab.generators.reports import offered_pps
from gaplab.schema.progress import Progress

from .dpdk_null import VARY, testpmd_pps
from .harness import interleaved, print_table

EIGHT_FIELDS = {
    "eth.src": "02:00:00:00:00:00..02:00:00:ff:ff:ff",
    "ip.src": "198.18.0.0/16",
    "ip.dst": "198.19.0.0/16",
    "ip.id": "0-65535",
    "ip.tos": "0-255",
    "ip.ttl": "1-255",
    "udp.src": "1024-65535",
    "udp.dst": "1024-65535",
}
FLOWS = "copies=1000 udp.src=copy:10000-10999"
SCRIPT = "generators/scripts/random_source.lua"
CASES = {
    "One counting field": {"vary": [VARY]},
    "`random_source.lua`": {"script": SCRIPT},
    "Eight random fields": {
        "vary": {name: f"random:{values}" for name, values in EIGHT_FIELDS.items()}
    },
    "IMIX": {"size": "imix"},
    "1,000 CBR flows": {"flows": [FLOWS]},
    "1,000 Poisson flows": {"flows": [f"{FLOWS} rate=1kpps pattern=poisson"]},
    "TCP over IPv6, one counting field": {"template": "ipv6/tcp", "vary": ["tcp.src=1024-65535"]},
}
ON_TWO_CORES = ["One counting field", "`random_source.lua`"]
RECEIVED, SAMPLES_IN_THE_RING = 20_000_000, (32 << 20) // 24


def _sent_pps(cpu: str, **traffic) -> float:
    options = {"rate": "max", "duration": "1s", "cpu": cpu, "queues": cpu.count(",") + 1}
    return gaplab.send("dpdk:net_null0", quiet=True, **options | traffic).rate_pps


def _two_engines_pps(**traffic) -> float:
    """They share nothing, and so show what the machine's two cores can do together."""
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(lambda cpu: _sent_pps(cpu, duration="3s", **traffic), "10"))


def _received_pps(in_file: bool = False, **traffic) -> float:
    """One core sends into `net_ring` and takes it all out again, so the receiver alone is faster.

    Each packet is accounted for, and its two stamps are written: to /dev/null, or a file in memory.
    """
    with Engine() as engine, tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (port,) = engine.open([PortRequest(name="dpdk:net_ring0")])
        load = gaplab.Traffic(rate="max", count=RECEIVED, **traffic)
        plan = SendPlan(load, port, gaplab.Thresholds(), cpus=(1,))
        samples = f"{folder}/samples.npy" if in_file else "/dev/null"
        keep = KeepTrial(tag=plan.tag, flows=len(plan.streams), samples=samples)
        receive = ReceiveJob(port=0, keep=keep, limit=limit(None, None), quiet_ns=1e9)
        (report,) = engine.run(one_way(plan.job(), receive), Progress(quiet=True), "").directions
    got = report.receive
    assert (got.received, got.undated, got.duplicates) == (RECEIVED, 0, 0)
    # Samples that were dropped do not count, nor then do those that waited in the ring at the end.
    unwritten = got.unrecorded and got.unrecorded + SAMPLES_IN_THE_RING
    return offered_pps(report.send) * (1 - unwritten / RECEIVED)


def main() -> None:
    contenders = {"testpmd, `--txonly-multi-flow`": testpmd_pps}
    contenders |= {name: lambda case=case: _sent_pps("1", **case) for name, case in CASES.items()}
    for name in ON_TWO_CORES:
        contenders[f"{name}, two cores"] = lambda name=name: _sent_pps("1,0", **CASES[name])
        contenders[f"{name}, two separate engines"] = lambda n=name: _two_engines_pps(**CASES[n])
    contenders["Sending and receiving on one core"] = _received_pps
    contenders["The same, with 1,000 flows"] = lambda: _received_pps(flows=[FLOWS])
    contenders["One flow, with the samples kept in a file"] = lambda: _received_pps(in_file=True)
    rates = {name: median(runs) for name, runs in interleaved(contenders, rounds=3).items()}
    peer = next(iter(rates.values()))
    rows = []
    for name, pps in rates.items():
        alone = rates[name.partition(", two ")[0]]
        scaling = f"{pps / alone:.2f}×" if ", two " in name else ""
        rows.append([name, f"{pps / 1e6:.1f} Mpps", f"{pps / peer:.2f}×", scaling])
    print_table(["Traffic", "Rate", "Of testpmd", "Of one core"], rows)
