"""The keys that run format 1 gave its trials, by which a resumed run knows that it has them.

They are digests of all that was asked, so a trial is never mistaken for another. One that is not
recognised is only measured again.
"""

from collections.abc import Sequence

from ...schema.enums import Purpose
from ...schema.spec import TrialSpec, digest
from ...schema.trial import Trial

# That format counted these among the labels, in this order.
_THEORY = ["service_time_ns", "idle_latency_ns", "theory_ns"]


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def has_format_1_key(
    stored: Trial, spec: TrialSpec, device: str, port_names: Sequence[str], timestamping: str
) -> bool:
    """Whether `stored` was asked what `spec` asks, on this set-up."""
    if stored.traffic_key or stored.generator != spec.generator:
        return False
    labels: dict[str, object] = {"searching": True} if spec.searching else {}
    labels |= spec.labels
    labels |= {name: stored.results[name] for name in _THEORY if name in stored.results}
    traffic = spec.traffic.model_dump(exclude=set() if spec.has_own_seed else {"seed"})
    settings = ", ".join(
        f"{name}={value!r}" for name, value in spec.control.model_dump(mode="json").items()
    )
    asked = (
        str(spec.path),
        list(port_names),
        traffic,
        _Verbatim(f"RateControl({settings})"),
        str(timestamping),
        spec.purpose == Purpose.COUNTS,
        labels,
    )
    return stored.key == digest((str(spec.experiment), device, asked))
