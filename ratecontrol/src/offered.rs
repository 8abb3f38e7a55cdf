//! Compares the gaps that a sender really made with those of its schedule.

use gaplab_timestamping::Time;
use schemars::JsonSchema;
use serde::Serialize;

/// Each doubling of a gap has 2⁷ bins, so that none is wider than 0.8 %.
const BIN_BITS: u32 = 7;
/// Enough for any number of nanoseconds.
const BINS: usize = 64 << BIN_BITS;
/// A gap within a hundredth of the intended one counts as kept. Else the least jitter would put a
/// pattern with many equal gaps at a great distance.
const KEPT_WITHIN_ONE_IN: i64 = 100;

/// The Kolmogorov–Smirnov distance between the intended gaps and the actual ones.
#[derive(Clone, Debug)]
pub struct GapDistance {
    /// For each bin, its actual gaps less its intended ones.
    surplus: Box<[i64]>,
    gaps: u64,
}

impl Default for GapDistance {
    fn default() -> GapDistance {
        let mut surplus: Box<[i64]> = vec![1; BINS].into();
        // Written once, so that the hot loop meets no page fault.
        std::hint::black_box(&mut surplus).fill(0);
        GapDistance { surplus, gaps: 0 }
    }
}

#[inline]
fn bin_of(nanos: i64) -> usize {
    let nanos = nanos.max(0) as u64;
    let shift = (nanos >> BIN_BITS).checked_ilog2().unwrap_or(0);
    ((u64::from(shift) << BIN_BITS) + (nanos >> shift)) as usize
}

impl GapDistance {
    #[inline]
    pub fn add(&mut self, intended: Time, actual: Time) {
        let (intended, actual) = (intended.nanos(), actual.nanos());
        self.gaps += 1;
        if (actual - intended).abs() > (intended / KEPT_WITHIN_ONE_IN).max(1) {
            self.surplus[bin_of(actual)] += 1;
            self.surplus[bin_of(intended)] -= 1;
        }
    }

    pub fn distance(&self) -> Option<f64> {
        let (mut so_far, mut largest) = (0, 0);
        for surplus in &self.surplus {
            so_far += surplus;
            largest = largest.max(so_far.abs());
        }
        (self.gaps > 0).then(|| largest as f64 / self.gaps as f64)
    }

    pub fn merged(mut self, other: GapDistance) -> GapDistance {
        for (ours, theirs) in self.surplus.iter_mut().zip(&other.surplus) {
            *ours += theirs;
        }
        GapDistance { gaps: self.gaps + other.gaps, ..self }
    }
}

/// The gaps inside bursts, and how long they were meant to be and really were in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct BurstGaps {
    pub gaps: u64,
    pub intended_ns: Time,
    pub actual_ns: Time,
}

impl BurstGaps {
    #[inline]
    pub fn add(&mut self, intended: Time, actual: Time) {
        *self = self.merged(BurstGaps { gaps: 1, intended_ns: intended, actual_ns: actual });
    }

    #[inline]
    pub fn merged(self, other: BurstGaps) -> BurstGaps {
        BurstGaps {
            gaps: self.gaps + other.gaps,
            intended_ns: self.intended_ns + other.intended_ns,
            actual_ns: self.actual_ns + other.actual_ns,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Load, Pattern, Schedule};

    fn distance_of(actual: impl Fn(Time) -> Time) -> f64 {
        let load = Load { pattern: Pattern::Poisson, rate_pps: 1e5, seed: 1 };
        let mut schedule = Schedule::new(&load, Time::ZERO).unwrap();
        let mut distance = GapDistance::default();
        for _ in 0..100_000 {
            schedule.advance();
            distance.add(schedule.upcoming().gap, actual(schedule.upcoming().gap));
        }
        distance.distance().unwrap()
    }

    #[test]
    fn a_shortest_gap_shows_as_the_share_of_gaps_below_it() {
        let found = distance_of(|gap| gap.max(Time::from_nanos(3_300)));
        assert!((found - (1.0 - (-0.33f64).exp())).abs() < 0.005, "{found}");
        assert_eq!(distance_of(|gap| gap), 0.0);
    }

    #[test]
    fn even_gaps_are_far_from_exponential_ones() {
        let found = distance_of(|_| Time::from_micros(10));
        assert!((found - (1.0 - (-1f64).exp())).abs() < 0.01, "{found}");
    }

    #[test]
    fn bins_rise_with_the_gap_and_hold_the_longest() {
        assert!((0..100_000).all(|nanos| bin_of(nanos + 1) - bin_of(nanos) <= 1));
        assert!(bin_of(i64::MAX) < BINS);
    }
}
