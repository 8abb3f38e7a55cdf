//! One run's frames in order: its warm-up, and then the trial from its start to its limit.

use gaplab_timestamping::Time;
use gaplab_timestamping::ethernet::{MAX_SIZE, wire_time};

use crate::Departure;

/// Stands for a frame while it waits for its time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FrameRef {
    /// With the FCS.
    pub size: u16,
    pub flow: u16,
    /// Where its source keeps it.
    pub row: u32,
}

/// Frames, each with the time at which it would like to leave.
pub trait FrameSource {
    fn take(&mut self) -> Option<(Time, FrameRef)>;

    /// Begins again with the first frame.
    fn restart(&mut self);

    /// Takes back the latest frames, which are `unsent`, and gives each flow its new rate `from`
    /// a time on.
    fn change_rates(&mut self, unsent: &[(Time, FrameRef)], from: Time, rates_pps: &[f64]);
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
    pub fn of(&self, frame: FrameRef) -> Time {
        self.0[usize::from(frame.size)]
    }
}

/// A frame with its place in the schedule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScheduledFrame {
    /// Its time counts from the start of the warm-up.
    pub departure: Departure,
    /// From 0 in each phase.
    pub sequence: u64,
    pub warm_up: bool,
    pub frame: FrameRef,
}

/// Frames that would overlap on the wire queue, and the later ones keep their own times.
pub struct Timetable<'a, S> {
    pub source: &'a mut S,
    wire: WireTimes,
    warm_up: Time,
    count: u64,
    duration: Time,
    origin: Time,
    upcoming: Option<ScheduledFrame>,
    /// The frame that fell beyond the limit, as the source gave it.
    beyond_limit: Option<(Time, FrameRef)>,
}

impl<'a, S: FrameSource> Timetable<'a, S> {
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
            ScheduledFrame { departure, sequence: 0, warm_up: warm_up > Time::ZERO, frame }
        });
        Timetable {
            source,
            wire,
            warm_up,
            count,
            duration,
            origin: Time::ZERO,
            upcoming,
            beyond_limit: None,
        }
    }

    #[inline]
    pub fn upcoming(&self) -> Option<ScheduledFrame> {
        self.upcoming
    }

    #[inline(always)]
    fn after(&mut self, previous: ScheduledFrame) -> Option<ScheduledFrame> {
        let (wanted, frame) = self.source.take()?;
        let at = (self.origin + wanted).max(previous.departure.at + self.wire.of(previous.frame));
        let (departure, sequence) =
            (Departure { at, gap: at - previous.departure.at }, previous.sequence + 1);
        if previous.warm_up && at >= self.warm_up {
            return self.begin_trial(departure);
        }
        if previous.warm_up || self.is_within_limit(sequence, at) {
            return Some(ScheduledFrame { departure, sequence, frame, ..previous });
        }
        self.beyond_limit = Some((wanted, frame));
        None
    }

    #[inline(always)]
    fn is_within_limit(&self, sequence: u64, at: Time) -> bool {
        sequence < self.count && at - self.origin <= self.duration
    }

    /// Gives each flow its new rate from `now` on, or from the first frame that is not yet sent
    /// if that is due earlier. The `unsent` frames are the latest from `next`, and come again.
    ///
    /// Returns when the rates changed, from the end of the warm-up, and how many frames came
    /// before. None, and no change, during the warm-up and after the end.
    #[cold]
    pub fn change_rates(
        &mut self,
        unsent: &[ScheduledFrame],
        now: Time,
        rates_pps: &[f64],
    ) -> Option<(Time, u64)> {
        let first = unsent.first().copied().or(self.upcoming).filter(|first| !first.warm_up)?;
        let last_sent = first.departure.at - first.departure.gap;
        let earliest = if first.sequence == 0 { first.departure.at } else { last_sent };
        let from = now.clamp(earliest, first.departure.at);
        let taken = unsent.iter().chain(&self.upcoming);
        let mut taken =
            Vec::from_iter(taken.map(|next| (next.departure.at - self.origin, next.frame)));
        taken.extend(self.beyond_limit.take());
        self.source.change_rates(&taken, from - self.origin, rates_pps);
        self.upcoming = self.source.take().and_then(|(wanted, frame)| {
            let at = (self.origin + wanted).max(from);
            let departure = Departure { at, gap: at - last_sent };
            let next = ScheduledFrame { departure, frame, ..first };
            self.is_within_limit(first.sequence, at).then_some(next)
        });
        Some((from - self.origin, first.sequence))
    }

    #[cold]
    fn begin_trial(&mut self, departure: Departure) -> Option<ScheduledFrame> {
        self.source.restart();
        let (wanted, frame) = self.source.take()?;
        self.origin = departure.at - wanted;
        Some(ScheduledFrame { departure, sequence: 0, warm_up: false, frame })
    }
}

impl<S: FrameSource> Iterator for Timetable<'_, S> {
    type Item = ScheduledFrame;

    #[inline]
    fn next(&mut self) -> Option<ScheduledFrame> {
        let next = self.upcoming?;
        self.upcoming = self.after(next);
        Some(next)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{Load, Merge, Pattern, QueueShare, Schedule};

    /// One flow, whose frames take these sizes in turn.
    pub struct OneFlow {
        merge: Merge,
        at_start: Merge,
        sizes: Vec<u16>,
    }

    impl OneFlow {
        pub fn new(load: &Load, wire_time: Time, sizes: &[u16]) -> OneFlow {
            let merge = Merge::new(&[(load, wire_time)], QueueShare::ONLY).unwrap();
            OneFlow { at_start: merge.clone(), merge, sizes: sizes.to_vec() }
        }
    }

    impl FrameSource for OneFlow {
        fn take(&mut self) -> Option<(Time, FrameRef)> {
            self.sizes.rotate_left(1);
            let (at, _) = self.merge.advance();
            Some((at, FrameRef { size: self.sizes[0], ..FrameRef::default() }))
        }

        fn restart(&mut self) {
            self.merge = self.at_start.clone();
        }

        fn change_rates(&mut self, unsent: &[(Time, FrameRef)], from: Time, rates_pps: &[f64]) {
            let unsent = Vec::from_iter(unsent.iter().map(|&(at, _)| (at, 0)));
            self.merge.change_rates(&unsent, from, rates_pps).unwrap();
        }
    }

    #[test]
    fn a_new_rate_stretches_what_is_left_of_the_gap_and_keeps_the_duration() {
        let load = Load { pattern: Pattern::Cbr, rate_pps: 1e3, seed: 0 };
        let mut source = OneFlow::new(&load, Time::ZERO, &[64]);
        let (wire, duration) = (WireTimes::new(None), Time::from_millis(2));
        let mut timetable = Timetable::new(&mut source, wire, Time::ZERO, u64::MAX, duration);
        let frames: Vec<_> = timetable.by_ref().collect();
        let now = Time::from_micros(600);
        assert_eq!(timetable.change_rates(&frames[1..], now, &[2e3]), Some((now, 1)));
        let rest = timetable.map(|next| (next.sequence, next.departure.at.nanos()));
        assert_eq!(Vec::from_iter(rest), [(1, 800_000), (2, 1_300_000), (3, 1_800_000)]);
    }

    #[test]
    fn the_trial_follows_its_warm_up_without_a_break_and_has_rate_times_duration_frames() {
        let load = Load { pattern: Pattern::Cbr, rate_pps: 3e6, seed: 0 };
        let mut source = OneFlow::new(&load, Time::ZERO, &[64]);
        let (warm_up, duration) = (Time::from_nanos(900), Time::from_micros(2));
        let frames: Vec<_> =
            Timetable::new(&mut source, WireTimes::new(None), warm_up, u64::MAX, duration)
                .collect();
        let seen = frames.iter().map(|next| (next.warm_up, next.sequence));
        assert!(seen.eq((0..3).map(|n| (true, n)).chain((0..6).map(|n| (false, n)))));
        assert_eq!(frames[8].departure.at.nanos(), 2_666);
    }

    #[test]
    fn one_flow_leaves_as_the_schedule_that_analysis_rebuilds() {
        let (load, bps) =
            (Load { pattern: Pattern::Poisson, rate_pps: 1e7, seed: 3 }, 10_000_000_000);
        let mut source = OneFlow::new(&load, wire_time(64, bps), &[64]);
        let mut schedule = Schedule::new(&load, wire_time(64, bps)).unwrap();
        let mut frames =
            Timetable::new(&mut source, WireTimes::new(Some(bps)), Time::ZERO, 9_999, Time::NEVER);
        assert!(frames.all(|next| next.departure == schedule.advance()));
    }
}
