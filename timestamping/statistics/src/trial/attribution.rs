//! Puts together all that the tester could have added to each latency.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::Deserialize;

use super::Result;
use super::catch_up::{Arrival, CatchUp, LatenessPoint};
use super::flows::Flows;
use super::sample_file::SampleFile;
use super::stall_log::StallLog;
use super::stalls::{self, Stall, StallExposure, TimestampDelays};
use crate::Extent;

/// A sample is touched if the tester could have added more than `SHORTEST` to it, and more than one
/// part in `NOTICEABLE` of its excess over the median.
const SHORTEST: i64 = 1_000_000;
const NOTICEABLE: i64 = 10;

/// How the samples were taken.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tester {
    pub stall_log: Option<PathBuf>,
    pub stamps: StallExposure,
    /// The date from which the samples' times count.
    pub epoch_ns: i64,
    /// The sender's.
    pub queues: NonZeroUsize,
}

impl Tester {
    #[inline]
    pub(super) fn queue_and_number(&self, packet: u64) -> (usize, i64) {
        match self.queues.get() as u64 {
            1 => (0, packet as i64),
            queues => ((packet % queues) as usize, (packet / queues) as i64),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Attributed {
    pub latency: i64,
    /// The most that the tester could have added. It never takes a latency below the lowest.
    pub added: i64,
    /// Whether that would explain a noticeable part of it.
    pub is_touched: bool,
    pub(super) flow: Option<usize>,
}

/// What the attribution must know of all the latencies.
#[derive(Clone, Copy)]
pub(super) struct LatencyLevels {
    pub extent: Extent,
    pub p10: i64,
    pub median: i64,
}

impl LatencyLevels {
    /// Up to this latency, a packet counts as having met an empty device. The lowest latency will
    /// not do, since it is an outlier of the noise, and every packet would seem to have waited.
    /// Nor will a low percentile alone, which under a heavy load is a real wait.
    fn of_empty_device(&self) -> i64 {
        let lowest = self.extent.min;
        self.p10.min(lowest.saturating_add(lowest.max(0) / 2))
    }
}

pub(super) struct Attribution<'a> {
    tester: &'a Tester,
    stalls: Vec<Stall>,
    points: Vec<Vec<LatenessPoint>>,
    levels: LatencyLevels,
}

impl<'a> Attribution<'a> {
    pub(super) fn new(tester: &'a Tester, levels: LatencyLevels) -> Result<Attribution<'a>> {
        let log = tester.stall_log.as_ref().map(|path| StallLog::read(path, tester)).transpose()?;
        let StallLog { stalls, points } = log.unwrap_or_default();
        Ok(Attribution { tester, stalls: stalls::in_order(stalls), points, levels })
    }

    /// One pass over the samples that have a latency.
    #[inline]
    pub(super) fn for_each(
        &self,
        file: &SampleFile,
        flows: &Flows,
        mut visit: impl FnMut(Attributed),
    ) -> Result<()> {
        let mut timestamp_delays = TimestampDelays::new(&self.stalls, self.tester.stamps);
        let mut catch_up = CatchUp::new(&self.points, flows.count().max(1));
        let (LatencyLevels { extent, median, .. }, mut rows) = (self.levels, 0);
        let when_empty = self.levels.of_empty_device();
        file.for_each(|row| {
            let flow = flows.of(rows, row);
            rows += 1;
            let Some(latency) = row.latency() else { return };
            let excess = latency.saturating_sub(extent.min);
            let mut added = timestamp_delays.of(row).min(excess);
            if let Some(catch_up) = &mut catch_up {
                let (queue, number) = self.tester.queue_and_number(row.packet());
                let most_wait = latency.saturating_sub(when_empty).max(0);
                let (sent, received, least_wait) = (row.sent, row.received, excess - added);
                let arrival = Arrival { number, sent, received, most_wait, least_wait };
                added = added.saturating_add(catch_up.added_to(queue, flow.unwrap_or(0), arrival));
            }
            if added > 0 && extent.is_in_nanoseconds {
                added = added.saturating_add(999) / 1_000 * 1_000;
            }
            let added = added.min(excess);
            let is_touched =
                added > SHORTEST && added > latency.saturating_sub(median) / NOTICEABLE;
            visit(Attributed { latency, added, is_touched, flow });
        })
    }
}
