"""RFC 2544: throughput, latency, frame loss and back-to-back frames, by frame size."""

from collections.abc import Sequence
from typing import Any

from gaplab import InputError, Traffic
from gaplab.analysis.statistics.percentiles import supported
from gaplab.experiments.lab import Lab
from gaplab.experiments.loopback import calibrate_for
from gaplab.experiments.searches import Searches, failed
from gaplab.experiments.sweeps import across, sweep
from gaplab.generators.methods import RateControl
from gaplab.schema.errors import unknown
from gaplab.schema.quantities import parse_duration, show_time, wire_bits

SIZES = (64, 128, 256, 512, 1024, 1280, 1518)
PARTS = ("throughput", "latency", "loss", "back-to-back")
_FIGURES = ("mean", "p50", "p99", "max")
RFC_TRIAL_S, RFC_WAIT_S, RFC_BURST_REPEATS = 60, 2, 50


def experiment(
    lab: Lab,
    sizes: Sequence[int] | None = None,
    losses: Sequence[float] = (0,),
    parts: Sequence[str] = PARTS,
    duration: str = "2s",
    width: float = 0.005,
    rate_control: str = "auto",
) -> None:
    """`losses` are the goals of the search, as shares, and `width` is how narrow it gets."""
    for part in set(parts).difference(PARTS):
        raise unknown("part", part, PARTS)
    if not (all(0 <= loss < 1 for loss in losses) and 1e-6 <= width <= 0.5):
        raise InputError("Losses and the width are small shares: write 0.01 for 1 %.")
    device, seconds = lab.testbed.device, parse_duration(duration)
    # In a short trial, a buffer that is still emptying would pass for throughput.
    grace_s = RFC_WAIT_S if seconds >= RFC_TRIAL_S else seconds / 100
    found: dict[str, dict[tuple[Any, ...], list[dict[str, Any]]]] = {part: {} for part in PARTS}

    def note(part: str, labels: dict[str, Any], **results: Any) -> None:
        found[part].setdefault(tuple(labels.items()), []).append(results)

    for size in sweep(
        lab, sizes or ([device.size] if device.queue or device.size != SIZES[0] else SIZES)
    ):
        search = Searches(lab, size, RateControl(method=rate_control), grace_s)
        rates = {}
        if "throughput" in parts or "latency" in parts:
            rates = search.throughput(losses, seconds, width)
        for loss, (pps, above) in rates.items():
            limit = "the device" if above else search.ceiling
            results = {"throughput_pps": pps, "fails_at_pps": above, "limited_by": limit}
            results["is_lower_bound"] = limit not in ("the device", "the line")
            note("throughput", {"frame_size": size, "loss_goal": loss}, **results,
                 layer_1_bps=pps and pps * wire_bits(size))  # fmt: skip
        if "latency" in parts and (pps := rates[min(losses)][0]):
            traffic, control = (
                Traffic(rate=pps, size=size, duration=seconds),
                search.control_for(pps),
            )
            calibrate_for(lab, "device", traffic, control)
            trial = lab.measure("device", traffic, control=control, part="latency")
            if trial.valid and trial.latency_ns:
                figures = {name: supported(trial.latency_ns, name) for name in _FIGURES}
                note("latency", {"frame_size": size}, rate_pps=pps,
                     **{f"{name}_ns": value for name, value in figures.items()})  # fmt: skip
        for percent, trial in search.frame_loss(seconds / 4) if "loss" in parts else ():
            lost = 100 * failed(trial) / trial.packets.sent
            note(
                "loss",
                {"frame_size": size, "load_percent": percent},
                rate_pps=trial.rate_pps,
                lost_percent=lost,
            )
        if "back-to-back" in parts:
            frames, limit = search.back_to_back(min(seconds, RFC_WAIT_S))
            note(
                "back-to-back",
                {"frame_size": size},
                frames=frames,
                burst_rate_pps=search.burst_rate_pps,
                limited_by=limit,
                is_lower_bound=limit != "the device",
            )

    departures = [
        f"trials last {show_time(seconds * 1e9)} and not {RFC_TRIAL_S} s, and a rate fails if the "
        f"device needs over {show_time(grace_s * 1e9)} more than that for its frames"
        * (seconds < RFC_TRIAL_S),
        f"the back-to-back search is not repeated {RFC_BURST_REPEATS} times"
        * ("back-to-back" in parts and lab.repeats < RFC_BURST_REPEATS),
        "latency is from all stamped frames of a trial, not from one frame in each of 20"
        * ("latency" in parts),
    ]
    departure = f"This departs from RFC 2544: {'; '.join(filter(None, departures))}."
    remarks = {
        "throughput": [departure] * any(departures),
        "latency": [
            "First bit in to first bit out: RFC 1242's definition for bit forwarding devices."
        ],
        "loss": [
            "A load is a share of the line rate, or of what the tester can offer if that is less."
        ],
    }
    plots = {
        "throughput": {"x": "frame_size", "y": "throughput_pps", "series": ["loss_goal"]},
        "loss": {"x": "load_percent", "y": "lost_percent", "series": ["frame_size"]},
    }
    for part, groups in found.items():
        rows = [dict(labels) | _merged(repeats) for labels, repeats in sorted(groups.items())]
        if rows:
            title = {"loss": "Frame loss"}.get(part, part.capitalize())
            lab.conclude(title, rows, *remarks.get(part, []), plot=plots.get(part))


def _merged(repeats: list[dict[str, Any]]) -> dict[str, Any]:
    columns = {name: [one[name] for one in repeats if one[name] is not None] for name in repeats[0]}
    return {name: _across(values) for name, values in columns.items() if values}


def _across(values: list[Any]) -> object:
    if isinstance(values[0], bool):
        return any(values)
    return " or ".join(dict.fromkeys(values)) if isinstance(values[0], str) else across(values)
