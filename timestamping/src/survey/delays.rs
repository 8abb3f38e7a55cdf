//! Latencies, and their variation from one packet to the next as RFC 3393 defines it.

use std::io;

use super::Quantities;
use crate::Time;
use crate::statistics::{Tally, Track};

pub(super) struct Delays {
    pub latency: Track,
    variation: Tally,
    /// The place in the sender's order, and the latency.
    previous: Option<(u64, i64)>,
}

impl Delays {
    pub(super) fn new(keeps_samples: bool) -> Delays {
        Delays { latency: Track::new(keeps_samples), variation: Tally::default(), previous: None }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, place: u64, time: Time, picos: i64) {
        self.latency.add(time, picos);
        match self.previous.replace((place, picos)) {
            Some((before, earlier)) if before + 1 == place => {
                self.variation.add(picos.saturating_sub(earlier));
            }
            _ => {}
        }
    }

    pub(super) fn finish(self, step: Time, into: &mut Quantities) -> io::Result<()> {
        into.extend(self.latency.finish(step)?.map(|found| ("latency", found)));
        into.extend(self.variation.finish()?.map(|found| ("ipdv", found.into())));
        Ok(())
    }
}
