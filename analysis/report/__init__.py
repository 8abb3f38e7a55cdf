"""`gaplab report`: one self-contained page, and each figure as files beside it."""

from pathlib import Path

from ...schema.errors import InputError
from ..captures import Analysis
from ..runs import Run, open_run
from .capture_section import capture_section
from .page import write_page
from .run_sections import run_sections


def report(*results: Run | Analysis | str | Path, out: str | Path | None = None) -> Path:
    """Writes a report on stored runs or analysed captures, and returns the page's path.

    A single run's report goes into its own folder unless `out` is given.
    """
    opened = [one if isinstance(one, Run | Analysis) else open_run(one) for one in results]
    own_folder = opened[0].path if len(opened) == 1 and isinstance(opened[0], Run) else None
    if not opened or not (folder := Path(out) if out is not None else own_folder):
        raise InputError("A report needs results and a folder of its own: add --out DIR.")
    if (folder / "run.json").exists() and not (own_folder and folder.samefile(own_folder)):
        raise InputError(f"{folder} holds another run and its report: choose another --out.")
    parts = [
        run_sections(one) if isinstance(one, Run) else [capture_section(one)] for one in opened
    ]
    names = [one.path.name if isinstance(one, Run) else one.file.name for one in opened]
    return write_page(folder, ", ".join(names), parts)
