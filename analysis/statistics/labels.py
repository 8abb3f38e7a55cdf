"""What an experiment calls a trial, such as its load or its number of rules."""

from collections.abc import Sequence

from ...schema.trial import Trial

# Given to `measure` like labels, but they describe the device or are parameters already.
_NO_LABELS = {"service_time_ns", "idle_latency_ns", "theory_ns", "searching", "generator"}
# What the forwarding experiments find, among the extra keys of a trial that lists no labels.
_RESULTS = {
    "confirmed",
    "offered_pps",
    "forwarded_pps",
    "interrupts_per_s",
    "iotlb_misses_per_packet",
}


def labels_of(repeats: Sequence[Trial]) -> dict[str, object]:
    """Of trials that were asked the same. An extra key that changes among them is a result."""
    first = repeats[0]
    labels: dict[str, object] = dict(first.labels)
    if not labels and not first.traffic_key:
        labels = {
            name: value
            for name, value in (first.model_extra or {}).items()
            if name not in _RESULTS and all(getattr(one, name, None) == value for one in repeats)
        }
    if first.load is not None:
        labels["load"] = first.load
    return {
        name: value
        for name, value in labels.items()
        if name not in _NO_LABELS and value is not None
    }
