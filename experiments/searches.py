"""The searches of RFC 2544 for one frame size. They go by valid trials alone."""

import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any

from MLRsearch import Config, MeasurementResult, MultipleLossRatioSearch, SearchGoal

from ..schema.enums import Method, PathRole, ReasonCode
from ..schema.errors import GaplabError
from ..schema.quantities import show_time, wire_bits
from ..schema.rate_control import AUTO, RateControl
from ..schema.traffic import Traffic
from ..schema.trial import Conclusion, Trial
from ..schema.verdict import Reason
from .lab import Lab
from .trials.analyse import Finish, add_nothing
from .trials.interference import STALL_REMEDY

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
# A burst is spoilt if the device could send this share of it in the time that stalls have added.
_SLACK_SHARE = 0.05


class Limit(StrEnum):
    """What has kept a search from going higher."""

    DEVICE = "the device"
    LINE = "the line"
    GENERATOR = "the generator"
    RECEIVER = "the receiver"
    TESTER = "the tester"
    LENGTH = "the trial's length"


class _TooFast(Exception):
    pass


def _is_spoilt(trial: Trial) -> bool:
    """That nothing comes back is a result here."""
    return any(reason.code != ReasonCode.NO_PACKETS for reason in trial.reasons)


def _load(bound: Any) -> float | None:
    return None if bound is None else float(bound)


def failed(trial: Trial) -> int:
    """RFC 2544 counts only good frames as forwarded."""
    return trial.packets.lost + trial.packets.corrupt


def _forwarded_pps(trial: Trial) -> float:
    """The higher of two estimates, since one slow frame at either end lowers the first."""
    return max(trial.arrival_rate_pps or 0, trial.steady_arrival_rate_pps or 0)


def _backlog(trial: Trial, grace_s: float) -> int:
    """The frames that the device, at the rate that it kept, had not sent `grace_s` after the trial.

    Only rates are compared, so that a long path is not taken for a slow one.
    """
    forwarded_pps, sent = _forwarded_pps(trial), trial.packets.sent
    if not forwarded_pps or not trial.achieved_rate_pps:
        return 0
    return max(0, math.floor(sent - 1 - forwarded_pps * (sent / trial.achieved_rate_pps + grace_s)))


def _stalled(problem: str) -> Conclusion:
    return Conclusion(reasons=[Reason(code=ReasonCode.STALL, problem=problem, remedy=STALL_REMEDY)])


class Searches:
    """`grace_s` is how much longer than the trial a device may take for its frames."""

    def __init__(self, lab: Lab, size: int, control: RateControl, grace_s: float) -> None:
        self._lab, self._size, self._control, self._grace_s = lab, size, control, grace_s
        flood = self._count(Traffic(rate="max", size=size, duration=_FIRST_LOOK_S), "ceiling")
        self._line_pps = (flood.link_bps or math.inf) / wire_bits(size)
        self._flood_pps = min(flood.achieved_rate_pps or 0, self._line_pps)
        if not self._flood_pps:
            raise GaplabError(f"The tester cannot send {size}-byte frames. {flood.reasons[0]}")
        if not flood.packets.received:
            raise GaplabError(
                f"No {size}-byte frame gets through the device: check it and the path."
            )
        has_line_rate = self._flood_pps > 0.99 * self._line_pps
        self._ceiling_pps = self._line_pps if has_line_rate else self._flood_pps
        self.ceiling = Limit.LINE if has_line_rate else Limit.GENERATOR
        """What keeps the searches from going higher."""
        self._through_pps = _forwarded_pps(flood) or flood.packets.received / _FIRST_LOOK_S

    def control_for(self, pps: float | None) -> RateControl:
        is_slow = self._control.method == AUTO and (pps or 0) <= _SOFTWARE_PPS
        method = Method.SOFTWARE if is_slow or not pps else self._control.method
        return RateControl(method=method, catch_up=_CATCH_UP)

    def _count(self, traffic: Traffic, part: str, finish: Finish = add_nothing) -> Trial:
        control = self.control_for(traffic.rate.pps(self._size, None))
        for _ in range(_ATTEMPTS):
            trial = self._lab.measure(
                PathRole.DEVICE,
                traffic,
                control=control,
                counts_only=True,
                attempts=1,
                finish=finish,
                searching=True,
                labels={"part": part},
            )
            if not _is_spoilt(trial):
                break
        return trial

    def _traffic(self, pps: float, seconds: float) -> Traffic:
        return Traffic(rate=pps, size=self._size, count=max(2, round(pps * seconds)))

    def _judge_backlog(self, trial: Trial) -> Conclusion | None:
        """A device near its limit does not work off what a long stall has heaped up."""
        behind_s, grace_s = trial.max_lateness_ns / 1e9, self._grace_s
        with_stall, without = _backlog(trial, grace_s), _backlog(trial, grace_s + behind_s)
        if behind_s > grace_s and with_stall > failed(trial) >= without:
            problem = (
                f"The tester fell {show_time(trial.max_lateness_ns, 3)} behind, and its catch-up "
                "may be why the device still had frames waiting at the end"
            )
            return _stalled(problem)
        return None

    def _judge_burst(self, trial: Trial) -> Conclusion | None:
        """A pause in a burst lets the device's buffer empty, which then seems larger."""
        sent, is_slower = trial.packets.sent, self._through_pps < 0.9 * self._flood_pps
        added_s = sent / (trial.achieved_rate_pps or math.inf) - sent / self._flood_pps
        if (
            is_slower
            and not failed(trial)
            and added_s * self._through_pps > 1 + _SLACK_SHARE * sent
        ):
            problem = f"The burst took {show_time(added_s * 1e9, 3)} longer than at full rate"
            return _stalled(problem)
        return None

    def measure(self, intended_duration: float, intended_load: float) -> Any:
        """What MLRsearch calls."""
        traffic = self._traffic(intended_load, intended_duration)
        trial = self._count(traffic, "throughput", self._judge_backlog)
        if _is_spoilt(trial):
            self._ceiling_pps = _BACK_OFF * intended_load
            is_overrun = trial.reasons[0].code == ReasonCode.RECEIVER_DROPPED
            self.ceiling = Limit.RECEIVER if is_overrun else Limit.GENERATOR
            raise _TooFast(trial.reasons[0])
        # A buffer that is still filling would pass for throughput.
        loss_count = max(failed(trial), _backlog(trial, self._grace_s))
        counts = {"offered_count": trial.packets.sent, "loss_count": loss_count}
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
                goal.loss_ratio: (
                    _load(bounds.relevant_lower_bound),
                    _load(bounds.relevant_upper_bound),
                )
                for goal, bounds in results.items()
            }
            if highest == self._ceiling_pps or all(above for _, above in found.values()):
                return found
            enough_pps *= 10
        raise GaplabError(f"The tester cannot offer a valid load. {reason}")

    def frame_loss(self, seconds: float) -> Iterator[tuple[int, Trial]]:
        """From the ceiling down in tenths, until two trials in a row lose nothing."""
        clean = 0
        for percent in range(100, 0, -10):
            trial = self._count(self._traffic(self._ceiling_pps * percent / 100, seconds), "loss")
            if trial.valid:
                yield percent, trial
                if (clean := 0 if failed(trial) else clean + 1) == 2:
                    return

    def back_to_back(self, longest_s: float) -> tuple[int, Limit]:
        """The longest burst at full rate that loses nothing, to 1 %, and what ended the search."""
        good, bad, most = 0, None, round(self._flood_pps * longest_s)
        while good < most and (bad is None or bad - good > max(1, good // 100)):
            count = min(most, max(16, 8 * good)) if bad is None else (good + bad) // 2
            burst = Traffic(rate="max", size=self._size, count=count)
            trial = self._count(burst, "back-to-back", self._judge_burst)
            if _is_spoilt(trial):
                return good, Limit.TESTER
            good, bad = (good, count) if failed(trial) else (count, bad)
        return good, Limit.LENGTH if bad is None else Limit.DEVICE

    @property
    def burst_rate_pps(self) -> float:
        return self._flood_pps
