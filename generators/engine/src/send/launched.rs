//! Launch time: hands each frame over ahead of its time, with the time at which to send it.

use arrayvec::ArrayVec;
use gaplab_driver::{MAX_BATCH, Result};
use gaplab_ratecontrol::{Pacer, Timetable, Turn};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;

use super::{Sender, WireEnd};
use crate::background::Background;
use crate::frames::Frames;

/// Frames are handed over this far ahead, so that a shorter stall does no harm.
const HORIZON: Time = Time::from_millis(5);
/// A port drops a frame whose time has passed, so none gets less notice than this.
const LEAST_NOTICE: Time = Time::from_micros(500);

impl Sender<'_> {
    /// The schedule runs on the port's clock, so that the two cannot drift apart.
    pub(super) fn launched(
        &mut self,
        mut timetable: Timetable<Frames>,
        catch_up: f64,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<Option<WireEnd>> {
        let soon = self.queue.launch_clock()? + HORIZON;
        let start = *self.way.relay.start.get_or_init(|| soon);
        let (mut pacer, mut progressed) = (self.pacer(catch_up), clock.now());
        let mut previous = Time::ZERO;
        let mut turns = ArrayVec::<Turn, MAX_BATCH>::new();
        self.report.pacing.get_or_insert_default();
        while let Some(first) = turns.first().copied().or(timetable.upcoming()) {
            let now = self.queue.launch_clock()? - start;
            if self.must_end(now > self.longest_run()) {
                break;
            }
            let is_due = |turn: Turn| {
                turn.departure.at + pacer.debt <= now + HORIZON && turn.warm_up == first.warm_up
            };
            while turns.len() < self.job.batch && timetable.upcoming().is_some_and(is_due) {
                turns.extend(timetable.next());
            }
            if turns.is_empty() {
                background.poll(clock);
                progressed = clock.now();
                continue;
            }
            let mut batch = self.queue.claim(turns.len());
            let frames: ArrayVec<_, MAX_BATCH> = turns.iter().map(|turn| turn.frame).collect();
            timetable.source.probe.warm_up = first.warm_up;
            timetable.source.fill(&mut batch, &frames, first.sequence, None, &self.way.gate);
            // Those that the port does not take get new times, so the pacer moves on only afterwards.
            let launch = |pacer: &mut Pacer, turn: &Turn| {
                let deadline = pacer.deadline(turn.departure);
                let actual = deadline.max(now + LEAST_NOTICE);
                pacer.departed(turn.departure, deadline, actual);
                actual
            };
            let mut trial = pacer;
            let times: ArrayVec<_, MAX_BATCH> =
                turns[..batch.len()].iter().map(|turn| start + launch(&mut trial, turn)).collect();
            let taken = if times.is_empty() { 0 } else { self.queue.send_at(&times)? };
            for turn in turns.drain(..taken) {
                let late_before = pacer.debt;
                let actual = launch(&mut pacer, &turn);
                let (due, frames) = (turn.departure.at, [turn.frame]);
                self.count_departure(turn, &frames, due, actual, late_before, clock);
                if !turn.warm_up && turn.sequence > 0 {
                    self.count_gap(turn.departure.gap, actual - previous);
                }
                previous = actual;
            }
            if taken > 0 {
                progressed = clock.now();
            }
            self.wait_for_port(progressed, clock, background)?;
        }
        Ok(None)
    }
}
