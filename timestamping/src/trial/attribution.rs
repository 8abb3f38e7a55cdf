//! Puts together all that the tester could have added to each latency.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::Deserialize;

use super::Result;
use super::catch_up::{Arrival, CatchUp, Knot};
use super::flows::Flows;
use super::sample_file::SampleFile;
use super::stall_log::{StallLog, Unlogged};
use super::stalls::{self, Exposure, Stall, StampDelays};
use crate::statistics::Extent;

/// Less than this, or than one part in `TELLING` of a sample's excess over the median, does not
/// explain the sample.
const SHORTEST: i64 = 1_000_000;
const TELLING: i64 = 10;

/// How the samples were taken.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tester {
    pub stall_log: Option<PathBuf>,
    pub stamps: Exposure,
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
    /// Whether that would explain a telling part of it.
    pub is_touched: bool,
    pub(super) flow: Option<usize>,
}

pub(super) struct Attribution<'a> {
    tester: &'a Tester,
    stalls: Vec<Stall>,
    knots: Vec<Vec<Knot>>,
    unlogged: Option<Unlogged>,
    extent: Extent,
    median: i64,
}

impl<'a> Attribution<'a> {
    pub(super) fn new(tester: &'a Tester, extent: Extent, median: i64) -> Result<Attribution<'a>> {
        let log = tester.stall_log.as_ref().map(|path| StallLog::read(path, tester)).transpose()?;
        let StallLog { stalls, knots, unlogged } = log.unwrap_or_default();
        Ok(Attribution {
            tester,
            stalls: stalls::in_order(stalls),
            knots,
            unlogged,
            extent,
            median,
        })
    }

    /// One pass over the samples that have a latency.
    #[inline]
    pub(super) fn for_each(
        &self,
        file: &SampleFile,
        flows: &Flows,
        mut visit: impl FnMut(Attributed),
    ) -> Result<()> {
        let mut stamp_delays = StampDelays::new(&self.stalls, self.tester.stamps);
        let mut catch_up = CatchUp::new(&self.knots, flows.count().max(1));
        let mut rows = 0;
        file.for_each(|row| {
            let flow = flows.of(rows, row);
            rows += 1;
            let Some(latency) = row.latency() else { return };
            let most_wait = latency.saturating_sub(self.extent.min);
            let mut added = stamp_delays.of(row).min(most_wait);
            if let Some(catch_up) = &mut catch_up {
                let (queue, number) = self.tester.queue_and_number(row.packet());
                let (sent, received, least_wait) = (row.sent, row.received, most_wait - added);
                let arrival = Arrival { number, sent, received, most_wait, least_wait };
                added = added.saturating_add(catch_up.added_to(queue, flow.unwrap_or(0), arrival));
            }
            if let Some(unlogged) = self.unlogged.filter(|unlogged| row.received >= unlogged.since)
            {
                added = added.saturating_add(unlogged.longest);
            }
            if added > 0 && self.extent.is_in_nanoseconds {
                added = added.saturating_add(999) / 1_000 * 1_000;
            }
            let added = added.min(most_wait);
            let is_touched =
                added > SHORTEST && added > latency.saturating_sub(self.median) / TELLING;
            visit(Attributed { latency, added, is_touched, flow });
        })
    }
}
