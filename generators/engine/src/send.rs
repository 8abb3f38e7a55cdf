//! The sending loops: paced by deadlines, or as fast as the port takes frames.

use gaplab_driver::{Error, MAX_BATCH, PortInfo, Result, TxQueue, fail, refuse};
use gaplab_ratecontrol::{Pacer, PacingReport, Schedule};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::{FCS_LEN, wire_time};
use gaplab_timestamping::probe::{self, Probe};
use serde::Serialize;

use crate::background::Background;
use crate::frames::Frames;
use crate::job::{Limit, SendJob};
use crate::signals::Signals;

/// Time to settle between `start` and the first departure.
const LEAD_IN: Time = Time::from_millis(1);
/// Other work gets its turn after this many frames, however close the deadlines are.
const MAX_FRAMES_UNPOLLED: u32 = 32;
const BLOCKED_LIMIT: Time = Time::from_seconds(3);
/// A sender that lags gets a tenth of its duration extra, and this.
const OVERRUN_GRACE: Time = Time::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    #[default]
    Complete,
    Stopped,
    /// The time ran out with frames still due.
    Overrun,
}

#[derive(Debug, Default, Serialize)]
pub struct SendReport {
    pub sent: u64,
    pub ending: Ending,
    /// From the first departure to the last.
    pub elapsed_ns: Time,
    pub pacing: Option<PacingReport>,
    pub failure: Option<String>,
}

pub struct Sender<'a> {
    job: &'a SendJob,
    port: &'a PortInfo,
    queue: &'a mut dyn TxQueue,
    signals: &'a Signals,
    frames: Frames,
    schedule: Option<Schedule>,
    wire_time: Time,
    report: SendReport,
}

impl<'a> Sender<'a> {
    pub fn new(
        job: &'a SendJob,
        port: &'a PortInfo,
        queue: &'a mut dyn TxQueue,
        signals: &'a Signals,
    ) -> Result<Sender<'a>> {
        let size = job.frame.template.len() + FCS_LEN;
        if size > port.max_size {
            let PortInfo { name, max_size, .. } = port;
            return refuse!(
                "{name} sends frames of at most {max_size} bytes, not {size}: lower --size or raise \
                 the MTU."
            );
        }
        if !(1..=MAX_BATCH).contains(&job.batch) {
            return refuse!("A batch of {} is out of range: give 1 to {MAX_BATCH}.", job.batch);
        }
        let (tag, source) = (job.tag, port.source);
        let probe = Probe { tag, source, warm_up: false, sequence: 0, sent: Time::ZERO };
        let frames = Frames::new(&job.frame, probe)?;
        let wire_time = port.link_bps.map_or(Time::ZERO, |bps| wire_time(size, bps));
        let schedule = job.load.as_ref().map(|load| Schedule::new(load, wire_time)).transpose();
        let schedule = schedule.map_err(|error| Error::Refused(error.to_string()))?;
        queue.prefill(frames.template());
        let report = SendReport::default();
        Ok(Sender { job, port, queue, signals, frames, schedule, wire_time, report })
    }

    pub fn run(mut self, clock: &impl Clock, background: &mut impl Background) -> SendReport {
        let outcome = self.phases(clock, background);
        self.report.failure = outcome.err().map(|error| error.to_string());
        self.signals.end_sending();
        self.report
    }

    fn phases(&mut self, clock: &impl Clock, background: &mut impl Background) -> Result<()> {
        // The first claim does a driver's lazy set-up, which must not make the first frame late.
        self.queue.claim(1);
        let mut start = clock.now() + LEAD_IN;
        if self.job.warm_up_ns > Time::ZERO {
            self.frames.probe.warm_up = true;
            let limit = Limit { count: None, duration_ns: Some(self.job.warm_up_ns) };
            let warmed = self.phase(limit, start, clock, background);
            (self.frames.probe.warm_up, self.report) = (false, SendReport::default());
            self.signals.sent.set(0);
            warmed?;
            start = clock.now() + self.schedule.as_ref().map_or(Time::ZERO, Schedule::mean_gap);
        }
        self.phase(self.job.limit, start, clock, background)?;
        let since = clock.now();
        while self.queue.is_busy() {
            self.wait_for_port(since, clock, background)?;
        }
        Ok(())
    }

    fn phase(
        &mut self,
        limit: Limit,
        start: Time,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<()> {
        let Some(schedule) = self.schedule.clone() else {
            return self.flat_out(limit, clock, background);
        };
        let mut pacer = Pacer::new(self.job.catch_up, self.job.late_after_ns);
        let outcome = self.paced(schedule, &mut pacer, limit, start, clock, background);
        self.report.pacing = Some(pacer.report());
        outcome
    }

    fn paced(
        &mut self,
        mut schedule: Schedule,
        pacer: &mut Pacer,
        limit: Limit,
        start: Time,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<()> {
        let (count, duration) = (limit.count(), limit.duration());
        // A frame due within rounding of the end belongs to the time after it.
        let last_due = duration - Time::from_nanos(1);
        let give_up = duration + duration / 10 + OVERRUN_GRACE;
        let (mut first, mut unpolled, mut now) = (Time::ZERO, 0, clock.now());
        while self.report.sent < count && schedule.upcoming().at <= last_due {
            let departure = schedule.advance();
            let deadline = pacer.deadline(departure);
            let quiet_from = start + deadline - background.margin();
            unpolled += 1;
            while (now < quiet_from || unpolled > MAX_FRAMES_UNPOLLED) && !self.signals.is_stopped()
            {
                now = clock.now();
                if now < quiet_from || unpolled > MAX_FRAMES_UNPOLLED {
                    if !background.poll(clock) {
                        clock.idle(quiet_from);
                    }
                    unpolled = 0;
                }
            }
            if self.signals.is_stopped() || now - start > give_up {
                let stopped = self.signals.is_stopped();
                self.report.ending = if stopped { Ending::Stopped } else { Ending::Overrun };
                break;
            }
            now = self.send_one_at(start + deadline, clock, background)?;
            pacer.departed(departure, deadline, now - start);
            if self.report.sent == 0 {
                first = now;
            }
            self.count_sent(1, now - first);
        }
        Ok(())
    }

    /// Returns when the frame really left.
    #[inline]
    fn send_one_at(
        &mut self,
        deadline: Time,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<Time> {
        let mut blocked_since = None;
        loop {
            let mut batch = self.queue.claim(1);
            self.frames.write(&mut batch, self.report.sent, Time::ZERO);
            let now = clock.spin_until(deadline);
            let stamped =
                batch.frames().map(|frame| probe::write_sent(frame, clock.stamp())).count();
            if stamped == 1 && self.queue.send(1)? == 1 {
                return Ok(now);
            }
            self.wait_for_port(*blocked_since.get_or_insert(now), clock, background)?;
        }
    }

    fn flat_out(
        &mut self,
        limit: Limit,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<()> {
        let (count, start) = (limit.count(), clock.now());
        let (end, mut now) = (start + limit.duration(), start);
        while self.report.sent < count && now < end {
            if self.signals.is_stopped() {
                self.report.ending = Ending::Stopped;
                break;
            }
            let wanted = (count - self.report.sent).min(self.job.batch as u64);
            let mut batch = self.queue.claim(wanted as usize);
            self.frames.write(&mut batch, self.report.sent, clock.stamp());
            let claimed = batch.len();
            let sent = if claimed > 0 { self.queue.send(claimed)? } else { 0 };
            if sent == 0 {
                self.wait_for_port(start + self.report.elapsed_ns, clock, background)?;
            }
            now = clock.now();
            if sent > 0 {
                self.count_sent(sent as u64, now - start);
                // Whoever shares this core must keep up with what is sent.
                for _ in 0..self.job.batch {
                    if !background.poll(clock) {
                        break;
                    }
                }
            }
        }
        if self.port.has_wire {
            // The ring took the last frames before the wire had time for them.
            let on_the_wire = self.wire_time * self.report.sent;
            self.report.elapsed_ns = self.report.elapsed_ns.max(on_the_wire);
        }
        Ok(())
    }

    #[inline]
    fn count_sent(&mut self, frames: u64, elapsed: Time) {
        self.report.sent += frames;
        self.report.elapsed_ns = elapsed;
        self.signals.sent.set(self.report.sent);
    }

    #[cold]
    fn wait_for_port(
        &self,
        since: Time,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<()> {
        if !background.poll(clock) {
            clock.idle(since + BLOCKED_LIMIT);
        }
        if clock.now() - since < BLOCKED_LIMIT {
            return Ok(());
        }
        fail!("{} has stopped taking frames: check its link and the far end.", self.port.name)
    }
}
