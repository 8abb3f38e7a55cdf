"""Which files of a folder a report may replace: only those that its page lists, unchanged."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

from ...schema.errors import InputError
from ..statistics.stored import FINDINGS_FILE

PAGE = "report.html"
ANALYSIS = "analysis"
"""The author of reports on files alone, which can always be made again."""
FIGURE_FORMATS = ["png", "pdf", "svg", "csv"]
_HEAD_BYTES = 1 << 22


def numbered(stem: str) -> Iterator[str]:
    """The names to try, one after the other."""
    return (f"{stem}-{number}" if number > 1 else stem for number in count(1))


def figure_files(stem: str | Path) -> list[Path]:
    return [Path(f"{stem}.{ending}") for ending in FIGURE_FORMATS]


def checksum(file: Path) -> str:
    total = 0
    with file.open("rb") as opened:
        while part := opened.read(1 << 20):
            total = zlib.crc32(part, total)
    return f"{total:08x}"


def _is_plain_file(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _meta(page: Path, name: str) -> str | None:
    if not _is_plain_file(page):
        return None
    with page.open("rb") as opened:
        head = opened.read(_HEAD_BYTES).decode(errors="replace")
    found = re.search(rf'<meta name="gaplab-{name}" content="([^"]*)">', head)
    return found[1] if found else None


def _unchanged(page: Path, files: Iterable[Path]) -> list[Path]:
    """Of the files that came with a page. A page that has no checksums vouches for all."""
    checksums = _meta(page, "checksums")
    return [
        file
        for file in files
        if _is_plain_file(file) and (checksums is None or checksum(file) in checksums)
    ]


def _own_findings(page: Path) -> list[Path]:
    is_analysis = _meta(page, "author") == ANALYSIS
    return _unchanged(page, [page.with_name(FINDINGS_FILE)]) if is_analysis else []


def require_free(folder: Path, author: str) -> None:
    page, findings = folder / PAGE, folder / FINDINGS_FILE
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is no folder: choose another --out.")
    if (folder / "run.json").exists():
        raise InputError(f"{folder} holds another run and its report: choose another --out.")
    if os.path.lexists(page) and _meta(page, "author") != author:
        raise InputError(
            f"{folder} holds a report on something else, which is never overwritten: "
            "choose another --out."
        )
    if author == ANALYSIS and os.path.lexists(findings) and not _own_findings(page):
        raise InputError(
            f"{findings} is not as gaplab wrote it, and is never overwritten: choose another --out."
        )


def page_in(folder: Path) -> Path:
    """Where a folder's report is or will be: `report.html`, unless that is somebody else's."""
    pages = (folder / f"{stem}.html" for stem in numbered(Path(PAGE).stem))
    return next(
        page for page in pages if not os.path.lexists(page) or _meta(page, "author") is not None
    )


def _may_hold_figures(folder: Path) -> bool:
    if not os.path.lexists(folder):
        return True
    return folder.is_dir() and not folder.is_symlink() and os.access(folder, os.W_OK | os.X_OK)


def make_ready(page: Path) -> Path:
    """Removes what came with the page that is about to go. Returns the folder for the figures."""
    figures = next(filter(_may_hold_figures, map(page.with_name, numbered("figures"))))
    try:
        figures.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make {page.parent} ({error.strerror}): choose another --out."
        ) from None
    stems = re.findall(r"[\w-]+", _meta(page, "figures") or "")
    listed = (file for stem in stems for file in figure_files(figures / stem))
    for file in _unchanged(page, listed):
        file.unlink(missing_ok=True)
    return figures
