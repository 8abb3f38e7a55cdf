//! One run's frames in order: its warm-up, and then the schedule from its start to its limit.

use gaplab_timestamping::Time;

use crate::{Departure, Schedule};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    /// Its time counts from the start of the warm-up.
    pub departure: Departure,
    /// From 0 in each phase.
    pub sequence: u64,
    pub warm_up: bool,
}

#[derive(Clone)]
pub struct Timetable {
    /// The warm-up's schedule while that lasts, and then the trial's.
    schedules: [Schedule; 2],
    warm_up: Time,
    count: u64,
    duration: Time,
    origin: Time,
    upcoming: Option<Turn>,
}

impl Timetable {
    pub fn new(schedule: Schedule, warm_up: Time, count: u64, duration: Time) -> Timetable {
        let first =
            Turn { departure: schedule.upcoming(), sequence: 0, warm_up: warm_up > Time::ZERO };
        // A frame due within rounding of the end belongs to the time after it.
        let duration = duration - Time::from_nanos(1);
        let (schedules, upcoming) = ([schedule.clone(), schedule], (count > 0).then_some(first));
        Timetable { schedules, warm_up, count, duration, origin: Time::ZERO, upcoming }
    }

    #[inline]
    pub fn upcoming(&self) -> Option<Turn> {
        self.upcoming
    }

    #[inline(always)]
    fn after(&mut self, turn: Turn) -> Option<Turn> {
        let schedule = &mut self.schedules[usize::from(!turn.warm_up)];
        schedule.advance();
        let (Departure { at, gap }, sequence) = (schedule.upcoming(), turn.sequence + 1);
        if turn.warm_up && at >= self.warm_up {
            self.origin = at;
            return Some(Turn { departure: Departure { at, gap }, sequence: 0, warm_up: false });
        }
        let departure = Departure { at: self.origin + at, gap };
        (turn.warm_up || sequence < self.count && at <= self.duration).then_some(Turn {
            departure,
            sequence,
            ..turn
        })
    }
}

impl Iterator for Timetable {
    type Item = Turn;

    #[inline]
    fn next(&mut self) -> Option<Turn> {
        let turn = self.upcoming?;
        self.upcoming = self.after(turn);
        Some(turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Load, Pattern};

    #[test]
    fn the_trial_follows_its_warm_up_without_a_break_and_has_rate_times_duration_frames() {
        let load = Load { pattern: Pattern::Cbr, rate_pps: 3e6, seed: 0 };
        let schedule = Schedule::new(&load, Time::ZERO).unwrap();
        let (warm_up, duration) = (Time::from_nanos(900), Time::from_micros(2));
        let turns: Vec<_> = Timetable::new(schedule, warm_up, u64::MAX, duration).collect();
        let seen = turns.iter().map(|turn| (turn.warm_up, turn.sequence));
        assert!(seen.eq((0..3).map(|n| (true, n)).chain((0..6).map(|n| (false, n)))));
        assert_eq!(turns[8].departure.at.nanos(), 2_666);
    }
}
