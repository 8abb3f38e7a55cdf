"""Who may write over a folder's report: only whoever wrote it, as the page itself says."""

import re
from pathlib import Path

from ...schema.errors import InputError

PAGE = "report.html"
ANALYSIS = "analysis"
"""The author of reports on files alone, which can always be made again."""
FIGURE_FORMATS = ["png", "pdf", "svg", "csv"]
_HEAD_BYTES = 1 << 16


def _meta(folder: Path, name: str) -> str | None:
    with (folder / PAGE).open("rb") as page:
        found = re.search(
            rf'<meta name="gaplab-{name}" content="([^"]*)">', str(page.read(_HEAD_BYTES))
        )
    return found[1] if found else None


def require_free(folder: Path, author: str) -> None:
    if (folder / "run.json").exists():
        raise InputError(f"{folder} holds another run and its report: choose another --out.")
    if (folder / PAGE).exists() and not (
        (folder / PAGE).is_file() and _meta(folder, "author") == author
    ):
        raise InputError(
            f"{folder} holds a report on something else, which is never overwritten: "
            "choose another --out."
        )


def make_ready(folder: Path) -> None:
    """Removes the figures of the page that is about to go, which might pass for the new one's."""
    try:
        (folder / "figures").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make {folder} ({error.strerror}): choose another --out."
        ) from None
    names = _meta(folder, "figures") if (folder / PAGE).is_file() else None
    for name in re.findall(r"[\w-]+", names or ""):
        for ending in FIGURE_FORMATS:
            (folder / "figures" / f"{name}.{ending}").unlink(missing_ok=True)
