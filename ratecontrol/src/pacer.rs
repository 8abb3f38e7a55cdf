//! Software pacing: a deadline for each frame, with a bounded catch-up after a stall.

use gaplab_timestamping::Time;
use serde::Serialize;

use crate::schedule::Departure;

/// A spin loop always overshoots by part of a clock reading. That is no debt.
const OVERSHOOT: Time = Time::from_nanos(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct PacingReport {
    /// From the first departure to the last, as the schedule had them.
    pub intended_ns: Time,
    /// Frames that left later than the limit.
    pub late: u64,
    pub max_lateness_ns: Time,
    /// Gaps that were shortened to pay off a delay.
    pub caught_up: u64,
}

pub struct Pacer {
    /// The share of a gap that catching up may take from it.
    catch_up: f64,
    late_after: Time,
    debt: Time,
    report: PacingReport,
}

impl Pacer {
    pub fn new(catch_up: f64, late_after: Time) -> Pacer {
        Pacer { catch_up, late_after, debt: Time::ZERO, report: PacingReport::default() }
    }

    /// When to send the frame that is due at `departure`.
    #[inline]
    pub fn deadline(&self, departure: Departure) -> Time {
        if self.debt == Time::ZERO {
            return departure.at;
        }
        let repaid = Time::from_nanos_f64(departure.gap.nanos_f64() * self.catch_up);
        departure.at + (self.debt - repaid).max(Time::ZERO)
    }

    /// Takes note that the frame with this `deadline` left at `actual`.
    #[inline]
    pub fn departed(&mut self, departure: Departure, deadline: Time, actual: Time) {
        let lateness = actual - departure.at;
        let debt = if actual - deadline > OVERSHOOT { lateness } else { deadline - departure.at };
        self.report.caught_up += u64::from(debt < self.debt);
        self.debt = debt;
        self.report.intended_ns = departure.at;
        self.report.late += u64::from(lateness > self.late_after);
        self.report.max_lateness_ns = self.report.max_lateness_ns.max(lateness);
    }

    pub fn report(&self) -> PacingReport {
        self.report
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Load, Pattern, Schedule};

    /// Departure times under a clock that `reading` models: the first reading at or after a time.
    fn pace(rate_pps: f64, count: usize, reading: impl Fn(Time) -> Time) -> (Vec<Time>, Pacer) {
        let load = Load { pattern: Pattern::Cbr, rate_pps, seed: 0 };
        let mut schedule = Schedule::new(&load, Time::ZERO).unwrap();
        let mut pacer = Pacer::new(0.1, Time::from_micros(10));
        let mut now = Time::ZERO;
        let times = (0..count).map(|_| {
            let departure = schedule.advance();
            let deadline = pacer.deadline(departure);
            now = reading(now.max(deadline));
            pacer.departed(departure, deadline, now);
            now
        });
        (times.collect(), pacer)
    }

    #[test]
    fn catch_up_is_bounded_counted_and_forgives_nothing() {
        let stall = Time::from_micros(95)..Time::from_micros(150);
        let (times, pacer) = pace(1e5, 100, |t| if stall.contains(&t) { stall.end } else { t });
        let shortest = times.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap();
        assert_eq!(shortest, Time::from_micros(9));
        assert_eq!(times[99], Time::from_micros(990));
        let report = pacer.report();
        assert_eq!((report.caught_up, report.late), (50, 40));
        assert_eq!(report.max_lateness_ns, Time::from_micros(50));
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
