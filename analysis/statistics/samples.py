"""Rewrites a trial's sample files into the form that the analysis reads."""

from collections.abc import Sequence
from pathlib import Path

from ... import _native


def join_samples(parts: Sequence[Path]) -> None:
    """Moves the rows of several receivers into the first file, in order of arrival.

    No part goes before the whole is on the disk, and a second call ends what a kill cut short.
    """
    first = parts[0]
    partial, whole = first.with_suffix(".partial.npy"), first.with_suffix(".whole.npy")
    if not whole.exists():
        if not any(part.exists() for part in parts[1:]):
            return
        partial.unlink(missing_ok=True)
        try:
            _native.merge_by_arrival([part for part in parts if part.exists()], partial)
            partial.replace(whole)
        finally:
            partial.unlink(missing_ok=True)
    for part in parts[1:]:
        part.unlink(missing_ok=True)
    whole.replace(first)


def forget_departures(samples: Path) -> None:
    """For samples whose two timestamps are on different clocks."""
    _native.forget_departures(samples)
