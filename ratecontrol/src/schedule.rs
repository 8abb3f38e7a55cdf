//! The schedule: each frame's intended departure, as an absolute time so that nothing drifts.

use gaplab_timestamping::{Intended, Time};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pattern::{Gaps, Pattern};

const RATES: std::ops::RangeInclusive<f64> = 1e-3..=1e10;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Load {
    pub pattern: Pattern,
    pub rate_pps: f64,
    pub seed: u64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LoadError {
    #[error("A rate of {0} packets a second is out of range: give 0.001pps to 10Gpps.")]
    Rate(f64),
    #[error("The pattern's parameters are out of range: see the manual's table of patterns.")]
    Pattern,
    #[error("There are too many flows, or none: give 1 to {}.", crate::MAX_FLOWS)]
    Flows,
}

/// Fails for a rate that no schedule can have.
pub fn mean_gap(rate_pps: f64) -> Result<Time, LoadError> {
    if !RATES.contains(&rate_pps) {
        return Err(LoadError::Rate(rate_pps));
    }
    Ok(Time::from_nanos_f64(1e9 / rate_pps))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Departure {
    /// From the first frame's departure.
    pub at: Time,
    /// From the previous frame's departure.
    pub gap: Time,
}

#[derive(Clone)]
pub struct Schedule {
    gaps: Gaps,
    mean_gap: Time,
    wire_time: Time,
    /// When the pattern wants the next frame, which may be before the wire is free.
    wanted: Time,
    upcoming: Departure,
}

impl Schedule {
    /// Frames that would overlap queue, each taking `wire_time`.
    pub fn new(load: &Load, wire_time: Time) -> Result<Schedule, LoadError> {
        let mean_gap = mean_gap(load.rate_pps)?;
        Ok(Schedule {
            gaps: Gaps::new(&load.pattern, mean_gap, wire_time, load.seed)
                .ok_or(LoadError::Pattern)?,
            mean_gap,
            wire_time,
            wanted: Time::ZERO,
            upcoming: Departure { at: Time::ZERO, gap: Time::ZERO },
        })
    }

    pub fn mean_gap(&self) -> Time {
        self.mean_gap
    }

    #[inline]
    pub fn upcoming(&self) -> Departure {
        self.upcoming
    }

    /// Returns the upcoming departure, and moves on.
    #[inline(always)]
    pub fn advance(&mut self) -> Departure {
        let current = self.upcoming;
        self.wanted += self.gaps.next();
        let at = self.wanted.max(current.at + self.wire_time);
        self.upcoming = Departure { at, gap: at - current.at };
        current
    }
}

/// A schedule, rebuilt to compare a capture with it.
pub enum Intention {
    Even { gap: Time, exact: bool },
    Replayed { schedule: Box<Schedule>, position: u64 },
}

impl Intention {
    /// Without its seed, only a random pattern's mean is known. The same goes for any
    /// pattern but CBR if the packets have no sequence numbers.
    pub fn new(
        load: &Load,
        wire_time: Time,
        seed_known: bool,
        is_numbered: bool,
    ) -> Result<Intention, LoadError> {
        let schedule = Schedule::new(load, wire_time)?;
        let even = load.pattern == Pattern::Cbr;
        Ok(if even || !is_numbered || (load.pattern.is_random() && !seed_known) {
            Intention::Even { gap: schedule.mean_gap, exact: even }
        } else {
            Intention::Replayed { schedule: Box::new(schedule), position: 0 }
        })
    }
}

impl Intended for Intention {
    #[inline]
    fn due(&mut self, sequence: u64) -> Time {
        match self {
            Intention::Even { gap, .. } => *gap * sequence,
            Intention::Replayed { schedule, position } => {
                while *position < sequence {
                    schedule.advance();
                    *position += 1;
                }
                schedule.upcoming.at
            }
        }
    }

    fn draw_gaps(&mut self, gaps: &mut [Time]) {
        match self {
            Intention::Even { gap, .. } => gaps.fill(*gap),
            Intention::Replayed { schedule, position } => {
                for gap in gaps.iter_mut() {
                    schedule.advance();
                    *gap = schedule.upcoming.gap;
                }
                *position += gaps.len() as u64;
            }
        }
    }

    #[inline]
    fn is_exact(&self) -> bool {
        !matches!(self, Intention::Even { exact: false, .. })
    }

    fn mean_gap(&self) -> Time {
        match self {
            Intention::Even { gap, .. } => *gap,
            Intention::Replayed { schedule, .. } => schedule.mean_gap,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(pattern: Pattern, rate_pps: f64, wire_ns: i64) -> Schedule {
        Schedule::new(&Load { pattern, rate_pps, seed: 1 }, Time::from_nanos(wire_ns)).unwrap()
    }

    #[test]
    fn fractions_of_a_nanosecond_are_carried() {
        let mut schedule = schedule(Pattern::Cbr, 3e6, 0);
        for _ in 0..3_000_000 {
            schedule.advance();
        }
        assert!((schedule.upcoming().at - Time::from_seconds(1)).abs() < Time::from_picos(2));
    }

    #[test]
    fn overlapping_frames_queue_and_the_rate_holds() {
        let (mut free, mut queued) =
            (schedule(Pattern::Poisson, 1e7, 0), schedule(Pattern::Poisson, 1e7, 67));
        let mut back_to_back = 0;
        for _ in 0..100_000 {
            free.advance();
            queued.advance();
            assert!(queued.upcoming().gap >= Time::from_nanos(67));
            back_to_back += u32::from(queued.upcoming().gap == Time::from_nanos(67));
        }
        // In an M/D/1 queue, the share that waits is the load.
        assert!((66_000..68_000).contains(&back_to_back), "{back_to_back}");
        assert!(queued.upcoming().at - free.upcoming().at < Time::from_micros(2));
    }

    #[test]
    fn stored_seeds_keep_their_meaning() {
        let mut schedule = schedule(Pattern::Poisson, 1e6, 0);
        let times: Vec<_> = (0..4).map(|_| schedule.advance().at.nanos()).collect();
        assert_eq!(times, [0, 1_096, 2_226, 2_588]);
    }

    #[test]
    fn absurd_rates_are_refused() {
        for rate_pps in [0.0, -1.0, f64::NAN, f64::INFINITY] {
            let load = Load { pattern: Pattern::Cbr, rate_pps, seed: 0 };
            assert!(Schedule::new(&load, Time::ZERO).is_err());
        }
    }
}
