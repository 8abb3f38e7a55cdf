//! Latencies, and their variation from one packet to the next as RFC 3393 defines it.

use std::{io, thread};

use gaplab_timestamping::Time;

use super::Quantities;
use crate::{Tally, Track};

pub(super) struct Delays {
    pub latency: Track,
    variation: Tally,
    /// The place in the sender's order that would come next, and the latency before it.
    previous: Option<(u64, i64)>,
    steps: Vec<i64>,
}

impl Delays {
    pub(super) fn new(keeps_samples: bool) -> Delays {
        let latency = Track::new(keeps_samples);
        Delays { latency, variation: Tally::default(), previous: None, steps: Vec::new() }
    }

    /// The latencies of packets that were sent one after the other, from place `first` on.
    pub(super) fn extend(&mut self, first: u64, values: &[i64], time_of: impl Fn(usize) -> Time) {
        let Some(&last) = values.last() else { return };
        self.latency.extend(values, time_of);
        let before = self.previous.replace((first + values.len() as u64, last));
        let before = before.filter(|&(next, _)| next == first);
        self.steps.clear();
        self.steps.extend(before.map(|(_, earlier)| values[0].wrapping_sub(earlier)));
        self.steps.extend(values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])));
        self.variation.extend(&self.steps);
    }

    /// One latency out of its turn, with those of the packets sent before and after it.
    pub(super) fn add_late(&mut self, value: i64, [before, after]: [Option<i64>; 2], time: Time) {
        self.latency.extend(&[value], |_| time);
        self.steps.clear();
        self.steps.extend(before.map(|earlier| value.wrapping_sub(earlier)));
        self.steps.extend(after.map(|later| later.wrapping_sub(value)));
        self.variation.extend(&self.steps);
    }

    /// The packet before place `next` had this latency.
    pub(super) fn continue_from(&mut self, next: u64, value: i64) {
        self.previous = Some((next, value));
    }

    pub(super) fn finish(self, step: Option<Time>, into: &mut Quantities) -> io::Result<()> {
        let (latency, variation) = thread::scope(|scope| {
            let variation = scope.spawn(|| self.variation.finish());
            (self.latency.finish(step), variation.join().expect("a summary does not panic"))
        });
        into.extend(latency?.map(|found| ("latency", found)));
        into.extend(variation?.map(|found| ("ipdv", found.into())));
        Ok(())
    }
}
