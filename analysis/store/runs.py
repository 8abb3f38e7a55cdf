"""Stored runs: a folder that is written as the run goes, and never overwritten."""

import fcntl
import glob
import json
import shutil
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from itertools import count
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.enums import ReasonCode
from ...schema.errors import InputError
from ...schema.files import reading_json, write_anew
from ...schema.host import HostFacts
from ...schema.model import Record
from ...schema.patterns import Pattern
from ...schema.source import Source
from ...schema.trial import RawTrial, Trial
from ...schema.verdict import Reason
from . import format_1
from .expected import Expected
from .summaries import Summary, summary_from

FORMAT_VERSION = 2
SAMPLE = np.dtype([("sequence", "<u8"), ("sent_ps", "<i8"), ("received_ps", "<i8")])
_UNKNOWN = -(2**63)
_DEFAULT_PARENT = Path("gaplab-runs")
_NAMES_OF_A_RUN = [
    "trials",
    "summaries/*.json",
    "calibration.json",
    "cables.json",
    "presentation.json",
]


class Request(Record):
    """What a run was asked for, with all that is needed to repeat it."""

    device: str
    set_up: str
    """A digest of the testbed's ports, paths and this device."""
    options: dict[str, Any]
    """Of the command, and of its experiment."""
    testbed_text: str
    script_text: str | None = None
    kind: str | None = None
    """The experiment that the script is a copy of."""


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
    request: Request | None = None


class Setup(Record):
    """What a trial was asked, and what its ports turned out to be."""

    ports: list[dict[str, Any]]
    asked: dict[str, Any]
    pattern: dict[str, Any] | None = None
    """Its name and parameters, with any listed gaps: their file may have gone since."""


def write_json(path: Path, record: Record, indent: int | None = 1) -> None:
    """The file appears whole or not at all."""
    partial = path.with_name(f".{path.name}.gaplab-partial")
    write_anew(partial, f"{json.dumps(record.to_dict(), indent=indent)}\n".encode())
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


class StillRunning(InputError):
    pass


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
        """Whether any trial is that was asked for, as those of a calibration on the way were not."""
        return any(
            trial.valid and (trial.experiment == self.info.name or not trial.is_calibration)
            for trial in self.trials
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For whoever writes trials."""
        with (self.path / "run.json").open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StillRunning(f"{self.path} is still running: let it end first.") from None
            yield

    def kind_of(self, experiment: str) -> str:
        """For a copy of an experiment, the original's name."""
        request = self.info.request
        if request and request.kind and experiment == self.info.name:
            return request.kind
        return experiment

    def folder(self, number: int) -> Path:
        return self.path / "trials" / f"{number:04}"

    def samples_file(self, number: int) -> Path:
        return self.folder(number) / "samples.npy"

    def sample_parts(self, number: int, queues: int) -> list[list[Path]]:
        """For each direction, the file of each queue's receiver. All end up in the first."""
        firsts = [self.samples_file(number), self.folder(number) / "samples-back.npy"]
        return [
            [first, *(first.with_suffix(f".{queue}.npy") for queue in range(1, queues))]
            for first in firsts
        ]

    def samples(self, trial: Trial) -> NDArray[np.void]:
        """`sequence`, `sent_ps` and `received_ps` of each packet, in order of arrival."""
        if trial.probes and not self.samples_file(trial.number).exists():
            raise InputError(
                f"Trial {trial.number} has stored only its hardware probes: use `stamped`, or run "
                "it again with --keep-samples."
            )
        return _mapped(self.samples_file(trial.number))

    def latency_file(self, trial: Trial) -> Path:
        return self.folder(trial.number) / ("probes.npy" if trial.probes else "samples.npy")

    def stamped(self, trial: Trial) -> NDArray[np.void]:
        """As `samples`, of the packets that have a latency. Both stamps are on one clock."""
        rows = _mapped(self.latency_file(trial))
        return rows if (known := rows["sent_ps"] != _UNKNOWN).all() else rows[known]

    def raw_latencies_ns(self, trial: Trial) -> NDArray[np.float64]:
        samples = self.stamped(trial)
        latencies: NDArray[np.float64] = (samples["received_ps"] - samples["sent_ps"]) / 1e3
        return latencies

    def expected(self, trial: Trial) -> Expected | None:
        if not trial.rate_pps or not trial.has_known_gaps:
            return None
        with reading_json(self.folder(trial.number) / "setup.json") as stored:
            shape = {**format_1.setup(stored)["pattern"]}
            shape["name"] = str(shape["name"])
        pattern = Pattern(trial.pattern, shape)
        return Expected(pattern, trial.rate_pps, "pps", trial.seed, trial.link_bps, trial.size)

    def next_number(self) -> int:
        return next(n for n in count(len(self.trials) + 1) if not self.folder(n).exists())

    def begin_trial(self, number: int, setup: Setup) -> None:
        self.folder(number).mkdir(parents=True)
        write_json(self.folder(number) / "setup.json", setup)

    def add_raw(self, raw: RawTrial) -> None:
        """From here on the trial is safe, whatever becomes of its analysis."""
        # It can hold thousands of clock readings, and indenting them takes ten times as long.
        write_json(self.folder(raw.trial.number) / "raw.json", raw, indent=None)
        self._put(_not_analysed(raw, self.path))

    def raw(self, number: int) -> RawTrial:
        with reading_json(self.folder(number) / "raw.json") as stored:
            return RawTrial.model_validate(stored)

    def unanalysed(self) -> list[RawTrial]:
        numbers = [trial.number for trial in self.trials]
        return [self.raw(n) for n in numbers if not (self.folder(n) / "trial.json").exists()]

    def add(self, trial: Trial) -> None:
        write_json(self.folder(trial.number) / "trial.json", trial)
        self._put(trial)

    def _put(self, trial: Trial) -> None:
        place = bisect_left(self.trials, trial.number, key=lambda other: other.number)
        is_known = place < len(self.trials) and self.trials[place].number == trial.number
        self.trials[place : place + is_known] = [trial]

    def add_summary(self, summary: Summary) -> None:
        """It takes the place of one with its title, which a resumed run has from before."""
        titles = [stored.title for stored in self.summaries]
        place = titles.index(summary.title) if summary.title in titles else len(titles)
        (self.path / "summaries").mkdir(exist_ok=True)
        write_json(self.path / "summaries" / f"{place + 1:04}.json", summary)
        self.summaries[place : place + 1] = [summary]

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


def _read_trial(file: Path) -> Trial:
    with reading_json(file) as stored:
        if not format_1.is_trial(stored):
            return Trial.model_validate(stored)
        setup = {}
        # Such a run has always opened without it.
        with suppress(InputError), reading_json(file.with_name("setup.json")) as found:
            setup = dict(found)
        return Trial.model_validate(format_1.trial(stored, setup))


def _not_analysed(raw: RawTrial, run_folder: Path) -> Trial:
    reason = Reason(
        code=ReasonCode.NOT_ANALYSED,
        problem="It was measured and stored, but its analysis did not finish",
        remedy=f"run `gaplab report {run_folder}`, or the same command with --resume",
    )
    return raw.trial.model_copy(
        update={"reasons": [*raw.trial.reasons, reason], "is_concluded": False}
    )


def _taken(out: str | Path) -> InputError:
    return InputError(f"{out} already holds results, which are never overwritten: choose another.")


def require_unused(out: str | Path) -> None:
    if Path(out, "run.json").exists() or Path(out, "report.html").exists():
        raise _taken(out)
    if Path(out).exists() and not Path(out).is_dir():
        raise InputError(f"{out} is a file, and results need a folder: choose another --out.")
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
    out: str | Path | None,
    name: str,
    testbed: str,
    source: Source,
    host: Record,
    seed: int,
    request: Request | None = None,
) -> Run:
    started = datetime.now(UTC).astimezone()
    is_new = out is None or not Path(out).exists()
    if out is None:
        stem = f"{started:%Y-%m-%d-%H%M%S}-{name}"
        names = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
        out = next(path for candidate in names if _is_ours(path := _DEFAULT_PARENT / candidate))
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
        host=host.model_dump(),
        request=request,
    )
    write_json(path / "run.json", info)
    return Run(path, info, made_its_folder=is_new)


def open_run(folder: str | Path) -> Run:
    """Opens a stored run with all the trials that were measured to their end."""
    path = Path(folder)
    if not (file := path / "run.json").is_file():
        raise InputError(f"{path} is no stored run: give a folder that holds a run.json.")
    with reading_json(file) as stored:
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was stored by a later gaplab: upgrade to open it.")
        run = Run(path, RunInfo.model_validate(stored))
    for file in (path / "trials").glob("*/trial.json"):
        run.trials.append(trial := _read_trial(file))
        if run.folder(trial.number) != file.parent:
            raise InputError(
                f"{file} is that of trial {trial.number}: restore it, or move it away."
            )
    for file in (path / "trials").glob("[0-9]*/raw.json"):
        if file.parent.name.isdecimal() and not file.with_name("trial.json").exists():
            run.trials.append(_not_analysed(run.raw(int(file.parent.name)), path))
    for file in sorted((path / "summaries").glob("*.json")):
        with reading_json(file) as stored:
            run.summaries.append(summary_from(stored))
    run.trials.sort(key=lambda trial: trial.number)
    return run


def _differences(run: Run, request: Request, seed: int | None) -> Iterator[str]:
    """What would make a resumed run's new trials another measurement than its old ones."""
    if seed is not None and seed != run.info.seed:
        yield f"--seed {run.info.seed}"
    stored = run.info.request
    # The first format has the device only among some trials' labels.
    devices = [stored.device] if stored else [t.labels.get("device") for t in run.trials]
    if other := next((name for name in devices if name not in (None, request.device)), None):
        yield f"--device {other}"
    if not stored:
        return
    for name, value in stored.options.items():
        # A list names points, and each point has a row of its own.
        asked = request.options.get(name, value)
        if asked != value and not isinstance(asked, list) and not isinstance(value, list):
            option = f"--{name.replace('_', '-')}"
            yield f"no {option}" if value is None else f"{option} {value}"
    if stored.set_up != request.set_up:
        yield "other ports, paths or device settings in its testbed"


def resume_run(
    out: str | Path | None, name: str, testbed: str, request: Request, seed: int | None
) -> Run:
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
    for difference in _differences(run, request, seed):
        raise InputError(
            f"{out} was measured with {difference}: resume it with the same command, or start a "
            "new run."
        )
    return run
