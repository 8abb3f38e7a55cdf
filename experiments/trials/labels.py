"""Tells an experiment's labels from keywords that were meant to change the trial."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches

from ...generators.methods import RateControl
from ...schema.errors import InputError
from ...schema.traffic import Traffic
from ...schema.trial import Trial

# The fields of a trial that are its experiment's to give.
_GIVEN = {"load", "generator", "searching", "service_time_ns", "idle_latency_ns", "theory_ns"}
_ELSEWHERE = {
    **dict.fromkeys(["cpu", "calibration", "thresholds", "repeats"], "the run"),
    **dict.fromkeys(RateControl.model_fields, "control=RateControl(...)"),
    **dict.fromkeys(Traffic.model_fields, "the Traffic"),
    **dict.fromkeys(["batch", "log", "record"], "`gaplab send`"),
}
_LIKENESS = 0.85


def checked_labels(
    labels: Mapping[str, object], keywords: Mapping[str, object], own_keywords: Collection[str]
) -> dict[str, object]:
    """Further `keywords` are labels too, unless they could be taken for a setting."""
    for name in keywords:
        as_label = f"or labels={{'{name}': ...}} if it only names the trial"
        if name in _ELSEWHERE:
            raise InputError(
                f"measure() has no keyword '{name}': give it to {_ELSEWHERE[name]} instead."
            )
        if close := get_close_matches(name, own_keywords, 1, _LIKENESS):
            raise InputError(f"measure() has no keyword '{name}': write '{close[0]}', {as_label}.")
    for name in {*labels, *keywords} - _GIVEN:
        if name in Trial.model_fields or name == "valid":
            raise InputError(f"'{name}' is one of a trial's results: give the label another name.")
    return {**labels, **keywords}
