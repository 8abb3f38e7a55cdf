"""Runs a case through the public API, on the simulated lab with the case's faults."""

from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np

from gaplab import Thresholds, Traffic
from gaplab.analysis.store.runs import Run, create_run
from gaplab.calibration.choice import Calibrations
from gaplab.experiments.builtin import throughput
from gaplab.experiments.lab import Lab
from gaplab.experiments.testbeds.testbed import Path, Testbed
from gaplab.schema.progress import Progress
from gaplab.schema.rate_control import RateControl
from gaplab.schema.source import Source
from gaplab.schema.timestamps import Timestamping

from .damage import Arrivals, arrivals_of
from .log import Truth, read_last_trial

SEARCH_WIDTH = 0.02


@dataclass(frozen=True)
class Measured:
    """What gaplab has stored, and the truth about its last attempt: only that one can be valid."""

    run: Run
    truth: Truth
    arrivals: Arrivals

    @property
    def trial(self):
        return self.run.trials[-1]

    @property
    def stamped_frames(self):
        """The numbers of those that have a latency. The flow lies above them in `sequence`."""
        return (self.run.stamped(self.trial)["sequence"] & np.uint64(2**48 - 1)).astype(int)


def _hardware_probes(run):
    if not (trial := run.trials[-1]).probes:
        return []
    rows = (run.folder(trial.number) / "probes.csv").read_text().splitlines()[1:]
    return [int(row.partition(",")[0]) for row in rows]


def _path(case, log):
    stages = [{"kind": "impair", "impairments": case.impairments}]
    if case.queue:
        stages.append({"kind": "queue", **case.queue})
    near = {"to": 1, "stages": stages, "wire_speed": case.tester.wire_speed}
    far = {"stages": [], "drift_ppm": 20}
    simulation = {"ports": [near, far], "faults": case.tester.events, "log": log and str(log)}
    port, ring = f"sim:{case.link}", case.tester.receive_ring
    return Path(port, f"{port},ring={ring}" if ring else port, simulation=simulation)


class Runner:
    """One engine serves all cases."""

    def __init__(self, engine):
        self._engine, self._facts = engine, engine.describe()

    @contextmanager
    def _lab(self, case, folder, log=None):
        paths = {"device": _path(case, log)}
        testbed = Testbed("truth", Source.SIMULATED, self._engine.host, paths)
        run = create_run(folder, "truth", testbed.name, testbed.source, self._facts, case.seed)
        choices = {
            "stamps": Timestamping.parse(case.stamps or "auto"),
            "calibrations": Calibrations("none"),
        }
        with Progress(quiet=True) as progress:
            lab = Lab(testbed, self._engine, run, progress, Thresholds(), **choices)
            with closing(lab):
                yield lab

    def measure(self, case, folder):
        log = folder.with_suffix(".csv")
        control = RateControl(method="software" if case.method == "max" else case.method)
        with self._lab(case, folder, log) as lab:
            traffic = Traffic(**case.traffic)
            lab.measure("device", traffic, control=control, counts_only=not case.stamps)
        truth = read_last_trial(log)
        return Measured(lab.run, truth, arrivals_of(case, truth, _hardware_probes(lab.run)))

    def search(self, case, folder):
        """The row that the throughput experiment concludes."""
        size, duration = case.traffic["size"], case.traffic["duration"]
        with self._lab(case, folder) as lab:
            throughput.experiment(
                lab, [size], parts=["throughput"], duration=duration, width=SEARCH_WIDTH
            )
        return lab.run.summaries[0].rows[0]
