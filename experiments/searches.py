"""The searches of RFC 2544 for one frame size. They go by valid trials alone."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from MLRsearch import Config, MeasurementResult, MultipleLossRatioSearch, SearchGoal

from ..generators.methods import RateControl
from ..schema.errors import GaplabError
from ..schema.quantities import wire_bits
from ..schema.traffic import Traffic
from ..schema.trial import Trial
from .lab import Lab

_FIRST_LOOK_S = 0.05
# A load that the tester cannot offer lowers the search's ceiling to this share of it.
_BACK_OFF, _MOST_STARTS, _HEADROOM = 0.85, 24, 1.2
# A stall spoils a short trial easily, and must not be taken for that.
_ATTEMPTS = 5
# Here the rate matters more than even gaps. With less, a device that interrupts the sender's core
# can drag it into step with itself.
_CATCH_UP = 0.5
_LOWEST_SHARE = 1e-4
# Software paces up to here, and then stamps every frame or many probes.
_SOFTWARE_PPS = 2e6


class _TooFast(Exception):
    pass


def _is_spoilt(trial: Trial) -> bool:
    """That nothing comes back is a result here."""
    return any(reason.code != "no-packets" for reason in trial.reasons)


def _load(bound: Any) -> float | None:
    return None if bound is None else float(bound)


class Searches:
    def __init__(self, lab: Lab, size: int, control: RateControl, wait_s: float) -> None:
        self._lab, self._size, self._control, self._wait_s = lab, size, control, wait_s
        flood = self._count(
            Traffic(rate="max", size=size, duration=_FIRST_LOOK_S), "ceiling", _FIRST_LOOK_S
        )
        self._line_pps = (flood.link_bps or math.inf) / wire_bits(size)
        self._flood_pps = min(flood.achieved_rate_pps or 0, self._line_pps)
        if not self._flood_pps or not flood.packets.received:
            raise GaplabError(
                f"No {size}-byte frame gets through the device: check it and the path."
            )
        has_line_rate = self._flood_pps > 0.99 * self._line_pps
        self._ceiling_pps = self._line_pps if has_line_rate else self._flood_pps
        self.ceiling = "the line" if has_line_rate else "the generator"
        """What keeps the searches from going higher."""
        self._through_pps = flood.packets.received / _FIRST_LOOK_S

    def control_for(self, pps: float | None) -> RateControl:
        is_slow = self._control.method == "auto" and (pps or 0) <= _SOFTWARE_PPS
        method = "software" if is_slow or not pps else self._control.method
        return RateControl(method=method, catch_up=_CATCH_UP)

    def _count(self, traffic: Traffic, part: str, wait_s: float | None = None) -> Trial:
        lab, control = self._lab, self.control_for(traffic.rate.pps(self._size, None))
        asked: dict[str, Any] = {
            "counts_only": True,
            "attempts": 1,
            "searching": True,
            "part": part,
        }
        for _ in range(_ATTEMPTS):
            lab.bench.drain_limit_s = wait_s
            try:
                trial = lab.measure("device", traffic, control=control, **asked)
            finally:
                lab.bench.drain_limit_s = None
            if wait_s and trial.packets.lost:
                lab.bench.let_empty()
            if not _is_spoilt(trial):
                break
        return trial

    def _offer(self, pps: float, seconds: float, part: str, wait_s: float | None = None) -> Trial:
        count = max(2, round(pps * seconds))
        return self._count(Traffic(rate=pps, size=self._size, count=count), part, wait_s)

    def measure(self, intended_duration: float, intended_load: float) -> Any:
        """What MLRsearch calls."""
        trial = self._offer(intended_load, intended_duration, "throughput", self._wait_s)
        if _is_spoilt(trial):
            self._ceiling_pps = _BACK_OFF * intended_load
            is_overrun = trial.reasons[0].code == "receiver-dropped"
            self.ceiling = "the receiver" if is_overrun else "the generator"
            raise _TooFast(trial.reasons[0])
        counts = {"offered_count": trial.packets.sent, "loss_count": trial.packets.lost}
        return MeasurementResult(intended_duration, intended_load, **counts)

    def throughput(
        self, losses: Sequence[float], seconds: float, width: float
    ) -> dict[float, tuple[float | None, float | None]]:
        """For each loss goal, the highest rate that meets it and the lowest that does not."""
        times = {"initial_trial_duration": seconds / 8, "final_trial_duration": seconds}
        goals = [
            SearchGoal(loss, 0, width, duration_sum=seconds, fail_fast=False, **times)
            for loss in losses
        ]
        # Loads far above what got through are hard to offer, and tell nothing. A device that does
        # worse under overload shows itself by meeting this one.
        enough_pps = _HEADROOM * self._through_pps
        for _ in range(_MOST_STARTS):
            highest = min(self._ceiling_pps, enough_pps)
            lowest = max(_LOWEST_SHARE * highest, min(10 / seconds, highest / 4))
            try:
                config = Config(goals, lowest, highest, math.inf, warmup_duration=0)
                results = MultipleLossRatioSearch(config).search(self)
            except _TooFast as error:
                reason = error
                continue
            found = {
                goal.loss_ratio: (_load(one.relevant_lower_bound), _load(one.relevant_upper_bound))
                for goal, one in results.items()
            }
            if highest == self._ceiling_pps or all(above for _, above in found.values()):
                return found
            enough_pps *= 10
        raise GaplabError(f"The tester cannot offer a valid load. {reason}")

    def frame_loss(self, seconds: float) -> Iterator[tuple[int, Trial]]:
        """From the ceiling down in tenths, until two trials in a row lose nothing."""
        clean = 0
        for percent in range(100, 0, -10):
            trial = self._offer(self._ceiling_pps * percent / 100, seconds, "loss")
            if trial.valid:
                yield percent, trial
                if (clean := 0 if trial.packets.lost else clean + 1) == 2:
                    return

    def back_to_back(self, longest_s: float) -> tuple[int, bool]:
        """The longest burst at full rate that loses nothing, to 1 %, and whether a longer one did."""
        good, bad, most = 0, None, round(self._flood_pps * longest_s)
        while good < most and (bad is None or bad - good > max(1, good // 100)):
            count = min(most, max(16, 8 * good)) if bad is None else (good + bad) // 2
            trial = self._count(Traffic(rate="max", size=self._size, count=count), "back-to-back")
            if _is_spoilt(trial):
                break
            good, bad = (good, count) if trial.packets.lost else (count, bad)
        return good, bad is not None
