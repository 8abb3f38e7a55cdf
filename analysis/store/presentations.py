"""What a run's experiments show in its report, stored as data so that no script is needed."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from ...schema.files import reading_json, write_anew
from ...schema.table import Table
from .charts import Chart
from .runs import Run

_MOST_MIB = 4096


@dataclass(frozen=True)
class Section:
    """A part of a report. The table's title is its heading."""

    table: Table
    introduction: str = ""
    figures: list[Chart] = field(default_factory=list)


Presentation = dict[str, list[Section]]
"""The sections of each experiment in a run, by its name."""


@dataclass(frozen=True)
class _Stored:
    trials: dict[int, bool]
    """Whether each trial that it shows was concluded, by number. A run may have gone on since."""
    experiments: Presentation


@cache
def _adapter() -> TypeAdapter[_Stored]:
    return TypeAdapter(_Stored)


def _file_of(run: Run) -> Path:
    return run.path / "presentation.json"


def _state_of(run: Run) -> dict[int, bool]:
    return {trial.number: trial.is_concluded for trial in run.trials}


def store_presentation(run: Run, presentation: Presentation) -> None:
    """The file appears whole or not at all, and only if it can be read again."""
    text = _adapter().dump_json(_Stored(_state_of(run), presentation), warnings=False)
    _adapter().validate_json(text)
    partial = run.path / ".presentation.json.gaplab-partial"
    write_anew(partial, text)
    partial.replace(_file_of(run))


def stored_presentation(run: Run) -> Presentation | None:
    """None if the run has stored none, or one of other trials than it has now."""
    if not _file_of(run).exists():
        return None
    with reading_json(_file_of(run), most_mib=_MOST_MIB) as content:
        stored = _adapter().validate_python(content)
    return stored.experiments if stored.trials == _state_of(run) else None
