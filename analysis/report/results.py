"""`gaplab report`: one self-contained page, and each figure as files beside it."""

import hashlib
from pathlib import Path

from ...schema.errors import InputError
from ..statistics.comparison import Comparison, compare
from ..statistics.findings import Findings
from ..statistics.stored import Result, name_of, open_results
from ..store.runs import Run
from .capture_section import capture_section
from .comparison_section import comparison_section, load_sections
from .figure import Figure
from .folder import ANALYSIS, require_free
from .page import Parts, by_file_stem, fragment, write_page
from .run_sections import run_sections


def _parts(results: list[Result]) -> Parts:
    """Several results begin with the first compared with each other one."""
    parts = [
        run_sections(one) if isinstance(one, Run) else [capture_section(one)] for one in results
    ]
    comparisons = [compare(results[0], other) for other in results[1:]]
    overview = load_sections([one for one in results if isinstance(one, Findings)])
    overview += [comparison_section(one, number) for number, one in enumerate(comparisons, 2)]
    return [overview, *parts] if overview else parts


def _author(results: list[Result]) -> str:
    if all(isinstance(one, Findings) and one.answer for one in results):
        return ANALYSIS
    marks = [repr(one.info if isinstance(one, Run) else one.to_dict()) for one in results]
    return hashlib.sha256("".join(sorted(marks)).encode(errors="replace")).hexdigest()


def report(*results: Result | str | Path, out: str | Path | None = None) -> Path:
    """Writes a report on stored runs or analysed files, and returns the page's path.

    A single run's report goes into its own folder unless `out` is given.
    """
    opened = open_results(results)
    own_folder = opened[0].path if len(opened) == 1 and isinstance(opened[0], Run) else None
    if not opened or not (folder := Path(out) if out is not None else own_folder):
        raise InputError("A report needs results and a folder of its own: add --out DIR.")
    author = _author(opened)
    if not (own_folder and folder.resolve() == own_folder.resolve()):
        require_free(folder, author)
    findings = [one for one in opened if isinstance(one, Findings) and author == ANALYSIS]
    return write_page(folder, ", ".join(map(name_of, opened)), _parts(opened), author, findings)


def figures(*results: Result | str | Path) -> dict[str, Figure]:
    """The figures of the report on `results`, by the names that their files would have."""
    return by_file_stem(_parts(open_results(results)))


def as_html(result: Result | Comparison) -> str:
    """What Jupyter shows."""
    if isinstance(result, Comparison):
        return fragment([[comparison_section(result)]])
    return fragment(_parts([result]))
