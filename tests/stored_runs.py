"""Runs that were never measured: seeded samples, stored and analysed as a real trial's are."""

import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from gaplab.analysis.store.runs import Run, RunInfo
from gaplab.analysis.store.summaries import summary_from
from gaplab.schema.statistics import Distribution, Estimate
from gaplab.schema.trial import Trial

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "p99.99": 99.99, "p99.999": 99.999}
SAMPLE = [("sequence", "<u8"), ("sent_ps", "<i8"), ("received_ps", "<i8")]


def distribution(values):
    ranks = np.percentile(values, [*PERCENTILES.values()], method="inverted_cdf")
    plain = {"min": min(values), "mean": np.mean(values), "max": max(values), "std": np.std(values)}
    return Distribution(count=len(values), **plain, **dict(zip(PERCENTILES, ranks, strict=True)))


def new_run(name, source="measured"):
    info = RunInfo.model_construct(name=name, source=source, started=datetime.now(UTC), seed=1)
    return Run(Path(name), info)


def add_trial(run, latencies, *, labels=(), lost=0, corrupt=0, is_old=False, **fields):
    """`latencies` are raw, in ns, and 100 µs apart. An old trial has no key for its traffic."""
    labels, count, number = dict(labels), len(latencies), len(run.trials) + 1
    offset = fields.get("correction_ns") or Estimate(value=0, uncertainty=0)
    counts = dict.fromkeys(
        ["dropped_by_receiver", "duplicates", "reordered", "foreign", "stale"], 0
    )
    usual = {
        "number": number,
        "experiment": "sweep",
        "source": run.info.source,
        "path": "device",
        "rate_control": "software",
        "tx_stamps": "kernel",
        "rx_stamps": "kernel",
        "pattern": "cbr",
        "size": 64,
        "seed": number,
        "link_bps": None,
        "rate_pps": 1e4,
        "achieved_rate_pps": fields.get("rate_pps", 1e4),
        "has_known_gaps": False,
        "epoch_ns": 0,
        "packets": counts
        | {"sent": count + lost + corrupt, "received": count, "lost": lost, "corrupt": corrupt},
        "stamp_yield": 1,
        "raw_latency_ns": distribution(latencies),
        "latency_ns": distribution(np.subtract(latencies, offset.value)),
    }
    asked = {name: fields.get(name) for name in ("pattern", "size", "rate_pps", "traffic_key")}
    usual["key"] = json.dumps([labels, asked])
    usual["traffic_key"] = "" if is_old else "plain"
    trial = Trial(**usual | {"labels": labels} | fields)
    run.trials.append(trial)
    rows = np.zeros(count, SAMPLE)
    rows["sequence"] = np.arange(count)
    rows["sent_ps"] = np.arange(1, count + 1) * 10**8
    rows["received_ps"] = rows["sent_ps"] + np.round(latencies).astype(int) * 1000
    run.folder(number).mkdir(parents=True)
    np.save(run.samples_file(number), rows)
    return trial


def summary(rows, **more):
    usual = {"experiment": "throughput", "title": "Throughput", "source": "measured", "remarks": []}
    return summary_from({"rows": rows} | usual | more)
