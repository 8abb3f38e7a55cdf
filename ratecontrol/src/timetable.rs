//! One run's frames in order: its warm-up, and then the trial from its start to its limit.

use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{MAX_SIZE, wire_time};

use crate::Departure;

/// Stands for a frame while it waits for its time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ticket {
    /// With the FCS.
    pub size: u16,
    pub flow: u16,
    /// Where its source keeps it.
    pub row: u32,
}

/// Frames, each with the time at which it would like to leave.
pub trait Source {
    fn take(&mut self) -> Option<(Time, Ticket)>;

    /// Begins again with the first frame.
    fn restart(&mut self);
}

/// How long a frame of each size occupies a link. Working that out takes a long division.
#[derive(Clone)]
pub struct WireTimes(std::sync::Arc<[Time]>);

impl WireTimes {
    pub fn new(link_bps: Option<u64>) -> WireTimes {
        let time = |size| link_bps.map_or(Time::ZERO, |bps| wire_time(size, bps));
        WireTimes((0..=MAX_SIZE).map(time).collect())
    }

    #[inline]
    pub fn of(&self, frame: Ticket) -> Time {
        self.0[usize::from(frame.size)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    /// Its time counts from the start of the warm-up.
    pub departure: Departure,
    /// From 0 in each phase.
    pub sequence: u64,
    pub warm_up: bool,
    pub frame: Ticket,
}

/// Frames that would overlap on the wire queue, and the later ones keep their own times.
pub struct Timetable<'a, S> {
    pub source: &'a mut S,
    wire: WireTimes,
    warm_up: Time,
    count: u64,
    duration: Time,
    origin: Time,
    upcoming: Option<Turn>,
}

impl<'a, S: Source> Timetable<'a, S> {
    pub fn new(
        source: &'a mut S,
        wire: WireTimes,
        warm_up: Time,
        count: u64,
        duration: Time,
    ) -> Self {
        // A frame due within rounding of the end belongs to the time after it.
        let duration = duration - Time::from_nanos(1);
        let first = source.take().filter(|&(at, _)| count > 0 && at <= duration);
        let upcoming = first.map(|(at, frame)| {
            let departure = Departure { at, gap: Time::ZERO };
            Turn { departure, sequence: 0, warm_up: warm_up > Time::ZERO, frame }
        });
        Timetable { source, wire, warm_up, count, duration, origin: Time::ZERO, upcoming }
    }

    #[inline]
    pub fn upcoming(&self) -> Option<Turn> {
        self.upcoming
    }

    #[inline(always)]
    fn after(&mut self, turn: Turn) -> Option<Turn> {
        let (wanted, frame) = self.source.take()?;
        let at = (self.origin + wanted).max(turn.departure.at + self.wire.of(turn.frame));
        let (departure, sequence) =
            (Departure { at, gap: at - turn.departure.at }, turn.sequence + 1);
        if turn.warm_up && at >= self.warm_up {
            return self.begin_trial(departure);
        }
        let is_within = sequence < self.count && at - self.origin <= self.duration;
        (turn.warm_up || is_within).then_some(Turn { departure, sequence, frame, ..turn })
    }

    #[cold]
    fn begin_trial(&mut self, departure: Departure) -> Option<Turn> {
        self.source.restart();
        let (wanted, frame) = self.source.take()?;
        self.origin = departure.at - wanted;
        Some(Turn { departure, sequence: 0, warm_up: false, frame })
    }
}

impl<S: Source> Iterator for Timetable<'_, S> {
    type Item = Turn;

    #[inline]
    fn next(&mut self) -> Option<Turn> {
        let turn = self.upcoming?;
        self.upcoming = self.after(turn);
        Some(turn)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{Lane, Load, Merge, Pattern, Schedule};

    /// One flow, whose frames take these sizes in turn.
    pub struct Sized([Merge; 2], Vec<u16>);

    impl Sized {
        pub fn new(load: &Load, wire_time: Time, sizes: &[u16]) -> Sized {
            let merge = Merge::new(&[(load, wire_time)], Lane::ONLY).unwrap();
            Sized([merge.clone(), merge], sizes.to_vec())
        }
    }

    impl Source for Sized {
        fn take(&mut self) -> Option<(Time, Ticket)> {
            self.1.rotate_left(1);
            Some((self.0[0].advance().0, Ticket { size: self.1[0], ..Ticket::default() }))
        }

        fn restart(&mut self) {
            self.0[0] = self.0[1].clone();
        }
    }

    #[test]
    fn the_trial_follows_its_warm_up_without_a_break_and_has_rate_times_duration_frames() {
        let load = Load { pattern: Pattern::Cbr, rate_pps: 3e6, seed: 0 };
        let mut source = Sized::new(&load, Time::ZERO, &[64]);
        let (warm_up, duration) = (Time::from_nanos(900), Time::from_micros(2));
        let turns: Vec<_> =
            Timetable::new(&mut source, WireTimes::new(None), warm_up, u64::MAX, duration)
                .collect();
        let seen = turns.iter().map(|turn| (turn.warm_up, turn.sequence));
        assert!(seen.eq((0..3).map(|n| (true, n)).chain((0..6).map(|n| (false, n)))));
        assert_eq!(turns[8].departure.at.nanos(), 2_666);
    }

    #[test]
    fn one_flow_leaves_as_the_schedule_that_analysis_rebuilds() {
        let (load, bps) =
            (Load { pattern: Pattern::Poisson, rate_pps: 1e7, seed: 3 }, 10_000_000_000);
        let mut source = Sized::new(&load, wire_time(64, bps), &[64]);
        let mut schedule = Schedule::new(&load, wire_time(64, bps)).unwrap();
        let mut turns =
            Timetable::new(&mut source, WireTimes::new(Some(bps)), Time::ZERO, 9_999, Time::NEVER);
        assert!(turns.all(|turn| turn.departure == schedule.advance()));
    }
}
