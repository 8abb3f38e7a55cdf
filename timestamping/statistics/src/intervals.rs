//! 95 % intervals for values that are correlated in time, from consecutive batches.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::summary::{PERCENTILES, WHOLE};
use crate::{PICOS_PER_NANO, Summary, TimeSeries, nanos};

/// Few and long, so that neighbouring batches are all but independent.
pub const BATCHES: usize = 10;
/// Student's t for 95 % and `BATCHES` − 1 degrees of freedom.
const COVERAGE: f64 = 2.262_157_162_798_205;

/// In nanoseconds. An end is None where the values are too few to bound it.
pub type Interval = [Option<f64>; 2];
/// Of the mean and of each percentile, by name.
pub type Intervals = BTreeMap<&'static str, Interval>;

/// Half the interval's width for the mean of all the batches.
pub fn uncertainty_of_mean(means: [f64; BATCHES]) -> f64 {
    let mean = means.iter().sum::<f64>() / BATCHES as f64;
    let squares: f64 = means.iter().map(|batch_mean| (batch_mean - mean).powi(2)).sum();
    COVERAGE * (squares / (BATCHES * (BATCHES - 1)) as f64).sqrt()
}

/// In nanoseconds, with half the width of the 95 % interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub uncertainty: f64,
}

/// The mean of a known number of values in picoseconds, which come in their order in time.
pub struct BatchMeans {
    lengths: [u64; BATCHES],
    sums: [i128; BATCHES],
    batch: usize,
    room: u64,
}

impl BatchMeans {
    pub fn new(count: u64) -> BatchMeans {
        let (length, longer) = (count / BATCHES as u64, count as usize % BATCHES);
        let lengths = std::array::from_fn(|batch| length + u64::from(batch < longer));
        BatchMeans { lengths, sums: [0; BATCHES], batch: 0, room: lengths[0] }
    }

    #[inline]
    pub fn add(&mut self, picos: i64) {
        if self.room == 0 {
            self.batch += 1;
            self.room = self.lengths[self.batch];
        }
        self.room -= 1;
        self.sums[self.batch] += i128::from(picos);
    }

    /// None for fewer values than batches.
    pub fn finish(&self) -> Option<Estimate> {
        let mean = |sum: i128, count: u64| sum as f64 / count as f64 / PICOS_PER_NANO;
        let means = std::array::from_fn(|batch| mean(self.sums[batch], self.lengths[batch]));
        (self.lengths[BATCHES - 1] > 0).then(|| Estimate {
            value: mean(self.sums.iter().sum(), self.lengths.iter().sum()),
            uncertainty: uncertainty_of_mean(means),
        })
    }
}

fn batch(index: u64, count: u64) -> usize {
    (index * BATCHES as u64 / count) as usize
}

fn batch_means(series: &TimeSeries) -> [f64; BATCHES] {
    let mut totals = [(0, 0); BATCHES];
    for (index, bucket) in series.buckets.iter().enumerate() {
        let (sum, count) = &mut totals[batch(index as u64, series.buckets.len() as u64)];
        *sum += bucket.sum;
        *count += bucket.count;
    }
    totals.map(|(sum, count)| sum as f64 / count as f64 / PICOS_PER_NANO)
}

/// Woodruff's method: how far the share of values above the percentile can be off, in ranks.
/// It is as for independent values, times how much more the batches' shares scatter than those would.
fn margin_in_ranks(series: &TimeSeries, percentile: i64, share: f64) -> f64 {
    let mut above = [0.0; BATCHES];
    let seen = if percentile >= series.floor {
        let peaks = series.peaks.iter().filter(|peak| peak.picos > percentile);
        peaks.for_each(|peak| above[batch(peak.index, series.count)] += 1.0);
        series.count
    } else {
        let seen = series.subsample.len() as u64;
        let high = (0..).zip(&series.subsample).filter(|(_, picos)| **picos > percentile);
        high.for_each(|(index, _)| above[batch(index, seen)] += 1.0);
        seen
    } as f64;
    let independent = |share: f64| COVERAGE * (share * (1.0 - share) / seen).sqrt();
    let scatter = uncertainty_of_mean(above.map(|count| count * BATCHES as f64 / seen));
    // With ties, fewer lie above than the percentile says; with none above, this is NaN.
    let inflation = scatter / independent(above.iter().sum::<f64>() / seen);
    series.count as f64 * independent(share) * inflation.max(1.0)
}

/// None for fewer values than batches, or for values in no order.
pub(crate) fn of(series: &TimeSeries, summary: &Summary) -> Option<Intervals> {
    if series.count < BATCHES as u64 {
        return None;
    }
    let (mean, margin) = (summary.distribution.mean, uncertainty_of_mean(batch_means(series)));
    let mut intervals = Intervals::from([("mean", [Some(mean - margin), Some(mean + margin)])]);
    for ((name, part), percentile) in PERCENTILES.into_iter().zip(summary.percentiles) {
        let share = part as f64 / WHOLE as f64;
        let (rank, margin) =
            (share * series.count as f64, margin_in_ranks(series, percentile, share));
        let around = |rank: f64| summary.histogram.around_rank(rank as u64, summary.is_thinned);
        let low = around((rank - margin).floor()).map(|(low, _)| nanos(low));
        let high = around((rank + margin).ceil() + 1.0).map(|(_, high)| nanos(high));
        intervals.insert(name, [low, high]);
    }
    Some(intervals)
}
