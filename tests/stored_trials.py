"""Trials made of given samples and a given stall log, stored as the lab stores them."""

import tempfile
from pathlib import Path

import numpy as np

from gaplab.analysis.store.runs import SAMPLE, Run, Setup
from gaplab.schema.trial import Accounting, FlowResult, Trial

EPOCH_NS = 1_800_000_000 * 10**9
UNKNOWN = -(2**63)


def samples(sent_ns, received_ns, numbers=None, flows=0):
    """In order of arrival."""
    rows = np.empty(len(sent_ns), SAMPLE)
    numbers = np.arange(len(rows)) if numbers is None else numbers
    rows["sequence"] = numbers + (np.asarray(flows) << 48)
    rows["sent_ps"], rows["received_ps"] = np.rint(sent_ns * 1e3), np.rint(received_ns * 1e3)
    return rows[np.argsort(rows["received_ps"], kind="stable")]


def write_latencies(latencies_ns):
    sent_ns = 1e7 * np.arange(len(latencies_ns))
    np.save("latencies.npy", samples(sent_ns, sent_ns + latencies_ns))
    return Path("latencies.npy")


def write_log(file, entries):
    """Each entry is its kind, packet, end and length, with the end in the samples' time."""
    lines = [
        f"{kind},{n},{EPOCH_NS + int(end)},{int(length)}\n" for kind, n, end, length in entries
    ]
    file.write_text("".join(["kind,sequence,end_ns,length_ns\n", *lines]))


def store(rows, log=(), stamps="software out, kernel in", flows=0, flows_back=0, queues=1):
    run = Run(Path(tempfile.mkdtemp(dir=".")), info=None)
    ports = [{"tx_stamps": "software", "rx_stamps": "kernel"}] * 2
    run.begin_trial(1, Setup(ports=ports, asked={}))
    folder = run.folder(1)
    np.save(folder / "samples.npy", rows)
    write_log(folder / "stalls.csv", log)
    counts = dict.fromkeys(Accounting.model_fields, 0) | {"sent": len(rows), "received": len(rows)}
    trial = Trial(
        number=1,
        experiment="test",
        source="simulated",
        path="device",
        rate_control="software",
        tx_stamps=stamps.split()[0],
        rx_stamps=stamps.split()[2],
        pattern="cbr",
        size=64,
        seed=1,
        queues=queues,
        link_bps=None,
        rate_pps=None,
        packets=counts,
        epoch_ns=EPOCH_NS,
        flows=[
            FlowResult(name=f"{n}", reverse=n >= flows, rate_pps=1, sent_bytes=0, packets=counts)
            for n in range(flows + flows_back)
        ],
    )
    return run, trial
