//! Launch time: hands each frame over ahead of its time, with the time at which to send it.

use arrayvec::ArrayVec;
use gaplab_driver::{MAX_BATCH, Result};
use gaplab_ratecontrol::{Pacer, ScheduledFrame, Timetable};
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
        let start = *self.direction.schedule.start.get_or_init(|| soon);
        let (mut pacer, mut progressed) = (self.pacer(catch_up), clock.now());
        let mut previous = Time::ZERO;
        let mut due = ArrayVec::<ScheduledFrame, MAX_BATCH>::new();
        self.report.pacing.get_or_insert_default();
        while let Some(first) = due.first().copied().or(timetable.upcoming()) {
            let now = self.queue.launch_clock()? - start;
            if self.must_end(now > self.longest_run()) {
                break;
            }
            if due.is_empty() && self.has_new_rate(first.warm_up) {
                let on_schedule = now + HORIZON - pacer.debt;
                self.apply_new_rate(|rates| timetable.change_rates(&[], on_schedule, rates));
                continue;
            }
            let is_due = |next: ScheduledFrame| {
                next.departure.at + pacer.debt <= now + HORIZON && next.warm_up == first.warm_up
            };
            while due.len() < self.job.batch && timetable.upcoming().is_some_and(is_due) {
                due.extend(timetable.next());
            }
            if due.is_empty() {
                background.poll(clock);
                progressed = clock.now();
                continue;
            }
            let mut batch = self.queue.claim(due.len());
            let frames: ArrayVec<_, MAX_BATCH> = due.iter().map(|next| next.frame).collect();
            timetable.source.probe.warm_up = first.warm_up;
            timetable.source.fill(
                &mut batch,
                &frames,
                first.sequence,
                None,
                &self.direction.latch_lock,
            );
            // Those that the port does not take get new times, so the pacer moves on only
            // afterwards.
            let launch = |pacer: &mut Pacer, next: &ScheduledFrame| {
                let deadline = pacer.deadline(next.departure);
                let actual = deadline.max(now + LEAST_NOTICE);
                pacer.departed(next.departure, deadline, actual);
                actual
            };
            let mut tentative = pacer;
            let times: ArrayVec<_, MAX_BATCH> = due[..batch.len()]
                .iter()
                .map(|next| start + launch(&mut tentative, next))
                .collect();
            let taken = if times.is_empty() { 0 } else { self.queue.send_at(&times)? };
            for next in due.drain(..taken) {
                let late_before = pacer.debt;
                let actual = launch(&mut pacer, &next);
                self.count_departure(
                    next,
                    &[next.frame],
                    next.departure.at,
                    actual,
                    late_before,
                    clock,
                );
                if !next.warm_up && next.sequence > 0 {
                    self.count_gap(next.departure.gap, actual - previous);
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
