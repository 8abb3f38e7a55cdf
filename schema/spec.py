"""What a trial is asked to do. All its later steps follow from this and the testbed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256

from .enums import Purpose
from .rate_control import RateControl
from .timestamps import Timestamping
from .traffic import Traffic
from .verdict import Thresholds

OWN_GENERATOR = "gaplab"


def digest(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class TrialSpec:
    experiment: str
    path: str
    """One of the testbed's."""
    traffic: Traffic
    purpose: Purpose = Purpose.LATENCY
    control: RateControl = field(default_factory=RateControl)
    timestamping: Timestamping | None = None
    """None: the best that works on the path."""
    thresholds: Thresholds = field(default_factory=Thresholds)
    cpus: tuple[int, ...] = ()
    repeat: int = 1
    labels: Mapping[str, object] = field(default_factory=dict)
    generator: str = OWN_GENERATOR
    searching: bool = False
    is_calibration: bool = False
    lists_flows: bool = False
    """Even a single one."""
    keeps_samples: bool = False
    """Also those that no result needs."""
    probe_thinning: int = 1
    """Hardware probes are so many times further apart than usual."""
    may_overrun_receiver: bool = False
    """The device's own counts are the result, so that our receiver's drops do not matter."""

    @property
    def has_own_seed(self) -> bool:
        """Else each trial's follows from the run's."""
        return "seed" in self.traffic.model_fields_set

    @property
    def traffic_key(self) -> str:
        return digest(self.traffic.model_dump(exclude={"seed", "rate", "duration", "count"}))

    def key(self, *set_up: object) -> str:
        """The same for trials that are asked the same, on the same `set_up`."""
        traffic = self.traffic.model_dump(exclude=set() if self.has_own_seed else {"seed"})
        asked = [self.experiment, self.path, traffic, self.purpose, self.control, self.timestamping]
        return digest([*asked, dict(self.labels), self.generator, self.searching, set_up])
