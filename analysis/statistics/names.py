"""The names by which tables and comparisons group trials."""

from collections.abc import Iterable

from ...schema.enums import TimestampSource
from ...schema.trial import Trial


def contender(trial: Trial) -> str:
    """Who kept the schedule: one of gaplab's rate control methods, or another generator."""
    return trial.rate_control if trial.generator == "gaplab" else trial.generator


def stamps_name(trial: Trial) -> str:
    """The trial's timestamp sources, as `--stamps` takes them."""
    tx, rx = trial.tx_stamps, trial.rx_stamps
    return str(tx) if tx in (rx, TimestampSource.NONE) else f"{tx}/{rx}"


def by_experiment(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.experiment, []).append(trial)
    return groups
