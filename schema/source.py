"""Where a result's packets and times come from."""

from collections.abc import Iterable
from enum import StrEnum


class Source(StrEnum):
    MEASURED = "measured"
    """Real packets and a real clock."""
    EMULATED = "emulated"
    """QEMU's devices. Times say nothing about hardware."""
    SIMULATED = "simulated"
    """Our own model, in virtual time."""

    @staticmethod
    def least_real(sources: Iterable["Source"]) -> "Source":
        return max(sources, key=list(Source).index)
