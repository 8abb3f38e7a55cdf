"""`gaplab report`: one self-contained page, and each figure as files beside it."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from ...schema.errors import InputError
from ..statistics.comparison import Comparison, compare
from ..statistics.findings import Findings
from ..statistics.stored import Result, name_of, open_results
from ..store.presentations import Presentation, Section, stored_presentation
from ..store.runs import Run
from .capture_section import capture_section
from .comparison_section import comparison_section, load_sections
from .figure import Figure
from .folder import ANALYSIS, require_free
from .page import Parts, by_file_stem, fragment, write_page
from .run_sections import run_sections

Presenter = Callable[[Run], Presentation | None]
"""Gives the sections of a run's experiments. Any that it leaves out get generic ones."""


def _sections(result: Result, presenter: Presenter) -> list[Section]:
    if isinstance(result, Run):
        return run_sections(result, presenter(result) or {})
    return [capture_section(result)]


def _parts(results: list[Result], presenter: Presenter) -> Parts:
    """Several results begin with the first compared with each other one."""
    parts = [_sections(result, presenter) for result in results]
    overview = load_sections([result for result in results if isinstance(result, Findings)])
    for number, other in enumerate(results[1:], 2):
        overview.append(comparison_section(compare(results[0], other), number))
    return [overview, *parts] if overview else parts


def _identity(result: Result) -> str:
    """A run's is the same while it is measured, when it is opened, and in later versions."""
    if isinstance(result, Run):
        return f"{result.info.name} {result.info.started.isoformat()} {result.info.seed}"
    return repr(result.to_dict())


def _author(results: list[Result]) -> str:
    if all(isinstance(result, Findings) and result.answer for result in results):
        return ANALYSIS
    marks = map(_identity, results)
    return hashlib.sha256("".join(sorted(marks)).encode(errors="replace")).hexdigest()


def report(
    *results: Result | str | Path,
    out: str | Path | None = None,
    presenter: Presenter = stored_presentation,
) -> Path:
    """Returns the page's path. A single run's goes into its own folder unless `out` is given."""
    opened = open_results(results)
    own_folder = opened[0].path if len(opened) == 1 and isinstance(opened[0], Run) else None
    folder = own_folder if out is None else Path(out)
    if not opened or not folder:
        raise InputError("A report needs results and a folder of its own: add --out DIR.")
    author = _author(opened)
    if not (own_folder and folder.resolve() == own_folder.resolve()):
        require_free(folder, author)
    findings = [found for found in opened if isinstance(found, Findings) and author == ANALYSIS]
    title = ", ".join(map(name_of, opened))
    return write_page(folder, title, _parts(opened, presenter), author, findings)


def figures(
    *results: Result | str | Path, presenter: Presenter = stored_presentation
) -> dict[str, Figure]:
    return by_file_stem(_parts(open_results(results), presenter))


def as_html(result: Result | Comparison, presenter: Presenter = stored_presentation) -> str:
    """What Jupyter shows."""
    if isinstance(result, Comparison):
        return fragment([[comparison_section(result)]])
    return fragment(_parts([result], presenter))
