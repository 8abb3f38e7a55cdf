"""Puts sections into `report.html`, or into a notebook."""

import base64
import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ...schema.files import write_anew
from ..statistics.findings import Findings
from ..statistics.stored import save_findings
from ..store.presentations import Section
from .figure import Figure
from .folder import checksum, figure_files, make_ready, numbered, page_in
from .saving import save_all

_LONGEST_NAME = 60

Parts = Sequence[Sequence[Section]]
"""Each is about one run or file."""


def _file_name(name: str) -> str:
    """A chart's name may be any text, and may come from a stored run."""
    return re.sub(r"\W+", "-", name, flags=re.ASCII)[:_LONGEST_NAME].lstrip("-") or "figure"


def by_file_stem(parts: Parts, folder: Path | None = None) -> dict[str, Figure]:
    """In the order of the sections. No stem is one that a file in `folder` has.

    Of several parts, the first is the overview, so the results count from 1.
    """
    figures: dict[str, Figure] = {}

    def is_free(stem: str) -> bool:
        is_on_disk = folder and any(map(os.path.lexists, figure_files(folder / stem)))
        return stem not in figures and not is_on_disk

    for number, part in enumerate(parts):
        for chart in (chart for section in part for chart in section.figures):
            wanted = f"{number}-{_file_name(chart.name)}" if number else _file_name(chart.name)
            figures[next(filter(is_free, numbered(wanted)))] = Figure(chart)
    return figures


def _render(parts: Parts, figures: dict[str, Figure], folder: Path | None, **head: object) -> str:
    """`folder` holds the figures of a whole page. A fragment has none."""
    remaining = iter(figures.items())
    sections = []
    for section in (section for part in parts for section in part):
        shown = []
        for stem, figure in islice(remaining, len(section.figures)):
            svg = (folder / f"{stem}.svg").read_bytes() if folder else figure.as_svg()
            shown.append((figure.chart, stem, base64.b64encode(svg).decode()))
        sections.append((section, shown))
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    return template.render(
        is_page=bool(folder), folder=folder, stems=list(figures), sections=sections, **head
    )


def fragment(parts: Parts) -> str:
    return _render(parts, by_file_stem(parts), None)


def write_page(
    folder: Path, title: str, parts: Parts, author: str = "", findings: Sequence[Findings] = ()
) -> Path:
    """The caller has seen to it that an earlier report there may go, with its `findings`.

    Where anything else is in the way, the page or figure takes another name.
    """
    page = page_in(folder)
    figure_folder = make_ready(page)
    figures = by_file_stem(parts, figure_folder)
    save_all({figure_folder / stem: figure for stem, figure in figures.items()})
    files = [file for stem in figures for file in figure_files(figure_folder / stem)]
    if findings:
        files.append(save_findings(folder, findings))
    head = {"title": title, "author": author, "checksums": [*map(checksum, files)]}
    write_anew(page, _render(parts, figures, figure_folder, **head).encode(errors="replace"))
    return page
