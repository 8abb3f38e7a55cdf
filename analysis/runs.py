"""Stored runs: a folder that is written as the run goes, and never overwritten."""

import glob
import json
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from itertools import count
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.errors import InputError
from ..schema.files import reading_json, write_anew
from ..schema.host import HostFacts, PortInfo
from ..schema.model import Record
from ..schema.patterns import Pattern
from ..schema.source import Source
from ..schema.trial import Distribution, Trial
from .histogram import Floats
from .survey import Expected, Survey, survey

FORMAT_VERSION = 1
SAMPLE = np.dtype([("sequence", "<u8"), ("sent_ps", "<i8"), ("received_ps", "<i8")])
_UNKNOWN = -(2**63)
_DEFAULT_PARENT = Path("gaplab-runs")
_NAMES_OF_A_RUN = ["trials", "summaries/*.json", "calibration.json", "cables.json"]


class RunInfo(Record):
    format_version: int
    gaplab_version: str
    name: str
    testbed: str
    source: Source
    started: datetime
    seed: int
    """Each trial's seed follows from it."""
    host: HostFacts


class Setup(Record):
    """All that the engine was given for a trial."""

    ports: list[PortInfo]
    job: dict[str, Any]


class Plot(Record):
    x: str | None
    """None: a bar for each row."""
    y: str
    series: list[str] = []


class Summary(Record):
    """What an experiment concludes from its trials."""

    experiment: str
    title: str
    source: Source
    rows: list[dict[str, Any]]
    remarks: list[str]
    plot: Plot | None = None


def write_json(path: Path, record: Record) -> None:
    """The file appears whole or not at all."""
    partial = path.with_name(f".{path.name}.gaplab-partial")
    write_anew(partial, f"{json.dumps(record.to_dict(), indent=1)}\n".encode())
    partial.replace(path)


def _mapped(file: Path) -> NDArray[np.void]:
    """Unlike `np.load`, this knows neither pickles nor archives."""
    try:
        rows: NDArray[np.void] = np.lib.format.open_memmap(file, "r")
    except OSError as error:
        raise InputError(f"Cannot open {file}: {error.strerror}.") from None
    except (ValueError, ArithmeticError, TokenError):
        rows = np.empty((), SAMPLE)
    if rows.dtype != SAMPLE or rows.ndim != 1:
        raise InputError(f"{file} is damaged, or holds no samples: restore it.")
    return rows


def latency_of(rows: NDArray[np.void], offset_ns: float) -> Distribution | None:
    """Of some of a trial's samples. Their file has no name, so that a kill cannot leave it behind."""
    with tempfile.TemporaryFile() as file:
        np.save(file, rows)
        file.flush()
        series = survey(Path(f"/proc/self/fd/{file.fileno()}"), offset_ns=offset_ns).series
    return series.latency_ns if series else None


@dataclass
class Run:
    path: Path
    info: RunInfo
    trials: list[Trial] = field(default_factory=list)
    summaries: list[Summary] = field(default_factory=list)
    made_its_folder: bool = field(default=False, compare=False)

    def __repr__(self) -> str:
        valid = sum(trial.valid for trial in self.trials)
        return f"<Run in {self.path}: {valid} of {len(self.trials)} trials valid ({self.source})>"

    @property
    def source(self) -> Source:
        return Source.least_real([self.info.source, *(trial.source for trial in self.trials)])

    @property
    def valid(self) -> bool:
        """Whether any trial is."""
        return any(trial.valid for trial in self.trials)

    def folder(self, number: int) -> Path:
        return self.path / "trials" / f"{number:04}"

    def samples_file(self, number: int) -> Path:
        return self.folder(number) / "samples.npy"

    def samples(self, trial: Trial) -> NDArray[np.void]:
        """`sequence`, `sent_ps` and `received_ps` of each packet, in order of arrival."""
        return _mapped(self.samples_file(trial.number))

    def latency_file(self, trial: Trial) -> Path:
        return self.folder(trial.number) / ("probes.npy" if trial.probes else "samples.npy")

    def stamped(self, trial: Trial) -> NDArray[np.void]:
        """As `samples`, of the packets that have a latency. Both stamps are on one clock."""
        rows = _mapped(self.latency_file(trial))
        return rows if (known := rows["sent_ps"] != _UNKNOWN).all() else rows[known]

    def raw_latencies_ns(self, trial: Trial) -> Floats:
        samples = self.stamped(trial)
        latencies: Floats = (samples["received_ps"] - samples["sent_ps"]) / 1e3
        return latencies

    def expected(self, trial: Trial) -> Expected | None:
        if not trial.rate_pps or not trial.has_known_gaps:
            return None
        # The job has the pattern whole, whatever has become of a file that it named.
        with reading_json(self.folder(trial.number) / "setup.json") as setup:
            job = setup["job"]
            shape = {**job["send"]["load"]["pattern"]} if "send" in job else {"name": "cbr"}
            shape["name"] = str(shape["name"])
        pattern = Pattern(trial.pattern, shape)
        return Expected(pattern, trial.rate_pps, "pps", trial.seed, trial.link_bps, trial.size)

    def survey(self, trial: Trial) -> Survey:
        """For the gaps."""
        return survey(self.samples_file(trial.number), self.expected(trial))

    def latency_survey(self, trial: Trial, offset_ns: float = 0) -> Survey:
        return survey(self.latency_file(trial), offset_ns=offset_ns)

    def begin_trial(self) -> int:
        """Makes the next trial's folder, and returns its number."""
        number = next(n for n in count(len(self.trials) + 1) if not self.folder(n).exists())
        self.folder(number).mkdir(parents=True)
        return number

    def add(self, trial: Trial) -> None:
        write_json(self.folder(trial.number) / "trial.json", trial)
        self.trials.append(trial)

    def add_summary(self, summary: Summary) -> None:
        """It takes the place of one with its title, which a resumed run has from before."""
        titles = [one.title for one in self.summaries]
        place = titles.index(summary.title) if summary.title in titles else len(titles)
        (self.path / "summaries").mkdir(exist_ok=True)
        write_json(self.path / "summaries" / f"{place + 1:04}.json", summary)
        self.summaries[place : place + 1] = [summary]

    def forget_departures(self, number: int) -> None:
        """For samples whose two stamps are on different clocks."""
        np.load(self.samples_file(number), mmap_mode="r+")["sent_ps"] = _UNKNOWN

    def discard(self) -> None:
        """Takes back what `create_run` made, for a run that never finished a trial."""
        assert not self.trials
        # `create_run` refuses a folder that has this one already, so all in it is ours.
        shutil.rmtree(self.path / "trials", ignore_errors=True)
        (self.path / "run.json").unlink()
        if self.made_its_folder:
            with suppress(OSError):
                self.path.rmdir()

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "out": str(self.path),
            "testbed": self.info.testbed,
            "seed": self.info.seed,
            "trials": [trial.to_dict() for trial in self.trials],
            "summaries": [summary.to_dict() for summary in self.summaries],
        }

    def _repr_html_(self) -> str:
        from .report import as_html

        return as_html(self)


def _taken(out: str | Path) -> InputError:
    return InputError(f"{out} already holds results, which are never overwritten: choose another.")


def require_unused(out: str | Path) -> None:
    if Path(out, "run.json").exists() or Path(out, "report.html").exists():
        raise _taken(out)
    for pattern in _NAMES_OF_A_RUN:
        for file in Path(out).glob(pattern):
            raise InputError(
                f"{file} is in the way of a run, which overwrites nothing: choose another --out."
            )


def _is_ours(folder: Path) -> bool:
    """Making it settles a race with another run that starts in the same second."""
    try:
        folder.mkdir(parents=True)
    except OSError:
        return not folder.exists()
    return True


def create_run(
    out: str | Path | None, name: str, testbed: str, source: Source, host: HostFacts, seed: int
) -> Run:
    started = datetime.now(UTC).astimezone()
    is_new = out is None or not Path(out).exists()
    if out is None:
        stem = f"{started:%Y-%m-%d-%H%M%S}-{name}"
        names = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
        out = next(path for one in names if _is_ours(path := _DEFAULT_PARENT / one))
    path = Path(out).absolute()
    require_unused(out)
    try:
        path.mkdir(parents=True, exist_ok=True)
        (path / "trials").mkdir()
    except OSError as error:
        if (path / "trials").exists():
            raise _taken(out) from None
        raise InputError(f"Cannot make {out} ({error.strerror}): choose another --out.") from None
    info = RunInfo(
        format_version=FORMAT_VERSION,
        gaplab_version=metadata.version("gaplab"),
        name=name,
        testbed=testbed,
        source=source,
        started=started,
        seed=seed,
        host=host,
    )
    write_json(path / "run.json", info)
    return Run(path, info, made_its_folder=is_new)


def open_run(folder: str | Path) -> Run:
    """Opens a stored run with all its finished trials."""
    path = Path(folder)
    if not (file := path / "run.json").is_file():
        raise InputError(f"{path} is no stored run: give a folder that holds a run.json.")
    with reading_json(file) as stored:
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was stored by a later gaplab: upgrade to open it.")
        run = Run(path, RunInfo.model_validate(stored))
    for file in (path / "trials").glob("*/trial.json"):
        with reading_json(file) as stored:
            # The verdict follows from the reasons.
            del stored["valid"]
            run.trials.append(trial := Trial.model_validate(stored))
        if run.folder(trial.number) != file.parent:
            raise InputError(
                f"{file} is that of trial {trial.number}: restore it, or move it away."
            )
    for file in sorted((path / "summaries").glob("*.json")):
        with reading_json(file) as stored:
            run.summaries.append(Summary.model_validate(stored))
    run.trials.sort(key=lambda trial: trial.number)
    return run


def resume_run(out: str | Path | None, name: str, testbed: str) -> Run:
    """The run in `out`, or else the newest of this name in the default folder."""
    if out is None:
        earlier = (file.parent for file in _DEFAULT_PARENT.glob(f"*-{glob.escape(name)}*/run.json"))
        if not (out := max(earlier, default=None)):
            raise InputError(f"There is no run of {name} to resume: name its folder with --out.")
    run = open_run(Path(out).absolute())
    if (run.info.name, run.info.testbed) != (name, testbed):
        raise InputError(
            f"{out} holds {run.info.name} on {run.info.testbed}: resume it with the same command."
        )
    return run
