"""Tells an experiment's labels from keywords that were meant to change the trial."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches

from ...schema.errors import InputError
from ...schema.rate_control import RateControl
from ...schema.traffic import Traffic
from ...schema.trial import Trial

_BELONGS_TO = {
    **dict.fromkeys(["cpu", "calibration", "thresholds", "repeats"], "the run"),
    **dict.fromkeys(RateControl.model_fields, "control=RateControl(...)"),
    **dict.fromkeys(Traffic.model_fields, "the Traffic"),
    **dict.fromkeys(["batch", "log", "record"], "`gaplab send`"),
}
# From this likeness on, a keyword is taken for a misspelt one.
_LIKENESS = 0.85


def checked_labels(
    labels: Mapping[str, object], keywords: Mapping[str, object], own_keywords: Collection[str]
) -> dict[str, object]:
    """Further `keywords` are labels too, unless they could be taken for a setting."""
    for name in keywords:
        if name in _BELONGS_TO:
            raise InputError(
                f"measure() has no keyword '{name}': give it to {_BELONGS_TO[name]} instead."
            )
        for meant in get_close_matches(name, own_keywords, 1, _LIKENESS):
            raise InputError(
                f"measure() has no keyword '{name}': write '{meant}', or labels={{'{name}': ...}} "
                "if it only names the trial."
            )
    for name in [*labels, *keywords]:
        if name in Trial.model_fields or name in Trial.model_computed_fields:
            raise InputError(f"'{name}' is one of a trial's own keys: give the label another name.")
    return {**labels, **keywords}
