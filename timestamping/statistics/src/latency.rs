//! The figures of latency, for a trial, a capture and a pair of taps alike.
//!
//! A new figure is a field of `LatencyStatistics` here, and the same field in `schema/statistics.py`.
//! One that depends on the order of the packets is gathered in `LatencyTracker::extend`.

use std::{io, thread};

use gaplab_timestamping::Time;
use serde::Serialize;

use crate::{Distribution, Intervals, Quantities, Quantity, Tally, TimeSeries};

/// The names are those of the results' JSON. Any offset has been subtracted.
#[derive(Debug, Serialize)]
pub struct LatencyStatistics {
    pub latency_ns: Distribution,
    pub negative_latencies: u64,
    pub latency_intervals_ns: Option<Intervals>,
    /// RFC 3393: each latency less that of the packet sent before it.
    pub ipdv_ns: Option<Distribution>,
}

pub(crate) struct LatencyReport {
    pub statistics: LatencyStatistics,
    pub latency: Quantity,
    pub ipdv: Option<Quantity>,
}

impl LatencyReport {
    /// Hands over the histograms and time series, from which figures are drawn.
    pub(crate) fn add_to(self, quantities: &mut Quantities) -> LatencyStatistics {
        quantities.insert("latency", self.latency);
        quantities.extend(self.ipdv.map(|ipdv| ("ipdv", ipdv)));
        self.statistics
    }
}

#[derive(Clone, Copy)]
struct Previous {
    /// The place in the sender's order of the packet that follows it.
    next: u64,
    latency: i64,
}

/// Takes latencies in picoseconds. `time_of` gives the time at a place among them.
pub(crate) struct LatencyTracker {
    latency: TimeSeries,
    ipdv: Tally,
    previous: Option<Previous>,
    differences: Vec<i64>,
}

impl LatencyTracker {
    pub(crate) fn new(keeps_samples: bool) -> LatencyTracker {
        let latency = TimeSeries::new(keeps_samples);
        LatencyTracker { latency, ipdv: Tally::default(), previous: None, differences: Vec::new() }
    }

    /// Of packets that were sent one after the other, from place `first` on.
    pub(crate) fn extend(&mut self, first: u64, values: &[i64], time_of: impl Fn(usize) -> Time) {
        let Some(&last) = values.last() else { return };
        self.latency.extend(values, time_of);
        self.differences.clear();
        if let Some(previous) = self.previous.filter(|previous| previous.next == first) {
            self.differences.push(values[0].wrapping_sub(previous.latency));
        }
        self.differences.extend(values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])));
        self.ipdv.extend(&self.differences);
        self.continue_from(first + values.len() as u64, last);
    }

    /// Of packets that are in order of time, but were not sent one after the other.
    pub(crate) fn extend_apart(&mut self, values: &[i64], time_of: impl Fn(usize) -> Time) {
        self.latency.extend(values, time_of);
    }

    /// One latency out of its turn, with those of the packets sent before and after it.
    pub(crate) fn add_late(&mut self, value: i64, [before, after]: [Option<i64>; 2], time: Time) {
        self.latency.extend(&[value], |_| time);
        self.differences.clear();
        self.differences.extend(before.map(|earlier| value.wrapping_sub(earlier)));
        self.differences.extend(after.map(|later| later.wrapping_sub(value)));
        self.ipdv.extend(&self.differences);
    }

    /// A histogram's row, whose packets have no order.
    pub(crate) fn add_many(&mut self, value: i64, count: u64) {
        self.latency.add_many(value, count);
    }

    /// The packet before place `next` had this latency.
    pub(crate) fn continue_from(&mut self, next: u64, latency: i64) {
        self.previous = Some(Previous { next, latency });
    }

    /// None without latencies. `step` and `visit` are as for a `TimeSeries`.
    pub(crate) fn finish(
        self,
        step: Option<Time>,
        visit: impl FnMut(i64, u64),
    ) -> io::Result<Option<LatencyReport>> {
        let (latency, ipdv) = thread::scope(|scope| {
            let ipdv = scope.spawn(|| self.ipdv.finish());
            (self.latency.finish_with(step, visit), ipdv.join().expect("a summary does not panic"))
        });
        let (Some(latency), ipdv) = (latency?, ipdv?) else { return Ok(None) };
        let statistics = LatencyStatistics {
            latency_ns: latency.summary.distribution,
            negative_latencies: latency.summary.negative,
            latency_intervals_ns: latency.intervals.clone(),
            ipdv_ns: ipdv.as_ref().map(|ipdv| ipdv.distribution),
        };
        Ok(Some(LatencyReport { statistics, latency, ipdv: ipdv.map(Quantity::from) }))
    }
}
