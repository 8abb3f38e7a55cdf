//! The first pass over a trial's samples: their statistics, and the levels that the second needs.

use gaplab_timestamping::Time;

use super::attribution::LatencyLevels;
use super::sample_file::SampleFile;
use super::{LatencyOptions, Result, TrialError};
use crate::latency::LatencyTracker;
use crate::{Distribution, Extent, Histogram, LatencyStatistics};

const SLOWEST_ONE_IN: u64 = 1_000;
const FEWEST_SLOWEST: u64 = 5;
/// So many latencies stay in the first-level cache from one loop over them to the next.
const BLOCK: usize = 512;

/// Finds the values of some ranks while a tally gives out its own, ascending.
pub(super) struct Ranked<const N: usize> {
    ranks: [u64; N],
    pub values: [i64; N],
    passed: u64,
}

impl<const N: usize> Ranked<N> {
    pub(super) fn new(ranks: [u64; N]) -> Ranked<N> {
        Ranked { ranks, values: [0; N], passed: 0 }
    }

    pub(super) fn add(&mut self, value: i64, count: u64) {
        for (found, rank) in self.values.iter_mut().zip(self.ranks) {
            if self.passed < rank {
                *found = value;
            }
        }
        self.passed += count;
    }
}

pub(super) struct Overview {
    /// These two are less the offset, and the others as measured.
    pub statistics: LatencyStatistics,
    pub histogram: Histogram,
    pub measured: Distribution,
    pub levels: LatencyLevels,
    pub slowest: u64,
    /// The lowest latency among the slowest.
    pub tail_start: i64,
}

/// Gives the tracker every latency less the `offset`, and returns their number.
fn track(
    file: &SampleFile,
    offset: i64,
    has_one_queue: bool,
    tracker: &mut LatencyTracker,
) -> Result<u64> {
    let (mut latencies, mut arrivals, mut packets) = ([0; BLOCK], [0; BLOCK], [0; BLOCK]);
    let mut count = 0;
    file.for_each_block(BLOCK, |rows| {
        let mut filled = 0;
        for row in rows {
            if let Some(latency) = row.latency() {
                latencies[filled] = latency.saturating_sub(offset);
                (arrivals[filled], packets[filled]) = (row.received, row.packet());
                filled += 1;
            }
        }
        count += filled as u64;
        // Neighbouring numbers of several queues were not sent one after the other.
        if !has_one_queue {
            let time_of = |place: usize| Time::from_picos(arrivals[place]);
            return tracker.extend_apart(&latencies[..filled], time_of);
        }
        let mut start = 0;
        for run in packets[..filled].chunk_by(|a, b| a + 1 == *b) {
            let time_of = |place: usize| Time::from_picos(arrivals[start + place]);
            tracker.extend(run[0], &latencies[start..][..run.len()], time_of);
            start += run.len();
        }
    })?;
    Ok(count)
}

impl Overview {
    /// None if no sample has a latency.
    pub(super) fn of(file: &SampleFile, options: &LatencyOptions) -> Result<Option<Overview>> {
        let (offset, mut tracker) =
            (options.offset.picos().unwrap_or(0), LatencyTracker::new(false));
        let count = track(file, offset, options.tester.queues.get() == 1, &mut tracker)?;
        let slowest = (count / SLOWEST_ONE_IN).max(FEWEST_SLOWEST).min(count);
        let mut ranked =
            Ranked::new([1, count.div_ceil(10), count.div_ceil(2), count - slowest + 1, count]);
        let mut is_in_nanoseconds = true;
        let report = tracker.finish(None, |latency, times| {
            ranked.add(latency, times);
            is_in_nanoseconds &= latency.abs_diff(ranked.values[0]) % 1_000 == 0;
        });
        let Some(report) = report.map_err(TrialError::Spill)? else { return Ok(None) };
        let [lowest, .., highest] = ranked.values;
        // The subtraction has saturated, so adding the offset again would not undo it.
        if offset != 0 && (lowest == i64::MIN || highest == i64::MAX) {
            return Err(TrialError::Damaged(file.path.to_owned(), "samples"));
        }
        let [min, p10, median, tail_start, max] = ranked.values.map(|value| value + offset);
        Ok(Some(Overview {
            statistics: report.statistics,
            measured: report.latency.summary.distribution_plus(offset),
            histogram: report.latency.summary.histogram,
            levels: LatencyLevels {
                extent: Extent { count, min, max, is_in_nanoseconds },
                p10,
                median,
            },
            slowest,
            tail_start,
        }))
    }
}
