"""Results as rows of text, for the terminal, the report and notebooks alike."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape

from .statistics import Estimate

NO_VALUE = "–"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    remarks: list[str] = field(default_factory=list)
    invalid_rows: list[int] = field(default_factory=list)
    """The indices of the rows whose trial is not valid."""

    def html_body(self) -> str:
        """The rows and the remarks."""
        lines = []
        if self.rows:
            lines.append('<div class="scroll">')
            lines.append("<table>" if self.header else '<table class="prose">')
            if self.header:
                lines.append(f"<tr>{_elements('th', self.header)}</tr>")
            invalid = set(self.invalid_rows)
            for index, row in enumerate(self.rows):
                start = '<tr class="invalid">' if index in invalid else "<tr>"
                lines.append(f"{start}{_elements('td', row)}</tr>")
            lines.append("</table></div>")
        if self.remarks:
            lines.append(f"<ul>{_elements('li', self.remarks)}</ul>")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        title = _elements("h2", [self.title])
        return f'<div class="gaplab tex2jax_ignore mathjax_ignore">{title}{self.html_body()}</div>'


def _elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def show_estimate(estimate: Estimate | None) -> str:
    """To the second significant digit of its uncertainty."""
    if not estimate:
        return NO_VALUE
    scale, unit = (1e3, "µs") if abs(estimate.value) >= 1e4 else (1, "ns")
    value, uncertainty = estimate.value / scale, estimate.uncertainty / scale
    exponent = int(f"{uncertainty:.1e}".partition("e")[2])
    decimals = min(6, max(0, 1 - exponent))
    return f"{value:.{decimals}f} ± {uncertainty:.{decimals}f} {unit}"


def show_mse(mse_ns2: float | None) -> str:
    if mse_ns2 is None:
        return NO_VALUE
    return f"{mse_ns2:,.0f} ns²" if 100 <= mse_ns2 < 1e7 else f"{mse_ns2:.3g} ns²"
