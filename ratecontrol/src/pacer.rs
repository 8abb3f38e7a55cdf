//! Software pacing: a deadline for each frame, with a bounded catch-up after a stall.

use gaplab_timestamping::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Departure, Pattern};

/// A spin loop always overshoots by part of a clock reading. That is no debt.
const OVERSHOOT: Time = Time::from_nanos(100);
const INSTALMENT: f64 = 0.125;
const LEAST_INSTALMENT_NS: f64 = 400.0;

/// A delay of over `after_ns` is paid off with a smaller share of each gap, to spare the device.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LongDelay {
    pub after_ns: Time,
    pub catch_up: f64,
}

#[derive(Clone, Copy)]
pub struct Pacer {
    /// The share of a gap that catching up may take from it.
    catch_up: f64,
    long_delay: LongDelay,
    is_gentle: bool,
    /// How far behind the schedule the last frame left.
    pub debt: Time,
}

impl Pacer {
    /// Uneven gaps make small debts all the time, which must not linger. And whoever allows half
    /// of each gap cares more for the rate than for evenness.
    pub fn new(catch_up: f64, long_delay: Option<LongDelay>, pattern: &Pattern) -> Pacer {
        Pacer {
            catch_up,
            long_delay: long_delay.unwrap_or(LongDelay { after_ns: Time::NEVER, catch_up }),
            is_gentle: *pattern == Pattern::Cbr && catch_up < 0.5,
            debt: Time::ZERO,
        }
    }

    /// When to send the frame that is due at `departure`.
    #[inline]
    pub fn deadline(&self, departure: Departure) -> Time {
        if self.debt == Time::ZERO {
            return departure.at;
        }
        let long = self.long_delay;
        let share = if self.debt > long.after_ns { long.catch_up } else { self.catch_up };
        let most = departure.gap.nanos_f64() * share;
        // Paying a stall off at once would make a second gap as wrong as the first.
        let gently = (self.debt.nanos_f64() * INSTALMENT).max(LEAST_INSTALMENT_NS);
        let repaid = Time::from_nanos_f64(if self.is_gentle { most.min(gently) } else { most });
        departure.at + (self.debt - repaid).max(Time::ZERO)
    }

    /// Takes note that the frame with this `deadline` left at `actual`.
    /// Returns whether its gap was shortened to pay off a delay.
    #[inline]
    pub fn departed(&mut self, departure: Departure, deadline: Time, actual: Time) -> bool {
        let debt = if actual - deadline > OVERSHOOT { actual } else { deadline } - departure.at;
        let debt = debt.max(Time::ZERO);
        debt < std::mem::replace(&mut self.debt, debt)
    }
}

/// How well a sender kept to its schedule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Punctuality {
    /// From the first departure to the last, as the schedule had them.
    pub intended_ns: Time,
    /// Frames that left later than the limit.
    pub late: u64,
    pub max_lateness_ns: Time,
    /// Gaps that were shortened to pay off a delay.
    pub caught_up: u64,
    /// The first frame and the last.
    #[serde(skip)]
    ends: Option<[Sent; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Sent {
    due: Time,
    actual: Time,
}

impl Punctuality {
    #[inline]
    pub fn add(&mut self, due: Time, actual: Time, late_frames: u64) {
        self.late += late_frames;
        self.max_lateness_ns = self.max_lateness_ns.max(actual - due);
        let [first, last] = self.ends.get_or_insert([Sent { due, actual }; 2]);
        *last = Sent { due, actual };
        self.intended_ns = due - first.due;
    }

    /// From the first departure to the last, as they happened.
    pub fn elapsed(&self) -> Time {
        self.ends.map_or(Time::ZERO, |[first, last]| last.actual - first.actual)
    }

    /// For two senders that shared one schedule.
    pub fn merged(self, other: Punctuality) -> Punctuality {
        let both = self.ends.zip(other.ends).map(|([a, b], [c, d])| [a.min(c), b.max(d)]);
        let ends = both.or(self.ends).or(other.ends);
        Punctuality {
            intended_ns: ends.map_or(Time::ZERO, |[first, last]| last.due - first.due),
            late: self.late + other.late,
            max_lateness_ns: self.max_lateness_ns.max(other.max_lateness_ns),
            caught_up: self.caught_up + other.caught_up,
            ends,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Load, Schedule};

    /// Departure times under a clock that `reading` models: the first reading at or after a time.
    /// Also counts the gaps that were shortened.
    fn pace(rate_pps: f64, count: usize, reading: impl Fn(Time) -> Time) -> (Vec<Time>, u32) {
        let load = Load { pattern: Pattern::Cbr, rate_pps, seed: 0 };
        let mut schedule = Schedule::new(&load, Time::ZERO).unwrap();
        let (mut pacer, mut now, mut caught_up) =
            (Pacer::new(0.1, None, &load.pattern), Time::ZERO, 0);
        let times = (0..count).map(|_| {
            let departure = schedule.advance();
            let deadline = pacer.deadline(departure);
            now = reading(now.max(deadline));
            caught_up += u32::from(pacer.departed(departure, deadline, now));
            now
        });
        (times.collect(), caught_up)
    }

    #[test]
    fn catch_up_is_bounded_counted_and_forgives_nothing() {
        let stall = Time::from_micros(95)..Time::from_micros(150);
        let (times, caught_up) = pace(1e5, 100, |t| if stall.contains(&t) { stall.end } else { t });
        let shortest = times.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap();
        assert_eq!((shortest, caught_up), (Time::from_micros(9), 57));
        assert_eq!(times[99], Time::from_micros(990));
    }

    #[test]
    fn a_long_delay_is_paid_off_more_slowly_than_a_short_one() {
        let long_delay = LongDelay { after_ns: Time::from_micros(100), catch_up: 0.1 };
        let mut pacer = Pacer::new(0.5, Some(long_delay), &Pattern::Poisson);
        let departure = Departure { at: Time::from_millis(1), gap: Time::from_micros(40) };
        let mut deadline_us = |debt_us| {
            pacer.debt = Time::from_micros(debt_us);
            pacer.deadline(departure).nanos() / 1_000
        };
        assert_eq!([deadline_us(90), deadline_us(110)], [1_070, 1_106]);
    }

    #[test]
    fn a_slow_clock_keeps_the_rate() {
        // At 25 MHz one tick is longer than the gap.
        let tick = Time::from_nanos(40);
        let next_tick = |t: Time| tick * -(-t).steps_of(tick) as u64;
        let (times, _) = pace(3e7, 300_001, next_tick);
        assert!((times[300_000] - Time::from_millis(10)).abs() <= tick);
    }
}
