"""Takes a trial through its steps, from its spec to its stored result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from ...analysis.store.runs import Run
from ...calibration.choice import Calibrations
from ...calibration.record import Tester
from ...generators.cpus import Cpus, parse_cpus
from ...generators.process import Engine
from ...schema.enums import PathRole, Purpose, ReasonCode
from ...schema.progress import Progress
from ...schema.rate_control import RateControl
from ...schema.spec import TrialSpec
from ...schema.timestamps import Timestamping
from ...schema.traffic import Traffic
from ...schema.trial import RawTrial, Trial
from ...schema.verdict import Thresholds
from ..testbeds.testbed import Path, Testbed
from .analyse import Finish, conclude_trial
from .correction import NO_CORRECTION, Correction, correction_for, tester_of
from .execute import execute
from .format_1_keys import has_format_1_key
from .judge import is_worth_repeating
from .negotiate import Negotiator
from .plan import Negotiated, plan_trial
from .ports import OpenPath, PortNeeds, PortOpener
from .record import raw_trial
from .space import require_room

# Hardware probes that get in each other's way are tried again so much further apart.
_PROBE_THINNING = 8


class TrialRunner:
    """What the trials of one run share."""

    def __init__(
        self,
        testbed: Testbed,
        engine: Engine,
        run: Run,
        progress: Progress,
        thresholds: Thresholds,
        cpu: Cpus = None,
        stamps: Timestamping | None = None,
        calibrations: Calibrations | None = None,
    ) -> None:
        self.testbed, self.engine, self.run, self.progress = testbed, engine, run, progress
        self.thresholds, self.cpus, self.timestamping = thresholds, tuple(parse_cpus(cpu)), stamps
        self.calibrations = calibrations or Calibrations()
        self.experiment, self.repeats, self.repeat = "", 1, 1
        self.keeps_samples = False
        """Also those that no result needs."""
        self.opener = PortOpener(engine, run.info.seed)
        self.negotiator = Negotiator(self.opener, progress)
        self.calibrated: list[tuple[Tester, int]] = []
        """Each set-up and frame size for which the loopback has been measured unasked."""
        self._from_before_resuming = list(run.trials)

    def close(self) -> None:
        self.opener.close()

    @contextmanager
    def named(self, experiment: str) -> Iterator[None]:
        """Stores the trials of this block as that experiment's."""
        outer, self.experiment = self.experiment, experiment
        try:
            yield
        finally:
            self.experiment = outer

    @contextmanager
    def with_path(self, name: str, path: Path) -> Iterator[None]:
        """The testbed has this path for the block, in the place of any with its name."""
        outer = self.testbed
        self.testbed = replace(outer, paths={**outer.paths, name: path})
        try:
            yield
        finally:
            self.testbed = outer

    def spec(self, path: str, traffic: Traffic, control: RateControl) -> TrialSpec:
        """With all that the run and the present place in it say."""
        return TrialSpec(
            self.experiment,
            path,
            traffic,
            control=control,
            timestamping=self.timestamping,
            thresholds=self.thresholds,
            cpus=self.cpus,
            repeat=self.repeat,
            keeps_samples=self.keeps_samples,
        )

    def open(self, path: str, size: int, control: RateControl) -> OpenPath:
        """Only opens the ports, and sends nothing."""
        needs = PortNeeds.for_size(size, control, self.cpus)
        return self.opener.open(self.testbed.path(path), needs)

    def run_trial(self, spec: TrialSpec, finish: Finish, attempts: int = 3) -> Trial:
        """Stores each attempt, and returns the last."""
        for _ in range(attempts):
            trial = self._attempt(spec, finish)
            if not is_worth_repeating(trial):
                break
            if trial.has_reason(ReasonCode.PROBES):
                spec = replace(spec, probe_thinning=spec.probe_thinning * _PROBE_THINNING)
        return trial

    def _attempt(self, spec: TrialSpec, finish: Finish) -> Trial:
        negotiated = self.negotiator.negotiate(spec, self.testbed)
        port_names = [port.name for port in negotiated.open_path.ports]
        set_up = (self.testbed.device.name, port_names, str(negotiated.timestamping))
        key = spec.key(*set_up)
        old_keys = (
            trial.key
            for trial in self._from_before_resuming
            if has_format_1_key(trial, spec, *set_up)
        )
        if earlier := self.recall(key, finish) or self.recall(next(old_keys, key), finish):
            return earlier
        plan = plan_trial(
            spec, negotiated, self.testbed, self.run.info.seed, self.run.next_number()
        )
        require_room(plan, self.run.path)

        @cache
        def correction(mean_size: float) -> Correction:
            if spec.purpose != Purpose.LATENCY or spec.path == PathRole.LOOPBACK:
                return NO_CORRECTION
            return correction_for(plan, self.tester(negotiated), self.calibrations, mean_size)

        # A calibration that was named and does not match is refused before anything is sent.
        correction(plan.send.mean_size)
        execution = execute(plan, self.run, self.progress)
        raw = raw_trial(plan, execution, key, correction)
        return self.conclude_trial(raw, finish, execution.reports.interrupted)

    def conclude_trial(self, raw: RawTrial, finish: Finish, interrupted: bool) -> Trial:
        """The raw data is stored first, so that it survives a failed analysis."""
        self.run.add_raw(raw)
        trial = conclude_trial(self.run, raw, finish)
        if interrupted:
            raise KeyboardInterrupt
        return trial

    def recall(self, key: str, finish: Finish) -> Trial | None:
        """The trial with this key, if the run had it before it was resumed."""
        for trial in self._from_before_resuming:
            is_same = (trial.key, trial.repeat) == (key, self.repeat)
            if is_same and not trial.has_reason(ReasonCode.INTERRUPTED):
                self._from_before_resuming.remove(trial)
                if trial.is_concluded:
                    return trial
                return conclude_trial(self.run, self.run.raw(trial.number), finish)
        return None

    def tester(self, negotiated: Negotiated) -> Tester:
        return tester_of(negotiated, self.testbed, self.run.info.host)
