"""Measures the generator's own gaps at the far end of the loopback."""

from collections.abc import Sequence

from ..schema.traffic import Traffic
from .lab import Lab


def experiment(
    lab: Lab,
    rates: Sequence[str] = ("10kpps", "100kpps"),
    patterns: Sequence[str] = ("cbr", "poisson"),
    size: int = 64,
    duration: str = "1.5s",
) -> None:
    for traffic in [
        Traffic(rate=rate, pattern=pattern, size=size, duration=duration)
        for pattern in patterns
        for rate in rates
    ]:
        lab.measure("loopback", traffic, needs_gaps=True)
