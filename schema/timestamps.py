"""Who timestamps a frame's departure, and who its arrival."""

from dataclasses import dataclass

from .enums import PtpForm, TimestampSource
from .errors import unknown

SOURCES = [TimestampSource.HARDWARE, TimestampSource.KERNEL, TimestampSource.SOFTWARE]
"""Those that can be asked for."""


@dataclass(frozen=True)
class Timestamping:
    tx: TimestampSource = TimestampSource.SOFTWARE
    rx: TimestampSource | None = None
    """None: whatever the port gives every frame by itself."""
    ptp_form: PtpForm | None = None
    """How a frame passes for PTP, where the receiving NIC timestamps nothing else."""

    @staticmethod
    def parse(text: str) -> "Timestamping | None":
        """As `--stamps` takes it: one source, or two as TX/RX. None for `auto`."""
        text = str(text).strip().lower()
        if text == "auto":
            return None
        tx, _, rx = text.partition("/")
        for name in (tx, rx or tx):
            if name not in SOURCES:
                raise unknown("kind of stamps", name, ["auto", *SOURCES])
        return Timestamping(TimestampSource(tx), TimestampSource(rx or tx))

    def __str__(self) -> str:
        return self.tx if self.tx == self.rx else f"{self.tx}/{self.rx}"

    @property
    def uses_probes(self) -> bool:
        """Whether a NIC timestamps single frames, which stand for the load."""
        return TimestampSource.HARDWARE in (self.tx, self.rx)
