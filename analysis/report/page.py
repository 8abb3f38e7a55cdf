"""Puts sections into `report.html`, or into a notebook."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ...schema.errors import InputError
from ...schema.files import write_anew
from ..tables import Table
from .figure import Figure
from .folder import PAGE, make_ready
from .saving import save_all


@dataclass(frozen=True)
class Section:
    table: Table
    introduction: str = ""
    figures: list[Figure] = field(default_factory=list)


Parts = Sequence[Sequence[Section]]
"""Each is about one run or file."""


def by_file_stem(parts: Parts) -> dict[str, Figure]:
    """Of several parts, the first is the overview, so the results count from 1."""
    figures: dict[str, Figure] = {}
    for number, part in enumerate(parts):
        for figure in (figure for section in part for figure in section.figures):
            # Summaries with different titles may give one name.
            stem = f"{number}-{figure.name}" if number else figure.name
            stems = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
            figures[next(one for one in stems if one not in figures)] = figure
    return figures


def _render(parts: Parts, folder: Path | None, title: str = "", author: str = "") -> str:
    stems = {id(figure): stem for stem, figure in by_file_stem(parts).items()}
    sections = []
    for section in (section for part in parts for section in part):
        shown = []
        for figure in section.figures:
            stem = stems[id(figure)]
            svg = (folder / f"figures/{stem}.svg").read_bytes() if folder else figure.as_svg()
            shown.append((figure, stem, base64.b64encode(svg).decode()))
        sections.append((section, shown))
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    return template.render(
        is_page=bool(folder), title=title, author=author, stems=stems.values(), sections=sections
    )


def fragment(parts: Parts) -> str:
    return _render(parts, None)


def write_page(folder: Path, title: str, parts: Parts, author: str = "") -> Path:
    """The caller has seen to it that the folder is free. A page with no `author` stays for good."""
    if (folder / "figures").is_symlink():
        raise InputError(
            f"{folder / 'figures'} is a link, through which gaplab never writes: remove it."
        )
    make_ready(folder)
    save_all({folder / "figures" / stem: figure for stem, figure in by_file_stem(parts).items()})
    write_anew(folder / PAGE, _render(parts, folder, title, author).encode(errors="replace"))
    return folder / PAGE
