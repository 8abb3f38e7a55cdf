"""Puts sections into `report.html`, or into a notebook."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ..tables import Table
from .figure import Figure
from .folder import PAGE, make_ready


@dataclass(frozen=True)
class Section:
    table: Table
    introduction: str = ""
    figures: list[Figure] = field(default_factory=list)


Parts = Sequence[Sequence[Section]]
"""Each is about one run or file."""


def file_stem(number: int, figure: Figure) -> str:
    """Of several parts, the first is the overview, so the results count from 1."""
    return f"{number}-{figure.name}" if number else figure.name


def _render(parts: Parts, folder: Path | None, title: str = "", author: str = "") -> str:
    sections, stems = [], []
    for number, part in enumerate(parts):
        for section in part:
            shown = []
            for figure in section.figures:
                stems.append(stem := file_stem(number, figure))
                svg = figure.save(folder / "figures" / stem) if folder else figure.as_svg()
                shown.append((figure, stem, base64.b64encode(svg).decode()))
            sections.append((section, shown))
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    return template.render(
        is_page=bool(folder), title=title, author=author, stems=stems, sections=sections
    )


def fragment(parts: Parts) -> str:
    return _render(parts, None)


def write_page(folder: Path, title: str, parts: Parts, author: str = "") -> Path:
    """The caller has seen to it that the folder is free. A page with no `author` stays for good."""
    make_ready(folder)
    (folder / PAGE).write_text(_render(parts, folder, title, author), "utf-8", errors="replace")
    return folder / PAGE
