//! Self-similar traffic: many sources, each on and off for heavy-tailed times.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gaplab_timestamping::Time;
use rand::RngExt;
use rand_distr::Pareto;
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::pattern::pareto_with_mean;

const MAX_SOURCES: usize = 4_096;
/// A source sends this many frames in its mean time on.
const FRAMES_WHILE_ON: f64 = 8.0;

#[derive(Clone)]
pub(crate) struct Sources {
    /// Each source's next frame, and the end of its time on.
    due: BinaryHeap<Reverse<(Time, Time)>>,
    spacing: Time,
    /// Of the times on and off alike, so each source is on half the time.
    periods: Pareto<f64>,
    last: Time,
}

impl Sources {
    pub fn new(
        hurst: f64,
        count: usize,
        mean: Time,
        random: &mut Xoshiro256PlusPlus,
    ) -> Option<Sources> {
        if !(0.5 < hurst && hurst < 1.0 && (1..=MAX_SOURCES).contains(&count)) {
            return None;
        }
        let spacing = mean * count as u64 / 2;
        let periods = pareto_with_mean(FRAMES_WHILE_ON * spacing.nanos_f64(), 3.0 - 2.0 * hurst)?;
        let due = BinaryHeap::with_capacity(count);
        let mut sources = Sources { due, spacing, periods, last: Time::ZERO };
        for _ in 0..count {
            // Scattered over one mean cycle, so that they do not start as one.
            let cycle = 2.0 * FRAMES_WHILE_ON * spacing.nanos_f64();
            let start = Time::from_nanos_f64(cycle * random.random::<f64>());
            sources
                .due
                .push(Reverse((start, start + Time::from_nanos_f64(random.sample(periods)))));
        }
        sources.next_gap(random);
        Some(sources)
    }

    pub fn next_gap(&mut self, random: &mut Xoshiro256PlusPlus) -> Time {
        let mut first = self.due.peek_mut().expect("there is a source");
        let Reverse((now, mut on_until)) = *first;
        let mut next = now + self.spacing;
        while next > on_until {
            let [off, on] = [(); 2].map(|()| Time::from_nanos_f64(random.sample(self.periods)));
            (next, on_until) = (next + off, on_until + off + on);
        }
        *first = Reverse((next, on_until));
        now - std::mem::replace(&mut self.last, now)
    }
}
