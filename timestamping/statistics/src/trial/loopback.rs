//! The mean and the scatter of a loopback's latencies, without those that stalls have lengthened.

use gaplab_timestamping::Time;
use serde::Serialize;

use super::overview::Ranked;
use super::sample_file::CHUNK;
use super::{Result, SampleFile, TrialError};
use crate::{BatchMeans, Estimate, Tally};

/// Beyond this many central spreads from the median, a sample is a stall and no part of the offset.
const FENCE: u64 = 5;

#[derive(Debug, Serialize)]
pub struct Loopback {
    pub mean_ns: Estimate,
    pub noise_ns: f64,
    pub outliers: u64,
}

/// The tally of a file's latencies, with their number.
fn tally(file: &SampleFile, keeps: impl Fn(i64) -> bool) -> Result<(Tally, u64)> {
    let (mut tally, mut count, mut waiting) = (Tally::default(), 0, Vec::new());
    file.for_each(|row| {
        waiting.extend(row.latency().filter(|&latency| keeps(latency)));
        if waiting.len() == CHUNK as usize {
            tally.extend(&waiting);
            count += CHUNK;
            waiting.clear();
        }
    })?;
    tally.extend(&waiting);
    Ok((tally, count + waiting.len() as u64))
}

/// `step` is the timestamps'. None if the latencies are too few for an interval.
pub fn estimate_loopback(file: &SampleFile, step: Time) -> Result<Option<Loopback>> {
    let (all, count) = tally(file, |_| true)?;
    let mut ranked = Ranked::new([1, 5, 9].map(|tenths| (count * tenths).div_ceil(10)));
    all.finish_with(|latency, times| ranked.add(latency, times)).map_err(TrialError::Spill)?;
    let [low, median, high] = ranked.values;
    let spread = high.abs_diff(low).max(step.picos().unwrap_or(0).unsigned_abs());
    let is_central = |latency: i64| latency.abs_diff(median) <= spread.saturating_mul(FENCE);

    let (central, kept) = tally(file, is_central)?;
    let summary = central.finish().map_err(TrialError::Spill)?;
    let mut batches = BatchMeans::new(kept);
    file.for_each(|row| {
        if let Some(latency) = row.latency().filter(|&latency| is_central(latency)) {
            batches.add(latency);
        }
    })?;
    let found = batches.finish().zip(summary.and_then(|summary| summary.distribution.std));
    Ok(found.map(|(mean_ns, noise_ns)| Loopback { mean_ns, noise_ns, outliers: count - kept }))
}
