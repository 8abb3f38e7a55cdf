"""The calibration file: what a tester adds to each latency, and for which set-up that holds."""

import math
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import Field, computed_field

from ..analysis.statistics.offsets import CALIBRATION_MIB, check_figures
from ..analysis.store.runs import write_json
from ..schema.cable import Cable, delay_ns
from ..schema.enums import Method, TimestampSource
from ..schema.errors import InputError
from ..schema.files import reading_json
from ..schema.model import Record
from ..schema.quantities import show_time
from ..schema.source import Source
from ..schema.statistics import COVERAGE_95, Estimate

FORMAT_VERSION = 2
FILE_NAME = "calibration.json"
_ERROR_LIMITS_NS = {"hardware devices": 100, "software devices": 1000}


class Tester(Record):
    """All that an offset depends on."""

    source: Source
    machine: str
    sending_port: str
    receiving_port: str
    drivers: str
    link_speed: str
    tx_stamps: TimestampSource
    rx_stamps: TimestampSource
    rate_control: Method

    @computed_field  # type: ignore[prop-decorator]
    @property
    def stamps(self) -> str:
        """Both sources in words, for people."""
        return f"{self.tx_stamps} out, {self.rx_stamps} in"

    def differences(self, here: "Tester") -> list[str]:
        sources = {"tx_stamps", "rx_stamps"}
        then, now = self.model_dump(exclude=sources), here.model_dump(exclude=sources)
        return [
            f"{name.replace('_', ' ')} was {then[name]} and is {now[name]}"
            for name in then
            if then[name] != now[name]
        ]


class Point(Record):
    size: int
    rate_pps: float = Field(gt=1e-30, lt=1e30)
    offset_ns: Estimate
    """k: without any cable."""
    noise_ns: float = Field(ge=0, lt=1e30)
    granularity_ns: float = Field(ge=0, lt=1e30)

    @property
    def error_ns(self) -> float:
        """Of a single corrected sample, at 95 %."""
        return math.hypot(self.offset_ns.uncertainty, COVERAGE_95 * self.noise_ns)


class Calibration(Record):
    format_version: int = FORMAT_VERSION
    made: datetime = Field(default_factory=lambda: datetime.now(UTC).astimezone())
    tester: Tester
    cables: list[Cable]
    """Those that it was measured with."""
    velocity_factor: Estimate | None = None
    points: list[Point] = Field(min_length=1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def fit_for(self) -> list[str]:
        worst = max(point.error_ns for point in self.points)
        return [name for name, limit in _ERROR_LIMITS_NS.items() if worst < limit]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def fitness(self) -> str:
        limits = [
            f"{name} (better than {show_time(_ERROR_LIMITS_NS[name])})" for name in self.fit_for
        ]
        worst = show_time(max(point.error_ns for point in self.points), 3)
        verdict = " and ".join(limits) or "neither hardware devices nor software devices (1 µs)"
        return f"95 % of single samples are good to {worst}. This set-up is fit for {verdict}."

    def mismatch(self, tester: Tester, size: int) -> str | None:
        differences = self.tester.differences(tester)
        if not differences and not self._points_for(size):
            sizes = ", ".join(map(str, sorted({point.size for point in self.points})))
            differences = [f"frame size was {sizes} and is {size}"]
        return "; ".join(differences) or None

    def _points_for(self, size: int) -> list[Point]:
        """NICs stamp a frame's first bit, so only their offset holds for other sizes."""
        points = [point for point in self.points if point.size == size]
        if (
            not points
            and self.tester.tx_stamps == self.tester.rx_stamps == TimestampSource.HARDWARE
        ):
            return self.points
        return points

    def correction(self, size: int, rate_pps: float, cables: Sequence[Cable]) -> Estimate:
        """k at the nearest load, and the time through `cables`."""
        points = self._points_for(size)
        nearest = min(points, key=lambda point: abs(math.log(point.rate_pps / rate_pps)))
        return nearest.offset_ns.plus(delay_ns(cables, self.velocity_factor))


def _sources_of_format_1(stamps: object) -> dict[str, str]:
    """That format has them only in words, such as `kernel out, kernel in`."""
    tx_stamps, _, rx_stamps, _ = str(stamps).split()
    return {"tx_stamps": tx_stamps, "rx_stamps": rx_stamps}


def read_calibration(path: Path) -> Calibration:
    """Takes the file, or the folder of the run that made it."""
    file = path / FILE_NAME if path.is_dir() else path
    if not file.is_file():
        raise InputError(
            f"There is no calibration {file}: make one with `gaplab calibrate loopback`."
        )
    with reading_json(
        file, "is damaged, or no calibration: calibrate again", CALIBRATION_MIB
    ) as stored:
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{file} was made by a later gaplab: upgrade to use it.")
        if stored["format_version"] == 1:
            stored["tester"] |= _sources_of_format_1(stored["tester"]["stamps"])
        calibration = Calibration.model_validate(stored)
        for point in calibration.points:
            check_figures(point.offset_ns, calibration.velocity_factor)
        return calibration


def _calibrations_folder() -> Path:
    home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(home, "gaplab", "calibrations")


def keep(calibration: Calibration) -> Path:
    """Puts it where experiments look. Earlier ones stay."""
    _calibrations_folder().mkdir(parents=True, exist_ok=True)
    file = _calibrations_folder() / f"{calibration.made.astimezone(UTC):%Y-%m-%d-%H%M%S-%f}.json"
    write_json(file, calibration)
    return file


def kept() -> Iterator[tuple[Path, Calibration | InputError]]:
    """The newest first."""
    for file in sorted(_calibrations_folder().glob("*.json"), reverse=True):
        try:
            yield file, read_calibration(file)
        except InputError as error:
            yield file, error
