"""The columns from which experiments make their tables of trials."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

from ...schema.quantities import show_pps, show_time
from ...schema.statistics import Distribution
from ...schema.table import NO_VALUE, show_estimate, show_mse
from ...schema.trial import FlowResult, Trial
from ..statistics.labels import labels_of
from ..statistics.names import stamps_name
from ..statistics.percentiles import supported
from ..store.summaries import Row

_SAME_RATE, _MOST_CHANCE = 0.001, 0.03


@dataclass(frozen=True)
class Column:
    header: str
    cell: Callable[[Trial], str]
    _: KW_ONLY
    only_if: Callable[[Trial], bool] = lambda trial: True
    """The table has the column if this holds for any of its trials."""
    legend: str = ""
    """A remark below the table."""
    is_dispensable: bool = False
    """It goes where the table would be too wide for a terminal."""


def number_of(trial: Trial, name: str) -> float | None:
    """One of the trial's labels or results, or None if it has no such number."""
    value = getattr(trial, name, None)
    return value if isinstance(value, int | float) else None


def _show_time(nanoseconds: float | None) -> str:
    return NO_VALUE if nanoseconds is None else show_time(nanoseconds)


def _show_rate(pps: float | None) -> str:
    return NO_VALUE if pps is None else show_pps(pps, 4)


def show_statistic(distribution: Distribution | None, name: str) -> str:
    """Such as `mean` or `p99.9`, if there are enough samples for it."""
    return _show_time(supported(distribution, name))


def show_share(count: int | None, among: Distribution | None) -> str:
    return NO_VALUE if count is None or not among else f"{100 * count / among.count:.2f} %"


def show_distance(distance: float | None) -> str:
    return NO_VALUE if distance is None else f"{distance:.3f}"


def _show_label(name: str, trial: Trial) -> str:
    value = labels_of(trial).get(name, NO_VALUE)
    return f"{value:g}" if isinstance(value, float) else str(value)


def label(name: str) -> Column:
    return Column(
        name.replace("_", " "),
        partial(_show_label, name),
        only_if=lambda trial: name in labels_of(trial),
    )


def time_result(header: str, name: str) -> Column:
    """For a result in nanoseconds. A table in which no trial has it leaves it out."""
    return Column(
        header,
        lambda trial: _show_time(number_of(trial, name)),
        only_if=lambda trial: number_of(trial, name) is not None,
    )


def observed(name: str) -> Column:
    """For the rate of one of the device's counters."""
    return Column(
        f"{name}/s",
        lambda trial: f"{trial.observed[name]:,.0f}" if name in trial.observed else NO_VALUE,
    )


def swept(trials: Sequence[Trial]) -> list[Column]:
    """The labels, and the frame size, as far as they tell these trials apart."""
    names = dict.fromkeys(name for trial in trials for name in labels_of(trial))
    columns = [*map(label, names), SIZE]
    return [column for column in columns if len(set(map(column.cell, trials))) > 1]


def _missed_its_rate(trial: Trial) -> bool:
    """Beyond the verdict's tolerance, or for uneven gaps what chance does to their mean."""
    if not trial.rate_pps or not trial.achieved_rate_pps:
        return True
    tolerance = _SAME_RATE
    if trial.pattern != "cbr":
        chance = 3 / (trial.packets.sent or 1) ** 0.5
        tolerance = max(tolerance, min(_MOST_CHANCE, chance))
    return abs(trial.achieved_rate_pps / trial.rate_pps - 1) > tolerance


def _timestamped_share(trial: Trial) -> float | None:
    """Of all that were sent, so that it falls with a device that dies."""
    if trial.latency_ns and trial.packets.sent and not trial.probes:
        return trial.latency_ns.count / trial.packets.sent
    return trial.stamp_yield


def _lacks_timestamps(trial: Trial) -> bool:
    share = _timestamped_share(trial)
    return share is not None and share < 1


def _show_timestamped_share(trial: Trial) -> str:
    share = _timestamped_share(trial)
    if share is None:
        return NO_VALUE
    return "100 %" if share >= 1 else f"{min(99.9, 100 * share):.1f} %"


def _show_mean_latency(trial: Trial) -> str:
    """Few samples have a mean, but no interval."""
    mean = trial.mean_latency_ns
    return show_estimate(mean) if mean else show_statistic(trial.latency_ns, "mean")


SIZE = Column("size", lambda trial: f"{trial.size} B")
STAMPS = Column("stamps", stamps_name)
OFFERED = Column("offered", lambda trial: _show_rate(trial.achieved_rate_pps))
LOST = Column("lost", lambda trial: f"{trial.packets.lost:,}")
MSE = Column("MSE", lambda trial: show_mse(trial.mse_ns2))
NOISE = Column("noise (std)", lambda trial: _show_time(number_of(trial, "noise_ns")))
YIELD = Column(
    "yield",
    _show_timestamped_share,
    only_if=_lacks_timestamps,
    legend="The yield is the share of the packets or probes sent that have a latency.",
)

RATE = (
    Column(
        "asked",
        lambda trial: _show_rate(trial.rate_pps) if trial.rate_pps else "max",
        only_if=_missed_its_rate,
    ),
    OFFERED,
)
LOAD = (
    Column("pattern", lambda trial: trial.pattern),
    *RATE,
    Column(
        "in bursts",
        lambda trial: _show_rate(trial.burst_rate_pps),
        only_if=lambda trial: trial.burst_rate_pps is not None,
        legend="'in bursts' is the rate that was offered within each burst.",
    ),
    Column(
        "KS",
        lambda trial: show_distance(trial.offered_distance),
        only_if=lambda trial: trial.offered_distance is not None,
        legend="KS is the Kolmogorov–Smirnov distance of the offered gaps from the schedule's.",
    ),
)
LATENCY = (
    # It follows from the corrected mean, and from the remark on the offset.
    Column(
        "raw mean", lambda trial: show_statistic(trial.raw_latency_ns, "mean"), is_dispensable=True
    ),
    Column("mean latency", _show_mean_latency),
    Column("p99", lambda trial: show_statistic(trial.latency_ns, "p99")),
    YIELD,
    LOST,
)
COUNTS = (SIZE, *RATE, Column("sent", lambda trial: f"{trial.packets.sent:,}"), LOST)
OFFSET = (
    *RATE,
    Column("offset (95 %)", lambda trial: show_estimate(trial.offset_ns)),
    NOISE,
    Column("step", lambda trial: _show_time(trial.granularity_ns)),
    Column("raw p99.9", lambda trial: show_statistic(trial.raw_latency_ns, "p99.9")),
    YIELD,
)


def flow_row(flow: FlowResult) -> Row:
    """A flow's counts and latency, as the columns of a summary."""
    row = flow.packets.model_dump(include={"sent", "lost", "corrupt", "duplicates", "reordered"})
    row |= {f"{name}_ns": supported(flow.latency_ns, name) for name in ("p50", "mean", "p99")}
    return row | {"corrected": flow.offset_ns is not None}
