//! The sender. Each way of keeping to the schedule is a loop in a file of its own.

mod filled;
mod flat_out;
mod launched;
pub mod log;
mod paced;
mod relay;

use gaplab_driver::{Error, MAX_BATCH, PortInfo, Result, TxQueue, fail, refuse};
use gaplab_ratecontrol::{FillerPlanner, Pacer, Punctuality, Schedule, Timetable, Turn};
use gaplab_timestamping::Time;
use gaplab_timestamping::clock::Clock;
use gaplab_timestamping::ethernet::wire_time;
use gaplab_timestamping::probe::Probe;
use serde::Serialize;

use crate::background::Background;
use crate::frames::Frames;
use crate::job::{Method, SendJob};
use crate::signals::Signals;
use crate::stamps::Sampling;
use log::{Kind, Log};
pub use relay::{Relay, Role};

/// Time to settle between `start` and the first departure.
const LEAD_IN: Time = Time::from_millis(1);
const BLOCKED_LIMIT: Time = Time::from_seconds(3);
/// A sender that lags gets a tenth of its duration extra, and this.
const OVERRUN_GRACE: Time = Time::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    #[default]
    Complete,
    Stopped,
    /// The time ran out with frames still due.
    Overrun,
}

#[derive(Default, Serialize)]
pub struct SendReport {
    pub sent: u64,
    pub ending: Ending,
    /// From the first departure to the last.
    pub elapsed_ns: Time,
    pub pacing: Option<Punctuality>,
    /// Frames that the standby core sent.
    pub covered: u64,
    pub fillers: u64,
    /// Frames for whose gap no filler was short enough.
    pub misplaced: u64,
    /// Times that the wire may have been idle between fillers.
    pub dry_spells: u64,
    /// The rate to which the NIC's limiter was set, after rounding.
    pub limited_pps: Option<f64>,
    #[serde(flatten)]
    pub log: Log,
    pub failure: Option<String>,
}

impl SendReport {
    /// For the two cores of one sender.
    pub fn merged(self, other: SendReport) -> SendReport {
        let pacing = self.pacing.zip(other.pacing).map(|(ours, theirs)| ours.merged(theirs));
        SendReport {
            sent: self.sent + other.sent,
            ending: self.ending.max(other.ending),
            elapsed_ns: pacing.map_or(Time::ZERO, |pacing| pacing.elapsed()),
            pacing,
            covered: self.covered + other.covered,
            log: self.log.merged(other.log),
            failure: self.failure.or(other.failure),
            ..self
        }
    }
}

pub struct Sender<'a> {
    job: &'a SendJob,
    port: &'a PortInfo,
    queue: &'a mut dyn TxQueue,
    signals: &'a Signals,
    role: Role,
    frames: Frames,
    timetable: Option<Timetable>,
    wire_time: Time,
    report: SendReport,
}

impl<'a> Sender<'a> {
    pub fn new(
        job: &'a SendJob,
        port: &'a PortInfo,
        queue: &'a mut dyn TxQueue,
        signals: &'a Signals,
        role: Role,
    ) -> Result<Sender<'a>> {
        let size = job.frame.size();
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
        let probe =
            Probe { tag: job.tag, source: port.source, warm_up: false, sequence: 0, sent: None };
        let frames = Frames::new(&job.frame, probe, Sampling::of(job))?;
        let wire_time = port.link_bps.map_or(Time::ZERO, |bps| wire_time(size, bps));
        let timetable = job.load.as_ref().map(|load| {
            let schedule =
                Schedule::new(load, wire_time).map_err(|e| Error::Refused(e.to_string()))?;
            Ok(Timetable::new(schedule, job.warm_up_ns, job.limit.count(), job.limit.duration()))
        });
        let timetable = timetable.transpose()?;
        if let (Method::CrcGap(fillers), Some(timetable)) = (&job.method, &timetable) {
            let Some(link_bps) = port.link_bps.filter(|_| (17..=64).contains(&fillers.shortest))
            else {
                return refuse!(
                    "Fillers need a link speed, and a shortest size of 17 to 64 bytes."
                );
            };
            let planner = FillerPlanner::new(timetable.clone(), link_bps, size, fillers.shortest);
            signals.misplaced_share.get_or_init(|| planner.forecast());
        }
        signals.add_sender();
        queue.prefill(frames.template());
        let report = SendReport { log: Log::new(job.log.is_some()), ..SendReport::default() };
        Ok(Sender { job, port, queue, signals, role, frames, timetable, wire_time, report })
    }

    pub fn run(mut self, clock: &impl Clock, background: &mut impl Background) -> SendReport {
        // The first claim does a driver's lazy set-up, which must not make the first frame late.
        self.queue.claim(1);
        let outcome = match (self.timetable.take(), &self.job.method) {
            (None, _) | (_, Method::Hardware) => self.flat_out(clock, background),
            (Some(timetable), Method::Software { catch_up, batches }) => {
                self.paced(timetable, *catch_up, *batches, clock, background)
            }
            (Some(timetable), Method::CrcGap(fillers)) => {
                self.filled(timetable, fillers, clock, background)
            }
            (Some(timetable), Method::LaunchTime { catch_up }) => {
                self.launched(timetable, *catch_up, clock, background)
            }
        };
        if let Err(error) = outcome.and_then(|()| self.flush(clock, background)) {
            self.report.failure = Some(error.to_string());
            self.signals.stop();
        }
        self.signals.end_sending(self.report.sent);
        self.report
    }

    fn flush(&mut self, clock: &impl Clock, background: &mut impl Background) -> Result<()> {
        let since = clock.now();
        while self.queue.is_busy() {
            self.wait_for_port(since, clock, background)?;
        }
        Ok(())
    }

    fn pacer(&self, catch_up: f64) -> Pacer {
        Pacer::new(catch_up, &self.job.load.as_ref().expect("a timetable has a load").pattern)
    }

    /// How long after its start a run that is behind gives up.
    fn longest_run(&self) -> Time {
        let duration = self.job.limit.duration();
        self.job.warm_up_ns + duration + duration / 10 + OVERRUN_GRACE
    }

    /// Notes why, if it must.
    #[inline]
    fn must_end(&mut self, is_over_time: bool) -> bool {
        if self.signals.is_stopped() {
            self.report.ending = Ending::Stopped;
        } else if is_over_time {
            self.report.ending = Ending::Overrun;
        }
        self.report.ending != Ending::Complete
    }

    /// Counts `frames` from `turn` on, the first of which left `actual` after the start.
    #[inline]
    fn count_departure(
        &mut self,
        turn: Turn,
        frames: u64,
        last_due: Time,
        actual: Time,
        clock: &impl Clock,
    ) {
        if turn.warm_up {
            return;
        }
        let (due, pacing) = (turn.departure.at, self.report.pacing.get_or_insert_default());
        let is_late = actual - due > self.job.late_after_ns;
        pacing.add(due, actual, if is_late { frames } else { 0 });
        if frames > 1 {
            let rest = self.wire_time * (frames - 1);
            pacing.add(last_due, actual + rest, 0);
        }
        self.report.elapsed_ns = pacing.elapsed();
        self.report.sent += frames;
        self.signals.sent.set(turn.sequence + frames);
        for sequence in (turn.sequence..turn.sequence + frames).filter(|_| is_late) {
            self.report.log.add(Kind::Late, sequence, actual - due, clock);
        }
    }

    #[cold]
    fn wait_for_port(
        &self,
        since: Time,
        clock: &impl Clock,
        background: &mut impl Background,
    ) -> Result<()> {
        // A limited queue may hold a few thousand slow frames.
        let limited = matches!(self.job.method, Method::Hardware);
        let slow =
            self.job.load.as_ref().filter(|_| limited).map_or(0.0, |load| 4_096e9 / load.rate_pps);
        let limit = since + BLOCKED_LIMIT + Time::from_nanos_f64(slow);
        if !background.poll(clock) {
            clock.idle(limit);
        }
        if clock.now() < limit {
            return Ok(());
        }
        fail!("{} has stopped taking frames: check its link and the far end.", self.port.name)
    }
}
