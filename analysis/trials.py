"""A trial's statistics, from its stored samples."""

from ..schema.trial import Estimate, Trial
from .intervals import mean_of
from .runs import Run
from .stalls import tail_of


def add_statistics(run: Run, trial: Trial, offset: Estimate | None) -> None:
    survey = run.survey(trial)
    if not (series := survey.series):
        return
    trial.rate_error, trial.gaps_ns = series.rate_error, series.gaps_ns
    if series.fit:
        trial.mse_ns2, trial.micro_bursts = series.fit.mse_ns2, series.fit.micro_bursts
        trial.gap_error_ns = series.fit.gap_error_ns
    if expected := run.expected(trial):
        trial.distance = survey.distance_from(expected)
    if not series.latency_ns:
        return
    trial.raw_latency_ns, trial.offset_ns = series.latency_ns, offset
    mean = mean_of(run.raw_latencies_ns(trial))
    if offset:
        series = run.survey(trial, offset.value).series or series
        mean = mean and mean.less(offset)
    trial.latency_ns, trial.mean_latency_ns = series.latency_ns, mean
    trial.negative_latencies = series.negative_latencies
    trial.tail = tail_of(run, trial, offset.value if offset else 0)
    if series.negative_latencies:
        trial.notes.append(f"{series.negative_latencies:,} latencies are negative, and kept.")
