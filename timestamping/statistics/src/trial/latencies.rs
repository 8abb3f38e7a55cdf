//! A trial's latencies: of all samples, of each flow, and without what the tester could have added.
//!
//! The first pass tallies them. The attribution needs their floor and median, so it is the second.

use std::path::PathBuf;

use gaplab_timestamping::Time;
use serde::{Deserialize, Serialize};

use super::attribution::{Attributed, Attribution, LatencyLevels};
use super::flows::Flows;
use super::overview::Overview;
use super::sample_file::SampleFile;
use super::{Result, Tester};
use crate::{BatchMeans, Distribution, Estimate, Histogram, LatencyStatistics, Selection};

/// The groups of the selection. Each flow has two more: as measured, and its least.
const LEAST: usize = 0;
const UNTOUCHED: usize = 1;
const FIRST_FLOW: usize = 2;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LatencyOptions {
    pub tester: Tester,
    /// Subtracted for `Latencies::latency`, and for nothing else.
    #[serde(rename = "offset_ns")]
    pub offset: Time,
    pub flows: u16,
    /// The file of all samples, if the latencies are those of probes.
    pub flows_named_in: Option<PathBuf>,
}

#[derive(Debug, Serialize)]
pub struct FlowLatencies {
    pub measured: Distribution,
    pub least: Distribution,
}

#[derive(Debug, Serialize)]
pub struct Latencies {
    pub latency: LatencyStatistics,
    pub measured: Distribution,
    /// Of each latency less the most that the tester could have added to it.
    pub least: Option<Distribution>,
    pub untouched: Option<Distribution>,
    pub mean: Option<Estimate>,
    /// How many count as the tail, and how many of those are touched: the tester could have
    /// lengthened them noticeably.
    pub slowest: u64,
    pub slowest_touched: u64,
    /// Empty for fewer than two.
    pub flows: Vec<Option<FlowLatencies>>,
    #[serde(skip)]
    pub histogram: Histogram,
}

/// How many samples there are of some kind, and how many of them are touched.
#[derive(Clone, Copy, Default)]
struct Share {
    all: u64,
    touched: u64,
}

/// None if no sample has a latency.
pub fn analyse_latencies(file: &SampleFile, options: &LatencyOptions) -> Result<Option<Latencies>> {
    let Some(overview) = Overview::of(file, options)? else {
        return Ok(None);
    };
    let Overview { levels: LatencyLevels { extent, .. }, slowest, tail_start, .. } = overview;
    let flows = Flows::new(options.flows.into(), file, options.flows_named_in.as_deref())?;
    let attribution = Attribution::new(&options.tester, overview.levels)?;

    let (mut mean, mut tied, mut above) = (None, Share::default(), Share::default());
    let groups = Selection::distributions(FIRST_FLOW + 2 * flows.count(), extent, |selection| {
        let mut batches = BatchMeans::new(extent.count);
        (tied, above) = Default::default();
        attribution.for_each(file, &flows, |sample| {
            let excess = sample.latency.abs_diff(extent.min);
            let least = excess - sample.added as u64;
            batches.add(sample.latency);
            selection.add(LEAST, least);
            if !sample.is_touched {
                selection.add(UNTOUCHED, excess);
            }
            if let Some(flow) = sample.flow {
                selection.add(FIRST_FLOW + 2 * flow, excess);
                selection.add(FIRST_FLOW + 2 * flow + 1, least);
            }
            if sample.latency >= tail_start {
                let share = if sample.latency > tail_start { &mut above } else { &mut tied };
                share.all += 1;
                share.touched += u64::from(sample.is_touched);
            }
        })?;
        mean = batches.finish();
        Ok(())
    })?;

    // Of the samples that tie for the tail's last places, a fair share is touched.
    let tied_touched =
        u128::from(tied.touched) * u128::from(slowest - above.all) / u128::from(tied.all);
    let flow = |pair: &[Option<_>]| Some(FlowLatencies { measured: pair[0]?, least: pair[1]? });
    Ok(Some(Latencies {
        latency: overview.statistics,
        measured: overview.measured,
        least: groups[LEAST],
        untouched: groups[UNTOUCHED],
        mean,
        slowest,
        slowest_touched: above.touched + tied_touched as u64,
        flows: groups[FIRST_FLOW..].chunks(2).map(flow).collect(),
        histogram: overview.histogram,
    }))
}

/// Gives out what `analyse_latencies` makes of each latency, in order of arrival.
pub fn attribute_each(
    file: &SampleFile,
    options: &LatencyOptions,
    visit: impl FnMut(Attributed),
) -> Result<()> {
    let Some(overview) = Overview::of(file, options)? else { return Ok(()) };
    let flows = Flows::new(options.flows.into(), file, options.flows_named_in.as_deref())?;
    Attribution::new(&options.tester, overview.levels)?.for_each(file, &flows, visit)
}
