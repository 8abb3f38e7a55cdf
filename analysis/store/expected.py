"""The schedule that a series of arrivals is compared with."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ... import _native
from ...schema.patterns import Pattern
from ...schema.quantities import wire_bits

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Expected:
    """What the sender meant to do."""

    pattern: Pattern
    rate: float
    rate_unit: str = "pps"
    seed: int | None = None
    link_bps: int | None = None
    size: int | None = None

    def gaps(self, mean_ns: float, count: int = 200_000, seed: int = 0) -> "NDArray[np.float64]":
        """A draw from the pattern, in order, with frames that would overlap queued."""
        import numpy as np

        wire_ns = wire_bits(self.size) / self.link_bps * 1e9 if self.size and self.link_bps else 0
        load = self.pattern.load(1e9 / mean_ns, seed)
        return np.asarray(_native.intended_gaps(load, wire_ns, count))
