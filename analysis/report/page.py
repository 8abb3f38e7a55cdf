"""Puts sections into `report.html`."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ...schema.errors import InputError
from ..tables import Table
from .figure import Figure


@dataclass(frozen=True)
class Section:
    table: Table
    introduction: str = ""
    figures: list[Figure] = field(default_factory=list)


def write_page(folder: Path, title: str, parts: Sequence[Sequence[Section]]) -> Path:
    """Each of `parts` is about one run or capture."""
    try:
        (folder / "figures").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make {folder} ({error.strerror}): choose another --out."
        ) from None
    sections = []
    for number, part in enumerate(parts, 1):
        for section in part:
            figures = []
            for figure in section.figures:
                stem = (
                    f"figures/{number}-{figure.name}"
                    if len(parts) > 1
                    else f"figures/{figure.name}"
                )
                svg = base64.b64encode(figure.save(folder / stem)).decode()
                figures.append({"stem": stem, "svg": svg, "caption": figure.caption})
            sections.append((section, figures))
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    page = folder / "report.html"
    page.write_text(template.render(title=title, sections=sections), "utf-8", errors="replace")
    return page
