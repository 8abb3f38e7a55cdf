"""RFC 2544: throughput, latency, frame loss and back-to-back frames, by frame size."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from gaplab import InputError, Traffic
from gaplab.experiments import (
    Lab,
    Limit,
    PathRole,
    RateControl,
    Run,
    Searches,
    Section,
    Trial,
    across,
    check_points,
    columns,
    failed,
    parse_duration,
    show_time,
    supported,
    sweep,
    trial_sections,
    unknown,
    wire_bits,
)

EXPERIMENT_KIND = "throughput"
SIZES = (64, 128, 256, 512, 1024, 1280, 1518)
PARTS = ("throughput", "latency", "loss", "back-to-back")
RFC_TRIAL_S, RFC_WAIT_S, RFC_BURST_REPEATS = 60, 2, 50

Row = dict[str, Any]


@dataclass
class _Results:
    """The rows of one summary. Each is named by its values in the `key_columns`."""

    title: str
    key_columns: list[str]
    repeats: dict[tuple[float, ...], list[Row]] = field(default_factory=dict)

    def add(self, *key: float, **results: object) -> None:
        self.repeats.setdefault(key, []).append(results)

    def conclude(self, lab: Lab, *remarks: str, **options: Any) -> None:
        rows = [
            dict(zip(self.key_columns, key, strict=True)) | _merged(self.repeats[key])
            for key in sorted(self.repeats)
        ]
        if rows:
            lab.conclude(self.title, rows, *remarks, key_columns=self.key_columns, **options)


def experiment(
    lab: Lab,
    sizes: Annotated[
        Sequence[int] | None, "Default: RFC 2544's seven, or the one that the device is made for."
    ] = None,
    losses: Annotated[Sequence[float], "The goals of the search, as shares."] = (0,),
    parts: Annotated[Sequence[str], "What to measure."] = PARTS,
    duration: Annotated[str, "Of a search's last trials. RFC 2544 asks for 60s."] = "2s",
    width: Annotated[float, "How narrow the search gets, as a share of the rate."] = 0.005,
    rate_control: Annotated[str, "As for `send`."] = "auto",
) -> None:
    check_points(sizes, losses)
    for part in parts:
        if part not in PARTS:
            raise unknown("part", part, PARTS)
    if not (all(0 <= loss < 1 for loss in losses) and 1e-6 <= width <= 0.5):
        raise InputError("Losses and the width are small shares: write 0.01 for 1 %.")
    device, seconds = lab.testbed.device, parse_duration(duration)
    if not sizes:
        sizes = [device.size] if device.queue or device.size != SIZES[0] else SIZES
    # In a short trial, a buffer that is still emptying would pass for throughput.
    grace_s = RFC_WAIT_S if seconds >= RFC_TRIAL_S else seconds / 100
    throughput = _Results("Throughput", ["frame_size", "loss_goal"])
    latency = _Results("Latency", ["frame_size"])
    frame_loss = _Results("Frame loss", ["frame_size", "load_percent"])
    back_to_back = _Results("Back-to-back", ["frame_size"])

    for size in sweep(lab, sizes):
        search = Searches(lab, size, RateControl(method=rate_control), grace_s)
        if "throughput" in parts or "latency" in parts:
            bounds = search.throughput(losses, seconds, width)
            for goal, (pps, fails_at_pps) in bounds.items():
                limit = Limit.DEVICE if fails_at_pps else search.ceiling
                throughput.add(
                    size,
                    goal,
                    throughput_pps=pps,
                    fails_at_pps=fails_at_pps,
                    limited_by=limit,
                    is_lower_bound=limit not in (Limit.DEVICE, Limit.LINE),
                    layer_1_bps=pps and pps * wire_bits(size),
                )
            strictest_pps, _ = bounds[min(losses)]
            if "latency" in parts and strictest_pps:
                traffic = Traffic(rate=strictest_pps, size=size, duration=seconds)
                if figures := _latency(lab, traffic, search.control_for(strictest_pps)):
                    latency.add(size, rate_pps=strictest_pps, **figures)
        if "loss" in parts:
            for percent, trial in search.frame_loss(seconds / 4):
                lost_percent = 100 * failed(trial) / trial.packets.sent
                frame_loss.add(size, percent, rate_pps=trial.rate_pps, lost_percent=lost_percent)
        if "back-to-back" in parts:
            frames, limit = search.back_to_back(min(seconds, RFC_WAIT_S))
            back_to_back.add(
                size,
                frames=frames,
                burst_rate_pps=search.burst_rate_pps,
                limited_by=limit,
                is_lower_bound=limit != Limit.DEVICE,
            )

    throughput.conclude(
        lab,
        *_departures(parts, seconds, grace_s, lab.repeats),
        plot={"x": "frame_size", "y": "throughput_pps", "series": ["loss_goal"]},
    )
    latency.conclude(
        lab, "First bit in to first bit out: RFC 1242's definition for bit forwarding devices."
    )
    frame_loss.conclude(
        lab,
        "A load is a share of the line rate, or of what the tester can offer if that is less.",
        plot={"x": "load_percent", "y": "lost_percent", "series": ["frame_size"]},
    )
    back_to_back.conclude(lab)


def _latency(lab: Lab, traffic: Traffic, control: RateControl) -> Row | None:
    trial = lab.measure(PathRole.DEVICE, traffic, control=control, labels={"part": "latency"})
    if not trial.valid or not trial.latency_ns:
        return None
    return {
        f"{name}_ns": supported(trial.latency_ns, name) for name in ("mean", "p50", "p99", "max")
    }


def _departures(parts: Sequence[str], seconds: float, grace_s: float, repeats: int) -> list[str]:
    """A remark on how this run differs from the RFC, or none."""
    ways = []
    if seconds < RFC_TRIAL_S:
        ways.append(
            f"trials last {show_time(seconds * 1e9)} and not {RFC_TRIAL_S} s, and a rate fails if "
            f"the device needs over {show_time(grace_s * 1e9)} more than that for its frames"
        )
    if "back-to-back" in parts and repeats < RFC_BURST_REPEATS:
        ways.append(f"the back-to-back search is not repeated {RFC_BURST_REPEATS} times")
    if "latency" in parts:
        ways.append(
            "latency is from all stamped frames of a trial, not from one frame in each of 20"
        )
    return [f"This departs from RFC 2544: {'; '.join(ways)}."] if ways else []


def _merged(repeats: list[Row]) -> Row:
    merged: Row = {}
    for name in repeats[0]:
        values = [row[name] for row in repeats if row[name] is not None]
        if not values:
            continue
        if isinstance(values[0], bool):
            merged[name] = any(values)
        elif isinstance(values[0], str):
            merged[name] = " or ".join(map(str, dict.fromkeys(values)))
        else:
            merged[name] = across(values)
    return merged


def report_sections(run: Run, trials: list[Trial]) -> list[Section]:
    return trial_sections("The trials", trials, columns.COUNTS)
