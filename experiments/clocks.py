"""`gaplab calibrate clocks`: a testbed's clocks against the cycle counter. It sends nothing."""

import math
from pathlib import Path

import numpy as np

from ..analysis.store.runs import require_unused
from ..calibration.clocks import MIN_READINGS, ClockFit, allan_deviation, fit_clock
from ..generators import judge
from ..generators.process import Engine, JobResult
from ..generators.protocol import ClocksReport, CompareClocksJob, PortRequest
from ..schema.enums import PathRole
from ..schema.errors import GaplabError, InputError, Interrupted
from ..schema.model import Record
from ..schema.progress import Progress
from ..schema.quantities import parse_duration
from ..schema.source import Source
from ..schema.statistics import Estimate
from ..schema.table import Table, show_estimate
from ..schema.verdict import Judged
from .testbeds import open_testbed
from .testbeds.testbed import Testbed


class ClockResult(Record):
    name: str
    offset_ns: Estimate
    drift_ppm: Estimate
    averaging_s: list[float]
    allan_deviation: list[float]

    @staticmethod
    def of(name: str, fit: ClockFit) -> "ClockResult":
        times, deviations = allan_deviation(fit.times_ns, fit.offsets_ns)
        return ClockResult(
            name=name,
            offset_ns=fit.offset_ns,
            drift_ppm=fit.drift_ppm,
            averaging_s=times.tolist(),
            allan_deviation=deviations.tolist(),
        )


class ClocksResult(Judged):
    source: Source
    clocks: list[ClockResult]

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def table(self) -> Table:
        rows = [
            [
                clock.name,
                show_estimate(clock.offset_ns),
                f"{clock.drift_ppm.value:+.4f} ± {clock.drift_ppm.uncertainty:.4f} ppm",
                f"{clock.allan_deviation[-1]:.1e} over {clock.averaging_s[-1]:.2g} s",
            ]
            for clock in self.clocks
        ]
        title = f"Clocks against the cycle counter, with 95 % intervals ({self.source})"
        header = ["clock", "offset", "drift", "Allan deviation"]
        return Table(title, header, rows, [*map(str, self.reasons)])


def _compare(testbed: Testbed, seconds: float, progress: Progress) -> tuple[list[str], JobResult]:
    path = testbed.path(PathRole.LOOPBACK)
    names = [path.tx, path.rx] if path.tx and (path.simulation or path.tx != path.rx) else [path.rx]
    if path.tx_host != path.rx_host:
        raise InputError("The loopback's ports are on two hosts, whose clocks cannot be compared.")
    with Engine(path.tx_host or testbed.host) as engine:
        engine.open([PortRequest(name=name) for name in names], path.simulation)
        done = engine.run(CompareClocksJob(duration_ns=seconds * 1e9), progress, "Comparing clocks")
    return [f"port {place}, {name}" for place, name in enumerate(names)], done


def calibrate_clocks(
    *,
    testbed: str = "veth",
    duration: str | float = "10s",
    out: str | Path | None = None,
    quiet: bool = False,
) -> ClocksResult:
    """Measures the offset, drift and stability of the system time and the loopback's NIC clocks."""
    if (seconds := parse_duration(duration)) == math.inf:
        raise InputError("A comparison must end: give it a duration other than forever.")
    if out is not None:
        require_unused(out)
    with Progress(quiet) as progress, open_testbed(testbed) as bed:
        ports, done = _compare(bed, seconds, progress)
    clocks = done.outcome_as(ClocksReport).clocks
    if len(clocks[0].readings) < MIN_READINGS:
        raise GaplabError("The comparison ended before there was a result: let it run longer.")
    fits = {
        "system" if clock.port is None else ports[clock.port]: fit_clock(
            *np.array(clock.readings).T
        )
        for clock in clocks
    }
    result = ClocksResult(
        source=bed.source,
        clocks=[ClockResult.of(name, fit) for name, fit in fits.items()],
        reasons=[*judge.silence_reasons(done), *judge.step_reasons(done)],
    )
    if out is not None:
        from ..analysis.report.page import write_page
        from ..analysis.store.presentations import Section
        from ..calibration.clocks_report import clocks_figure

        section = Section(result.table(), figures=[clocks_figure(fits, bed.source)])
        write_page(Path(out), "Clocks", [[section]])
    if done.interrupted:
        raise Interrupted(result)
    return result
