"""`gaplab replay`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..schema.constants import MAX_SIZE
from ..schema.enums import Method
from ..schema.errors import InputError
from ..schema.fields import parse_assignments, parse_values
from ..schema.headers import HEADERS
from ..schema.progress import Progress
from ..schema.quantities import parse_count
from ..schema.rate_control import RateControl
from ..schema.sizes import parse_size
from ..schema.traffic import Traffic
from ..schema.verdict import Thresholds
from .cpus import Cpus, parse_cpus
from .plan import SendPlan
from .process import Engine
from .protocol import FlowJob, InspectJob, InspectReport, Playlist, ReplayJob, SendJob
from .send import SendResult, carry_out, sending_port

_MACS = {"eth.dst": "to_mac", "eth.src": "from_mac"}
_SPEEDS = (1e-6, 1e9)


@dataclass(frozen=True, kw_only=True)
class ReplayPlan(SendPlan):
    """Its traffic says only how fast and how long, and the largest size."""

    replay: ReplayJob
    size: float

    @cached_property
    def mean_size(self) -> float:
        return self.size

    @property
    def pattern_names(self) -> str:
        return "as captured" if self.replay.speed else super().pattern_names

    @property
    def is_random(self) -> bool:
        return not self.replay.speed and super().is_random

    def _barred(self) -> dict[Method, str]:
        uneven = {Method.HARDWARE: "needs --rate, since it cannot keep a capture's own gaps"}
        return uneven if self.replay.speed else {}

    def _flows(self) -> list[FlowJob]:
        return []

    def job(self, log: str | None = None) -> SendJob:
        return super().job(log).model_copy(update={"replay": self.replay})


def replay(
    file: str | Path,
    port: str,
    *,
    speed: float | None = None,
    rate: str | float | None = None,
    pattern: str | Iterable[float] | None = None,
    seed: int | None = None,
    loop: int | str | None = None,
    duration: str | float | None = None,
    count: str | int | None = None,
    interface: int | None = None,
    max_size: int | None = None,
    vary: Mapping[str, object] | Iterable[str] | None = None,
    cpu: Cpus = None,
    rate_control: str = "auto",
    filler: str = "bad-fcs",
    min_filler: int = 64,
    catch_up: float | None = None,
    log: str | Path | None = None,
    batch: int | None = None,
    record: str | Path | None = None,
    thresholds: Thresholds | None = None,
    force: bool = False,
    quiet: bool = False,
) -> SendResult:
    """Sends a capture's frames: at their own times, `speed` times as fast, or at a `rate`."""
    has_own_times = rate is None and pattern is None
    if speed is not None and not (has_own_times and _SPEEDS[0] <= speed <= _SPEEDS[1]):
        raise InputError("--speed scales the capture's own times: give 1e-6 to 1e9, and no --rate.")
    is_endless = str(loop).strip().lower() == "forever"
    if is_endless and duration is None and count is None:
        raise InputError("Say when the loops stop: give --count, or --duration 10s or forever.")
    if interface is not None and not 0 <= interface < 2**32:
        raise InputError(f"There is no interface {interface}: they count from 0.")
    if Path(file).exists() and not Path(file).is_file():
        raise InputError(
            f"{file} is no plain file, and replay reads it twice: give a saved capture."
        )
    loops, macs = None if is_endless else parse_count(1 if loop is None else loop), _macs(vary)
    control = RateControl(
        method=rate_control, filler=filler.lower(), min_filler=min_filler, catch_up=catch_up
    )
    largest = MAX_SIZE if max_size is None else parse_size(max_size)
    playlist = Playlist(path=str(Path(file).absolute()), interface=interface, largest=largest)
    with Engine() as engine, Progress(quiet) as progress:
        done = engine.run(InspectJob(playlist=playlist), progress, f"Reading {file}")
        if done.interrupted:
            raise KeyboardInterrupt
        found = done.outcome_as(InspectReport)
        if has_own_times and found.frames * (loops or 2) == 1:
            has_own_times, rate = False, "max"
        _check(file, found, has_own_times, skips_oversize=max_size is not None)
        if has_own_times:
            # The pattern only tells the pacer that the gaps are uneven.
            rate, pattern = (found.frames - 1) / found.span_ns * 1e9 * (speed or 1), "poisson"
        traffic = Traffic(
            rate=rate,
            pattern=pattern,
            seed=seed,
            size=found.largest,
            duration=duration,
            count=min(
                math.inf if count is None else parse_count(count),
                found.frames * loops if loops else math.inf,
                2**62,
            ),
        )
        cpus = tuple(parse_cpus(cpu))
        request = sending_port(port, traffic, control, cpus, force)
        (info,) = engine.open([request], {"seed": traffic.seed})
        if found.largest > info.max_size:
            raise InputError(
                f"{file} has frames of {found.largest} bytes, and {port} sends at most "
                f"{info.max_size}: raise its MTU, or leave them out with --max-size {info.max_size}."
            )
        own_speed = (speed or 1) if has_own_times else None
        playlist.largest = found.largest
        plan = ReplayPlan(
            traffic,
            info,
            thresholds or Thresholds(),
            control,
            cpus=cpus,
            batch=batch,
            record=None if record is None else Path(record),
            replay=ReplayJob(playlist=playlist, loops=loops, speed=own_speed, **macs),
            size=found.bytes / found.frames,
        )
        return carry_out(plan, engine, progress, log, _notes(found, has_own_times))


def _macs(given: Mapping[str, object] | Iterable[str] | None) -> dict[str, list[int]]:
    macs = {}
    for name, text in parse_assignments(given or {}).items():
        place = HEADERS["eth"].fields["dst"]
        if name not in _MACS or (values := parse_values(name, place, text)).count > 1:
            raise InputError("Replay can set only eth.dst and eth.src, each to one address.")
        macs[_MACS[name]] = list(values.first.to_bytes(place.width))
    return macs


def _check(
    file: str | Path, found: InspectReport, has_own_times: bool, skips_oversize: bool
) -> None:
    if found.oversize and not skips_oversize:
        raise InputError(
            f"{file} has {found.oversize:,} frames over {MAX_SIZE} bytes, as offloads make them: "
            "capture with GRO and TSO off, or leave them out with --max-size."
        )
    if not found.frames:
        what = "only frames that are not Ethernet" if found.not_ethernet else "no frame to send"
        raise InputError(f"{file} has {what}: give a capture of an Ethernet interface.")
    if has_own_times and (found.untimed or not found.span_ns):
        raise InputError(f"{file} has no times to keep: give --rate.")


def _notes(found: InspectReport, has_own_times: bool) -> Iterator[str]:
    facts = {
        "were captured in part, and are filled up with zeros": found.snapped,
        "are earlier than one before them, and follow that at once": found.out_of_order
        if has_own_times
        else 0,
        "are fillers or have a bad FCS, and are left out": found.bad,
        "are over --max-size, and are left out": found.oversize,
        "are not Ethernet, and are left out": found.not_ethernet,
    }
    yield from (f"{count:,} of the file's frames {fact}." for fact, count in facts.items() if count)
    if found.cut_short:
        yield "The file ends inside a frame, which is left out."
