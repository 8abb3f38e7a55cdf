"""Reads the files of run format 1 as those of today's. The files themselves stay as they are.

Here alone, facts are taken from names and sentences, since that format has them in no other form.
"""

from typing import Any

from ...schema.enums import PtpForm, Purpose, ReasonCode, TimestampSource

Stored = dict[str, Any]

_UNCHANGED_KEYS = {
    *("notes", "number", "experiment", "source", "path", "key", "repeat", "generator"),
    *("rate_control", "pattern", "size", "seed", "link_bps", "rate_pps", "achieved_rate_pps"),
    *("late", "stalls", "packets", "fillers", "pauses", "bad_frames", "observed", "flows"),
    *("has_known_gaps", "epoch_ns", "rate_error", "gaps_ns", "gap_error_ns", "mse_ns2"),
    *("micro_bursts", "distance", "searching", "stamp_yield", "granularity_ns"),
    *("stamp_uncertainty_ns", "raw_latency_ns", "calibration", "latency_ns", "mean_latency_ns"),
    *("negative_latencies", "tail"),
}
# Every trial has these, as null where they mean nothing.
_RESULTS_OF_ALL = ["precise", "noise_ns", "cable_m", "service_time_ns", "theory_ns"]
# Any further key of a trial is a label, but for these.
_RESULTS_OF_FORWARDING = [
    *("confirmed", "offered_pps", "forwarded_pps", "interrupts_per_s", "iotlb_misses_per_packet"),
    *("page_size", "iommu_page_size", "memory_nodes", "nic_nodes", "cpu"),
]


def is_trial(stored: Stored) -> bool:
    """By the file and not by its run, since a resumed run has files of both formats."""
    return "tx_stamps" not in stored


def _timestamp_sources(words: str) -> Stored:
    """From `none`, or such as `kernel out, kernel in`."""
    if words == TimestampSource.NONE:
        return {"tx_stamps": words, "rx_stamps": words}
    tx, _, rx, _ = words.split()
    return {"tx_stamps": tx, "rx_stamps": rx}


def _probes(probes: Stored) -> Stored:
    words = probes["difference"]
    form = PtpForm.UDP if "UDP" in words else PtpForm.LAYER_2 if "EtherType" in words else None
    return probes | {"form": form}


def _reason(reason: Stored) -> Stored:
    """An experiment could make up a code."""
    is_known = reason["code"] in list(ReasonCode)
    return reason if is_known else reason | {"code": ReasonCode.EXPERIMENT}


def _purpose(trial: Stored) -> Purpose:
    if trial["experiment"] in ("precision", "validate"):
        return Purpose.GAPS
    if trial["latency_ns"]:
        return Purpose.LATENCY
    return Purpose.GAPS if trial["gaps_ns"] else Purpose.COUNTS


def trial(stored: Stored, setup: Stored) -> Stored:
    rest = {name: value for name, value in stored.items() if name not in _UNCHANGED_KEYS}
    del rest["valid"]
    probes, offset = rest.pop("probes"), rest.pop("offset_ns")
    migrated = {name: stored[name] for name in _UNCHANGED_KEYS} | {
        **_timestamp_sources(rest.pop("stamps")),
        "reasons": [_reason(reason) for reason in rest.pop("reasons")],
        "probes": probes and _probes(probes),
        "purpose": _purpose(stored),
        "is_calibration": stored["experiment"] == "loopback",
        "queues": setup.get("job", {}).get("receive", {}).get("keep", {}).get("queues", 1),
    }
    found = {name: rest.pop(name) for name in _RESULTS_OF_ALL}
    results = {name: value for name, value in found.items() if value is not None}
    idle_latency_ns = rest.pop("idle_latency_ns")
    if "service_time_ns" in results:
        results |= {"idle_latency_ns": idle_latency_ns, "theory_ns": found["theory_ns"]}
    # A loopback's offset is its result. Any other trial's was taken off its latency.
    if "noise_ns" in results:
        results["offset_ns"] = offset
    else:
        migrated["correction_ns"] = offset
    if "confirmed" in rest:
        results |= {name: rest.pop(name) for name in _RESULTS_OF_FORWARDING if name in rest}
    if rest["load"] is None:
        del rest["load"]
    return migrated | {"labels": rest, "results": results}


def setup(stored: Stored) -> Stored:
    """It has the engine's job of that time, in place of what was asked."""
    if "job" not in stored:
        return stored
    job = stored["job"]
    load = job["send"]["load"] if "send" in job else {"pattern": {"name": "cbr"}}
    return {"ports": stored["ports"], "asked": job, "pattern": load and load["pattern"]}
