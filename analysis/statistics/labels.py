"""What an experiment calls a trial, such as its load or its number of rules."""

from ...schema.trial import Trial


def labels_of(trial: Trial) -> dict[str, object]:
    return {name: value for name, value in trial.labels.items() if value is not None}
