"""What an experiment works with: a testbed, and the run that stores its trials."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..analysis.store.summaries import Summary
from ..calibration.record import Calibration
from ..generators.methods import obstacle_to
from ..generators.nics import node_of
from ..generators.process import Engine
from ..generators.protocol import PortInfo
from ..schema.enums import Method, PathRole, Purpose
from ..schema.errors import InputError
from ..schema.rate_control import RateControl
from ..schema.source import Source
from ..schema.spec import OWN_GENERATOR
from ..schema.timestamps import Timestamping
from ..schema.traffic import Traffic
from ..schema.trial import Trial
from .loopback import calibrate_trial, measure_loopback
from .trials.analyse import Finish, add_nothing
from .trials.labels import checked_labels
from .trials.negotiate import NoTimestamps
from .trials.pipeline import TrialRunner

# With any other method, only a NIC knows when a frame left.
_SOFTWARE = RateControl(method=Method.SOFTWARE)
_MEASURE_KEYWORDS = [
    *("control", "rate_control", "stamps", "seed", "needs_gaps", "counts_only", "by_flow"),
    *("attempts", "finish", "labels", "generator", "searching"),
]


class Lab(TrialRunner):
    def measure(
        self,
        path: str,
        traffic: Traffic,
        *,
        control: RateControl | None = None,
        rate_control: str | None = None,
        stamps: str | None = None,
        seed: int | None = None,
        needs_gaps: bool = False,
        counts_only: bool = False,
        by_flow: bool = False,
        attempts: int = 3,
        finish: Finish = add_nothing,
        generator: str = OWN_GENERATOR,
        searching: bool = False,
        labels: Mapping[str, object] | None = None,
        **more_labels: object,
    ) -> Trial:
        """Offers `traffic` to a path, and stores the trial with its labels.

        `rate_control`, `stamps` and `seed` are as for the commands. A device's latency is corrected
        by a calibration, which is measured first if none matches. `finish` returns what the
        experiment adds. A trial that a stall has spoilt is stored too, and repeated. With
        `counts_only` there are no samples, and no warm-up. `by_flow` lists even a single flow.
        """
        if control and rate_control:
            raise InputError("measure() got both control and rate_control: give one of them.")
        if attempts < 1:
            raise InputError(f"A trial cannot have {attempts} attempts: give 1 or more.")
        purpose = Purpose.COUNTS if counts_only else Purpose.GAPS if needs_gaps else Purpose.LATENCY
        traffic = traffic if seed is None else Traffic.of(traffic, seed=seed)
        control = control or RateControl(method=rate_control or Method.SOFTWARE)
        spec = replace(
            self.spec(path, traffic, control),
            purpose=purpose,
            timestamping=self._timestamping(stamps),
            labels=checked_labels(labels or {}, more_labels, _MEASURE_KEYWORDS),
            generator=generator,
            searching=searching,
            lists_flows=by_flow,
        )
        if purpose == Purpose.LATENCY and path != PathRole.LOOPBACK:
            calibrate_trial(self, spec)
        return self.run_trial(spec, finish, attempts)

    def measure_loopback(
        self,
        sizes: Sequence[int] | None = None,
        rates: Sequence[str] | None = None,
        duration: str = "2s",
        cable: str | None = None,
        rate_control: str = Method.SOFTWARE,
        stamps: str | None = None,
    ) -> Calibration | None:
        """Calibrates the tester for this run's later trials. None if no trial was valid."""
        control, timestamping = RateControl(method=rate_control), self._timestamping(stamps)
        return measure_loopback(self, sizes, rates, duration, cable, control, timestamping)

    def conclude(
        self,
        title: str,
        rows: list[dict[str, Any]],
        *remarks: str,
        plot: object = None,
        source: Source | None = None,
        key_columns: Sequence[str] = (),
    ) -> None:
        """Stores a table of what follows from the trials, for the terminal, JSON and the report.

        `plot` names the columns `x` and `y` of a figure, and those that tell its `series` apart.
        `key_columns` name a row, so that a comparison can pair it.
        """
        summary = Summary(
            experiment=self.experiment,
            title=title,
            rows=rows,
            remarks=remarks,
            plot=plot,
            key_columns=key_columns,
            source=source or self.run.source,
        )
        self.run.add_summary(summary)

    def ports(self, path: str, size: int, control: RateControl = _SOFTWARE) -> list[PortInfo]:
        """Opens a path. Returns the sending port and the receiving one, which may be the same."""
        return self.open(path, size, control).ports

    def obstacle(self, path: str, traffic: Traffic, control: RateControl) -> str | None:
        """Why the path's sending port cannot keep this pattern by that method."""
        port = self.ports(path, traffic.size, control)[0]
        if control.method == "auto":
            return None
        return obstacle_to(control.method, control, port, traffic.pattern)

    def can_stamp(self, path: str, traffic: Traffic, stamps: str) -> str | None:
        """Tries such timestamps with a few frames. None if they work, and else why not."""
        spec = replace(self.spec(path, traffic, _SOFTWARE), timestamping=Timestamping.parse(stamps))
        try:
            self.negotiator.negotiate(spec, self.testbed)
        except NoTimestamps as refusal:
            return refusal.problem
        return None

    def numa_nodes(self, ports: Sequence[str]) -> dict[str, int | None]:
        """Of the forwarder's NICs. One with no PCI device has none."""
        return node_of(ports, self._forwarder_engine())

    def numa_cpus(self) -> dict[int, list[int]]:
        """Of each node of the forwarder's host."""
        return self._forwarder_engine().describe().node_cpus

    def _forwarder_engine(self) -> Engine:
        host = self.testbed.forwarder().host if self.testbed.forwarders else None
        return self.opener.engine_on(host)

    def _timestamping(self, stamps: str | None) -> Timestamping | None:
        return self.timestamping if stamps is None else Timestamping.parse(stamps)
